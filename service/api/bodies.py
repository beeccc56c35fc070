"""Receives requests' bodies within their limits."""

from collections.abc import Callable, Coroutine
from typing import IO, Annotated, Any

from fastapi import Depends, Request, Response
from fastapi.routing import APIRoute
from starlette.concurrency import run_in_threadpool
from starlette.types import Message

from depthsweep.service.presentation.problems import TooLarge
from depthsweep.sweeps.spec.limits import MAX_SPEC_BYTES

Handler = Callable[[Request], Coroutine[Any, Any, Response]]


def limited(request: Request, limit: int) -> Request:
    """The same request, whose body raises `TooLarge` once it is known to pass `limit` bytes."""

    def check(size: int) -> None:
        if size > limit:
            shown = f"{limit // 2**20:,} MiB" if limit % 2**20 == 0 else f"{limit:,} bytes"
            raise TooLarge(f"what was sent is larger than the limit of {shown}")

    declared, received = request.headers.get("content-length", ""), 0
    check(int(declared[:20]) if declared.isdecimal() else 0)

    async def receive() -> Message:
        nonlocal received
        message = await request.receive()
        received += len(message.get("body", b""))
        check(received)
        return message

    return Request(request.scope, receive)


async def save_body(request: Request, limit: int, file: IO[bytes]) -> None:
    """Write the body to `file`, holding little of it in memory."""
    async for chunk in limited(request, limit).stream():
        await run_in_threadpool(file.write, chunk)


async def _body(request: Request) -> bytes:
    return await limited(request, MAX_SPEC_BYTES).body()


RawBody = Annotated[bytes, Depends(_body)]
"""The body as it is, whatever its content type claims."""


class SmallBodyRoute(APIRoute):
    """For routes whose JSON FastAPI parses. It would read any amount, even from a member."""

    def get_route_handler(self) -> Handler:
        handle = super().get_route_handler()

        async def within_limit(request: Request) -> Response:
            request = limited(request, MAX_SPEC_BYTES)
            await request.body()  # FastAPI would turn an error of its own reading into a 400.
            return await handle(request)

        return within_limit
