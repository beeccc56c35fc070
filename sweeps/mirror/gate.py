"""Opens MLflow to the holders of a token. Admins may change it, and members only read."""

import base64
import hmac
import re
from contextlib import suppress

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers
from starlette.requests import cookie_parser
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from depthsweep.sweeps.domain.errors import Unavailable
from depthsweep.sweeps.domain.users import ADMIN, User
from depthsweep.sweeps.ledger import sign_ins, users
from depthsweep.sweeps.ledger.database import Database

_READS_BY_POST = re.compile(
    r"/graphql|/(ajax-)?api/\d\.0/?mlflow/"
    r"((runs|experiments|logged-models|datasets|traces)/search|experiments/search-datasets)"
)
_ADVICE = (
    "This MLflow needs your depthsweep token. In a browser, give it as the password, with any "
    "name. For MLflow's client, set MLFLOW_TRACKING_TOKEN."
)


class Gate:
    """Programs send the token as a bearer or as a password.

    A browser that is signed in to the dashboard on this host is let in by that cookie. Any other
    asks its user for the token.
    """

    def __init__(self, app: ASGIApp, token: str, ledger_url: str | None = None) -> None:
        self._app = app
        self._token = token.encode()
        self._ledger = Database(ledger_url) if ledger_url else None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await (await self._refusal(scope) or self._app)(scope, receive, send)

    async def _holder_of(self, token: bytes) -> User | None:
        if hmac.compare_digest(token, self._token):
            return ADMIN
        if not (token and self._ledger):
            return None
        return await run_in_threadpool(users.with_token_hash, self._ledger, users.hash_of(token))

    async def _signed_in(self, headers: Headers) -> User | None:
        if self._ledger is None:
            return None
        for name, cookie in cookie_parser(headers.get("cookie", "")).items():
            # Its name ends in the dashboard's port, which we do not know.
            if name.partition("-")[0] == sign_ins.COOKIE:
                cookie_hash = sign_ins.hash_of(cookie, self._token)
                if user := await run_in_threadpool(sign_ins.user_of, self._ledger, cookie_hash):
                    return user
        return None

    async def _refusal(self, scope: Scope) -> Response | None:
        headers = Headers(scope=scope)
        try:
            user = await self._holder_of(_credential(headers)) or await self._signed_in(headers)
        except Unavailable:
            return PlainTextResponse("Tokens cannot be checked while the ledger is down.", 503)
        if user is None:
            return PlainTextResponse(_ADVICE, 401, {"WWW-Authenticate": 'Basic realm="MLflow"'})
        reads = scope["method"] in ("GET", "HEAD")
        if not (user.admin or reads or _READS_BY_POST.fullmatch(scope["path"])):
            return PlainTextResponse("Members may only read MLflow.", 403)
        # A browser adds the password or the cookie to the requests of other sites' pages too.
        origin = headers.get("origin")
        if origin is not None and origin.partition("://")[2] != headers.get("host"):
            return PlainTextResponse(f"Requests from pages at {origin!r} are refused.", 403)
        return None


def _credential(headers: Headers) -> bytes:
    scheme, _, given = headers.get("authorization", "").partition(" ")
    if scheme.lower() == "basic":
        with suppress(ValueError):
            return base64.b64decode(given).partition(b":")[2]
    return given.strip().encode() if scheme.lower() == "bearer" else b""
