"""Who may ask: the token's holder, or with no token, only a program or page on this machine."""

import hmac
import ipaddress
from contextlib import suppress
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from depthsweep.service.api.problems import respond
from depthsweep.service.problems import problem
from depthsweep.service.settings import Settings
from depthsweep.service.views import Problem

OPEN_PATHS = ("/healthz", "/readyz")


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host.lower() == "localhost"


def refusal(settings: Settings, headers: Headers) -> Problem | None:
    if settings.token:
        scheme, _, given = headers.get("authorization", "").partition(" ")
        expected = settings.token.get_secret_value().encode()
        if scheme.lower() == "bearer" and hmac.compare_digest(given.strip().encode(), expected):
            return None
        return problem(401, "send the service's token as 'Authorization: Bearer <token>'")
    # A web page can make a browser call this machine: from its own origin, or under its own
    # host name, once it has pointed that name here.
    host, origin = headers.get("host", "").lower(), headers.get("origin")
    name = ""
    with suppress(ValueError):
        name = urlsplit(f"//{host}").hostname or ""
    if not is_loopback(name) and name not in settings.allowed_hosts:
        return problem(403, f"the Host {host!r} is not this machine or in DEPTHSWEEP_ALLOWED_HOSTS")
    if origin is not None and origin.lower().partition("://")[2] != host:
        return problem(403, f"requests from pages at {origin!r} are refused")
    return None


class Gate:
    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app = app
        self._settings = settings

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        guarded = scope["type"] == "http" and scope["path"] not in OPEN_PATHS
        if guarded and (found := refusal(self._settings, Headers(scope=scope))):
            app = respond(found, {"WWW-Authenticate": "Bearer"} if found.status == 401 else None)
        await app(scope, receive, send)
