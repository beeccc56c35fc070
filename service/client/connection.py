"""Requests to a service, with every failure as an `ApiError`."""

import re
import time
import uuid
from collections.abc import Iterator
from typing import Any, Self, TypeVar

import httpx
from pydantic import TypeAdapter, ValidationError

from depthsweep.service.client import login
from depthsweep.service.presentation import schemas
from depthsweep.service.presentation.problems import problem

Item = TypeVar("Item")
_RETRY_SECONDS = (0.2, 1.0, 3.0)
_LOST_ANSWER = (httpx.ReadError, httpx.WriteError, httpx.RemoteProtocolError)
_LOST_BY_A_PROXY = (502, 504)


def acting_once(key: str | None = None) -> dict[str, bytes]:
    """A request with this header is safe to repeat, so it is repeated if its answer is lost."""
    return {"Idempotency-Key": (key or uuid.uuid4().hex).encode()}


class ApiError(Exception):
    """The service refused, or could not be reached (status 503)."""

    def __init__(self, problem: schemas.Problem) -> None:
        super().__init__(problem.detail)
        self.problem = problem
        self.status = problem.status


class Connection:
    def __init__(self, url: str | None = None, token: str | None = None) -> None:
        found = login.resolve(url, token)
        self.url, token = found.url, found.token
        headers = {b"Authorization": f"Bearer {token.strip()}".encode()} if token else {}
        self._http = httpx.Client(headers=headers, timeout=httpx.Timeout(600, connect=10))

    @property
    def shown_url(self) -> str:
        """Without a password that it may hold."""
        return re.sub("//[^/]*@", "//", self.url)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def _typed(self, kind: type[Item], method: str, path: str, **request: Any) -> Item:
        return TypeAdapter(kind).validate_json(self._request(method, path, **request).content)

    def _pages(self, kind: type[Item], path: str, **params: Any) -> Iterator[Item]:
        while True:
            page = self._request("GET", path, params=params | {"limit": 200}).json()
            yield from map(TypeAdapter(kind).validate_python, page["items"])
            if page["next"] is None:
                return
            params["cursor"] = page["next"]

    def _request(
        self, method: str, path: str, stream: bool = False, **request: Any
    ) -> httpx.Response:
        try:
            built = self._http.build_request(method, self.url + path, **request)
            answer = self._send(built, stream)
            if answer.is_success:
                return answer
            body = answer.read()
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise self._unreachable(error) from error
        except UnicodeEncodeError as error:
            detail = f"{error.object[error.start :][:40]!a} is not Unicode text"
            raise ApiError(problem(422, detail)) from None
        try:
            raise ApiError(schemas.Problem.model_validate_json(body))
        except ValidationError:
            status, title = answer.status_code, answer.reason_phrase
            detail = f"{self.url} answered {status} {title}, not as depthsweep would"
            raise ApiError(schemas.Problem(title=title, status=status, detail=detail)) from None

    def _send(self, request: httpx.Request, stream: bool) -> httpx.Response:
        if "Idempotency-Key" not in request.headers:
            return self._http.send(request, stream=stream)
        cause = None
        for seconds in (0, *_RETRY_SECONDS):
            time.sleep(seconds)
            try:
                answer = self._http.send(request)
            except httpx.TransportError as error:
                if cause is None and not isinstance(error, _LOST_ANSWER):
                    raise
                cause = str(error)
            else:
                if answer.status_code not in _LOST_BY_A_PROXY:
                    return answer
                cause = answer.reason_phrase
        detail = f"no answer came from {self.shown_url} ({cause}), so that may not have been done"
        raise ApiError(problem(503, detail))

    def _unreachable(self, error: Exception) -> ApiError:
        detail = f"cannot reach {self.url} ({error}); is `depthsweep serve` running there?"
        return ApiError(schemas.Problem(title="Unreachable", status=503, detail=detail))
