"""Who may ask: a token's holder, or with no token, only a program or page on this machine."""

import ipaddress
from contextlib import suppress
from urllib.parse import urlsplit

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from depthsweep.service.api import sessions
from depthsweep.service.api.deps import Service
from depthsweep.service.api.problems import respond
from depthsweep.service.config.settings import Settings
from depthsweep.service.dashboard import sign_in
from depthsweep.service.presentation.problems import problem
from depthsweep.service.presentation.schemas import Problem
from depthsweep.sweeps.domain.errors import Unavailable
from depthsweep.sweeps.domain.users import ADMIN, User

OPEN_PATHS = ("/healthz", "/readyz")
_HOW_TO_SEND = "use `depthsweep login`, or send yours as 'Authorization: Bearer <token>'"


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host.lower() == "localhost"


async def identify(service: Service, request: Request) -> User | Problem | None:
    """The user, or why the request is refused. None for one that signs in."""
    headers = request.headers
    if not service.settings.token:
        return _foreign_host(service.settings, headers) or _foreign_origin(headers) or ADMIN
    if (request.method, request.scope["path"]) == ("POST", sign_in.PATH):
        return _foreign_origin(headers)
    scheme, _, given = headers.get("authorization", "").partition(" ")
    token = given.strip().encode("latin-1")
    if scheme.lower() != "bearer":
        if user := await run_in_threadpool(sessions.signed_in, service, request):
            return _foreign_origin(headers) or _borrowed_cookie(request) or user
        return problem(401, f"a token is needed: {_HOW_TO_SEND}")
    if sessions.is_own_token(service, token):  # Which needs no thread, and no ledger.
        return ADMIN
    user = await run_in_threadpool(sessions.holder_of, service, token)
    return user or problem(401, f"the token is unknown, or has been replaced: {_HOW_TO_SEND}")


def _foreign_host(settings: Settings, headers: Headers) -> Problem | None:
    """A web page can call this machine under its own host name, once it has pointed that here."""
    host, name = headers.get("host", "").lower(), ""
    with suppress(ValueError):
        name = urlsplit(f"//{host}").hostname or ""
    if is_loopback(name) or name in settings.allowed_hosts:
        return None
    return problem(403, f"the Host {host!r} is not this machine or in DEPTHSWEEP_ALLOWED_HOSTS")


def _foreign_origin(headers: Headers) -> Problem | None:
    origin = headers.get("origin")
    if origin is None or origin.lower().partition("://")[2] == headers.get("host", "").lower():
        return None
    return problem(403, f"requests from pages at {origin!r} are refused")


def _borrowed_cookie(request: Request) -> Problem | None:
    """SameSite is not enough: a page at another port of this host is sent the cookie too."""
    headers = request.headers
    if request.method not in ("GET", "HEAD") and "origin" not in headers:
        return problem(403, "a change made with the sign-in cookie needs an Origin header")
    ours = headers.get("sec-fetch-site", "none") in ("same-origin", "none")
    if ours or headers.get("sec-fetch-dest") == "document":  # A link was followed.
        return None
    return problem(403, "other pages may link to this service, but not load from it")


class Gate:
    def __init__(self, app: ASGIApp, service: Service) -> None:
        self._app = app
        self._service = service

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if scope["type"] == "http" and scope["path"] not in OPEN_PATHS:
            app = await self._instead(Request(scope)) or app

        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers["X-Content-Type-Options"] = "nosniff"
                if (
                    self._service.settings.token
                ):  # Over plain HTTP, browsers send no Sec-Fetch-Site.
                    headers["Cross-Origin-Resource-Policy"] = "same-origin"
            await send(message)

        await app(scope, receive, send_guarded)

    async def _instead(self, request: Request) -> ASGIApp | None:
        try:
            found = await identify(self._service, request)
        except Unavailable:  # Its cause is not for strangers.
            found = problem(503, "tokens cannot be checked while the ledger's database is down")
        if not isinstance(found, Problem):
            request.state.user = found
            return None
        if found.status != 401:
            return respond(found)
        from_a_page = request.method == "GET" or request.scope["path"] == sign_in.OUT
        if from_a_page and "text/html" in request.headers.get("accept", ""):
            return sign_in.form_for(request)
        return respond(found, {"WWW-Authenticate": "Bearer"})
