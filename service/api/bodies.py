"""Reads a small request body as it is, whatever its content type claims."""

from typing import Annotated

from fastapi import Depends, Request

from depthsweep.service.presentation.problems import TooLarge
from depthsweep.sweeps.spec.limits import MAX_SPEC_BYTES


async def _body(request: Request) -> bytes:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_SPEC_BYTES:
            raise TooLarge(f"the body is larger than the limit of {MAX_SPEC_BYTES:,} bytes")
    return bytes(body)


RawBody = Annotated[bytes, Depends(_body)]
