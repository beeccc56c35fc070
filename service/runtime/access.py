"""Who may ask: the token's holder, or with no token, only a program or page on this machine."""

import hmac
import ipaddress
from contextlib import suppress
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from depthsweep.service.api import sessions
from depthsweep.service.api.problems import respond
from depthsweep.service.config.settings import Settings
from depthsweep.service.dashboard import sign_in
from depthsweep.service.presentation.problems import problem
from depthsweep.service.presentation.schemas import Problem

OPEN_PATHS = ("/healthz", "/readyz")


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host.lower() == "localhost"


def refusal(settings: Settings, request: Request) -> Problem | None:
    headers = request.headers
    if not settings.token:
        return _foreign_host(settings, headers) or _foreign_origin(headers)
    if (request.method, request.scope["path"]) == ("POST", sign_in.PATH):
        return _foreign_origin(headers)
    token = settings.token.get_secret_value()
    scheme, _, given = headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        if hmac.compare_digest(given.strip().encode("latin-1"), token.encode()):
            return None
    elif sessions.is_signed_in(request, token):
        return _foreign_origin(headers) or _borrowed_cookie(request)
    return problem(401, "send the service's token as 'Authorization: Bearer <token>'")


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
    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app = app
        self._settings = settings

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if scope["type"] == "http" and scope["path"] not in OPEN_PATHS:
            app = self._instead(Request(scope)) or app

        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers["X-Content-Type-Options"] = "nosniff"
                if self._settings.token:  # Over plain HTTP, browsers send no Sec-Fetch-Site.
                    headers["Cross-Origin-Resource-Policy"] = "same-origin"
            await send(message)

        await app(scope, receive, send_guarded)

    def _instead(self, request: Request) -> ASGIApp | None:
        found = refusal(self._settings, request)
        if found is None:
            return None
        if found.status != 401:
            return respond(found)
        if request.method == "GET" and "text/html" in request.headers.get("accept", ""):
            return sign_in.form_for(request)
        return respond(found, {"WWW-Authenticate": "Bearer"})
