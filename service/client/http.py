"""A typed client of the HTTP API.

with Client("http://127.0.0.1:8000") as client:
    sweep = client.wait(client.submit(Path("sweep.yaml")).id)
"""

import os
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar
from urllib.parse import quote

import httpx
from pydantic import BaseModel, TypeAdapter, ValidationError

from depthsweep.service.presentation import schemas
from depthsweep.service.presentation.python_values import spec_json, tidy_table
from depthsweep.sweeps.analysis.compare import Comparison
from depthsweep.sweeps.analysis.effects import Effects
from depthsweep.sweeps.analysis.versus import Versus

if TYPE_CHECKING:
    import pandas as pd

DEFAULT_URL = "http://127.0.0.1:8000"
SpecSource = Path | bytes | str | Mapping[str, Any]
"""A spec's file, its text, or its keys and values."""
_Item = TypeVar("_Item", bound=BaseModel)
_RECONNECT_SECONDS = 120.0


class ApiError(Exception):
    """The service refused, or could not be reached (status 503)."""

    def __init__(self, problem: schemas.Problem) -> None:
        super().__init__(problem.detail)
        self.problem = problem
        self.status = problem.status


class Client:
    """`url` and `token` default to `DEPTHSWEEP_URL` and `DEPTHSWEEP_TOKEN`. Raises `ApiError`."""

    def __init__(self, url: str | None = None, token: str | None = None) -> None:
        url = url or os.environ.get("DEPTHSWEEP_URL") or DEFAULT_URL
        self._url = url if "://" in url else f"http://{url}"
        token = token or os.environ.get("DEPTHSWEEP_TOKEN")
        headers = {b"Authorization": f"Bearer {token.strip()}".encode()} if token else {}
        self._http = httpx.Client(headers=headers, timeout=httpx.Timeout(600, connect=10))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def submit(
        self, spec: SpecSource, overrides: Sequence[str] = (), idempotency_key: str | None = None
    ) -> schemas.Sweep:
        """`overrides` are `KEY=VALUE` strings, as for `--set`."""
        headers = {b"Idempotency-Key": (idempotency_key or uuid.uuid4().hex).encode()}
        request = {"content": _bytes(spec), "params": {"set": list(overrides)}, "headers": headers}
        return self._sweep("POST", "/sweeps", **request)

    def plan(self, spec: SpecSource, overrides: Sequence[str] = ()) -> schemas.Plan:
        params = {"set": list(overrides), "dry_run": True}
        answer = self._request("POST", "/sweeps", content=_bytes(spec), params=params)
        return schemas.Plan.model_validate_json(answer.content)

    def sweeps(self, state: Sequence[str] = (), name: str = "") -> Iterator[schemas.Sweep]:
        """Newest first."""
        return self._pages(schemas.Sweep, "/sweeps", state=list(state), name=name)

    def sweep(self, id: str) -> schemas.Sweep:
        return self._sweep("GET", _path(id))

    def trials(self, id: str, state: Sequence[str] = ()) -> Iterator[schemas.Trial]:
        return self._pages(schemas.Trial, f"{_path(id)}/trials", state=list(state))

    def trial(self, id: str, number: int) -> schemas.Trial:
        answer = self._request("GET", f"{_path(id)}/trials/{number}")
        return schemas.Trial.model_validate_json(answer.content)

    def replicates(self, id: str, number: int) -> list[schemas.Replicate]:
        return list(self._pages(schemas.Replicate, f"{_path(id)}/trials/{number}/replicates"))

    def history(self, id: str, number: int) -> Iterator[schemas.Epoch]:
        return self._pages(schemas.Epoch, f"{_path(id)}/trials/{number}/history")

    def steps(
        self, id: str, number: int, replicate: int = 0, points: int = 1000
    ) -> list[schemas.Steps]:
        path = f"{_path(id)}/trials/{number}/steps"
        return list(self._pages(schemas.Steps, path, replicate=replicate, points=points))

    def dataframe(self, id: str) -> "pd.DataFrame":
        """A row for each replicate, and a column for each parameter and metric."""
        return tidy_table((trial, self.replicates(id, trial.number)) for trial in self.trials(id))

    def logs(self, id: str, number: int) -> str:
        return self._request("GET", f"{_path(id)}/trials/{number}/logs").text

    def model(self, id: str, number: int, format: str = "safetensors") -> bytes:
        path = f"{_path(id)}/trials/{number}/model"
        return self._request("GET", path, params={"format": format}).content

    def download_model(self, id: str, number: int, to: Path, format: str = "safetensors") -> None:
        """As `model`, but into a file, and with little memory whatever the size."""
        path = f"{_path(id)}/trials/{number}/model"
        answer = self._request("GET", path, stream=True, params={"format": format})
        draft = Path(f"{to}.part")
        try:
            with draft.open("wb") as file:
                file.writelines(answer.iter_bytes())
            draft.replace(to)
        except httpx.HTTPError as error:
            raise self._unreachable(error) from error
        finally:
            answer.close()
            draft.unlink(missing_ok=True)

    def ranking(self, id: str) -> schemas.Standings:
        answer = self._request("GET", f"{_path(id)}/ranking")
        return schemas.Standings.model_validate_json(answer.content)

    def compare(
        self,
        id: str,
        a: int,
        b: int,
        *,
        metric: str | None = None,
        b_sweep: str | None = None,
        detect: float | None = None,
    ) -> Comparison:
        params = _given(a=a, b=b, metric=metric, b_sweep=b_sweep, detect=detect)
        answer = self._request("GET", f"{_path(id)}/compare", params=params)
        return TypeAdapter(Comparison).validate_json(answer.content)

    def effects(self, id: str, metric: str | None = None) -> Effects:
        answer = self._request("GET", f"{_path(id)}/effects", params=_given(metric=metric))
        return TypeAdapter(Effects).validate_json(answer.content)

    def versus(self, id: str, metric: str | None = None) -> Versus:
        answer = self._request("GET", f"{_path(id)}/versus", params=_given(metric=metric))
        return TypeAdapter(Versus).validate_json(answer.content)

    def report(self, id: str) -> str:
        return self._request("GET", f"{_path(id)}/report").text

    def cluster(self) -> schemas.Cluster:
        return schemas.Cluster.model_validate_json(self._request("GET", "/cluster").content)

    def pause(self, id: str) -> schemas.Sweep:
        return self._sweep("POST", f"{_path(id)}/pause")

    def resume(self, id: str) -> schemas.Sweep:
        return self._sweep("POST", f"{_path(id)}/resume")

    def cancel(self, id: str) -> schemas.Sweep:
        return self._sweep("POST", f"{_path(id)}/cancel")

    def retry(self, id: str) -> schemas.Sweep:
        return self._sweep("POST", f"{_path(id)}/retry")

    def extend(self, id: str, **changes: float | str | None) -> schemas.Sweep:
        """New totals for `run_cap`, `time_budget`, `seeds`, `max_concurrent` or `priority`."""
        return self._sweep("PATCH", _path(id), content=spec_json(changes))

    def delete(self, id: str) -> None:
        self._request("DELETE", _path(id))

    def events(self, id: str) -> Iterator[schemas.Sweep | schemas.Trial]:
        """Each change until the sweep ends. Outlasts a restart of the service."""
        self.sweep(id)
        heard_at = time.monotonic()
        while True:
            try:
                for event in self._stream(id):
                    heard_at = time.monotonic()
                    yield event
                    if isinstance(event, schemas.Sweep) and event.state.ended:
                        return
                heard_at = time.monotonic()
            except ApiError as error:
                if error.status != 503 or time.monotonic() - heard_at > _RECONNECT_SECONDS:
                    raise
            time.sleep(1)

    def wait(self, id: str) -> schemas.Sweep:
        """Until the sweep has ended or is paused."""
        changes = (event for event in self.events(id) if isinstance(event, schemas.Sweep))
        return next(sweep for sweep in changes if not sweep.state.active)

    def _stream(self, id: str) -> Iterator[schemas.Sweep | schemas.Trial]:
        answer = self._request("GET", f"{_path(id)}/events", stream=True)
        kind: type[schemas.Sweep | schemas.Trial] = schemas.Sweep
        pending = b""
        try:
            # Not `iter_lines`, which also splits at the Unicode line separators in a name.
            for chunk in answer.iter_bytes():
                *lines, pending = (pending + chunk).split(b"\n")
                for line in lines:
                    field, _, value = line.partition(b": ")
                    if field == b"event":
                        kind = schemas.Trial if value == b"trial" else schemas.Sweep
                    elif field == b"data":
                        yield kind.model_validate_json(value)
        except httpx.HTTPError:
            return
        finally:
            answer.close()

    def _sweep(self, method: str, path: str, **request: Any) -> schemas.Sweep:
        return schemas.Sweep.model_validate_json(self._request(method, path, **request).content)

    def _pages(self, kind: type[_Item], path: str, **params: Any) -> Iterator[_Item]:
        while True:
            page = self._request("GET", path, params=params | {"limit": 200}).json()
            yield from map(kind.model_validate, page["items"])
            if page["next"] is None:
                return
            params["cursor"] = page["next"]

    def _request(
        self, method: str, path: str, stream: bool = False, **request: Any
    ) -> httpx.Response:
        try:
            built = self._http.build_request(method, self._url.rstrip("/") + path, **request)
            answer = self._http.send(built, stream=stream)
            if answer.is_success:
                return answer
            body = answer.read()
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise self._unreachable(error) from error
        try:
            raise ApiError(schemas.Problem.model_validate_json(body))
        except ValidationError:
            status, title = answer.status_code, answer.reason_phrase
            detail = f"{self._url} answered {status} {title}, not as depthsweep would"
            raise ApiError(schemas.Problem(title=title, status=status, detail=detail)) from None

    def _unreachable(self, error: Exception) -> ApiError:
        detail = f"cannot reach {self._url} ({error}); is `depthsweep serve` running there?"
        return ApiError(schemas.Problem(title="Unreachable", status=503, detail=detail))


def _given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def _path(sweep_id: str) -> str:
    return f"/sweeps/{quote(sweep_id, safe='')}"


def _bytes(spec: SpecSource) -> bytes:
    if isinstance(spec, Path):
        return spec.read_bytes()
    if isinstance(spec, bytes):
        return spec
    return (spec if isinstance(spec, str) else spec_json(spec)).encode()
