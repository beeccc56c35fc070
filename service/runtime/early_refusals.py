"""Lets a client that is still sending its request read why it was refused.

Closing a socket that has unread data resets the connection, and the client then loses the answer.
So the answer is sent at once, but the connection stays open until the rest has been thrown away.
"""

import anyio
from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_SILENCE_SECONDS, _LONGEST_SECONDS = 10.0, 600.0


class DiscardRefusedBody:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or not _has_body(Headers(scope=scope)):
            await self._app(scope, receive, send)
            return
        more_to_come, refused_early = True, False

        async def watched_receive() -> Message:
            nonlocal more_to_come
            message = await receive()
            more_to_come = message.get("more_body", False)
            return message

        async def lingering_send(message: Message) -> None:
            nonlocal refused_early
            if message["type"] == "http.response.start":
                refused_early = more_to_come and message["status"] >= 400
                if refused_early:  # A client that waits for "100 Continue" never sends the rest.
                    MutableHeaders(scope=message)["Connection"] = "close"
            elif refused_early and not message.get("more_body"):
                await send({**message, "more_body": True})
                await _discard(receive)
                message = {"type": "http.response.body", "body": b""}
            await send(message)

        await self._app(scope, watched_receive, lingering_send)


def _has_body(headers: Headers) -> bool:
    return "transfer-encoding" in headers or headers.get("content-length", "0") != "0"


async def _discard(receive: Receive) -> None:
    with anyio.move_on_after(_LONGEST_SECONDS), anyio.move_on_after(_SILENCE_SECONDS) as silence:
        while (await receive()).get("more_body"):
            silence.deadline = anyio.current_time() + _SILENCE_SECONDS
