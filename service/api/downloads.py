"""Sends a stored file with little memory, whatever its size."""

from collections.abc import Callable
from typing import IO
from urllib.parse import quote

from fastapi.responses import StreamingResponse
from starlette.background import BackgroundTask


def attachment(
    file: IO[bytes],
    name: str,
    size: int,
    media_type: str = "application/octet-stream",
    close: Callable[[], None] | None = None,
) -> StreamingResponse:
    """A browser saves it and never shows it, since the name and the content may be a user's."""
    quoted = quote(name, safe="")
    filename = f'filename="{name}"' if quoted == name else f"filename*=UTF-8''{quoted}"
    headers = {"Content-Disposition": f"attachment; {filename}", "Content-Length": str(size)}
    chunks = iter(lambda: file.read(2**20), b"")
    return StreamingResponse(chunks, 200, headers, media_type, BackgroundTask(close or file.close))
