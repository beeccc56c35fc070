"""Links that work for whoever asked: they name this machine as that request named it."""

from contextlib import suppress
from contextvars import ContextVar
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

_host = ContextVar("host", default="127.0.0.1")


def for_asker(url: str) -> str:
    """Fill in `{host}`. Outside a request, it is loopback."""
    return url.replace("{host}", _host.get())


class NoteHost:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        name = None
        if scope["type"] == "http":
            with suppress(ValueError):
                name = urlsplit(f"//{Headers(scope=scope).get('host', '')}").hostname
        before = _host.set(f"[{name}]" if name and ":" in name else name or _host.get())
        try:
            await self._app(scope, receive, send)
        finally:
            _host.reset(before)
