"""Hands a client's requests to an application in this process, and streams its answers back."""

from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import ExitStack, suppress

import anyio
import httpx
from anyio.from_thread import BlockingPortal, start_blocking_portal
from anyio.streams.memory import MemoryObjectReceiveStream
from starlette.types import ASGIApp, Message, Scope


class InProcessTransport(httpx.BaseTransport):
    """httpx's and Starlette's own hold a whole answer in memory, even a large model."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._cleanup = ExitStack()
        self._portal = self._cleanup.enter_context(start_blocking_portal())

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        unread: list[Message] = [{"type": "http.request", "body": request.read()}]
        sender, messages = anyio.create_memory_object_stream[Message]()

        async def receive() -> Message:
            if not unread:
                await anyio.sleep_forever()
            return unread.pop()

        async def answer() -> None:
            with sender:
                await self._app(_scope(request), receive, sender.send)

        body = _Body(self._portal, messages, self._portal.start_task_soon(answer))
        start = body.next_message()
        assert start is not None
        return httpx.Response(start["status"], headers=start["headers"], stream=body)

    def close(self) -> None:
        with suppress(RuntimeError):  # It is closed already.
            self._portal.call(self._portal.stop, True)  # Cancels the answers that nobody reads.
        self._cleanup.close()


class _Body(httpx.SyncByteStream):
    def __init__(
        self,
        portal: BlockingPortal,
        messages: MemoryObjectReceiveStream[Message],
        task: Future[None],
    ) -> None:
        self._portal, self._messages, self._task = portal, messages, task

    def next_message(self) -> Message | None:
        """None at the end. An unexpected error is raised here, since no service logs it."""
        with suppress(anyio.EndOfStream):
            return self._portal.call(self._messages.receive)
        self._task.result()
        return None

    def __iter__(self) -> Iterator[bytes]:
        while message := self.next_message():
            yield message.get("body", b"")

    def close(self) -> None:
        with suppress(RuntimeError):  # The transport is closed, and has cancelled it.
            self._task.cancel()
        self._messages.close()


def _scope(request: httpx.Request) -> Scope:
    return {
        "type": "http",
        "asgi": {"version": "3.0"},
        "http_version": "1.1",
        "method": request.method,
        "scheme": request.url.scheme,
        "path": request.url.path,
        "raw_path": request.url.raw_path.partition(b"?")[0],
        "query_string": request.url.query,
        "headers": [(name.lower(), value) for name, value in request.headers.raw],
    }
