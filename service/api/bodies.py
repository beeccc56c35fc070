"""Reads a request body as it is, whatever its content type claims."""

from typing import Annotated

from fastapi import Depends, Request

from depthsweep.service.presentation.problems import TooLarge
from depthsweep.sweeps.spec.limits import MAX_SPEC_BYTES


async def read_body(request: Request, limit: int) -> bytes:
    too_large = TooLarge(f"the body is larger than the limit of {limit:,} bytes")
    declared = request.headers.get("content-length", "")
    if declared.isdecimal() and int(declared[:20]) > limit:
        raise too_large
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > limit:
            raise too_large
    return bytes(body)


async def _body(request: Request) -> bytes:
    return await read_body(request, MAX_SPEC_BYTES)


RawBody = Annotated[bytes, Depends(_body)]
