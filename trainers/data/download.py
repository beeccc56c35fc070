"""Checksummed downloads."""

import hashlib
import http.client
import urllib.request
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from depthsweep.trainers.data.errors import DataError

Progress = Callable[[str, int, int | None], None]
"""Told a file's name, the bytes received, and the bytes expected when the server says."""

TIMEOUT_S = 20
MAX_BYTES = 2**28


@dataclass(frozen=True)
class Remote:
    name: str
    mirrors: tuple[str, ...]
    """Folders' addresses, tried in order."""
    checksum: str
    """`algorithm:hex`."""


def download(remote: Remote, folder: Path, progress: Progress | None) -> Path:
    """Save the file from the first mirror that has it intact."""
    target, causes = folder / remote.name, []
    algorithm, expected = remote.checksum.split(":")
    for url in (mirror + remote.name for mirror in remote.mirrors):
        digest = hashlib.new(algorithm, usedforsecurity=False)
        try:
            with urllib.request.urlopen(url, timeout=TIMEOUT_S) as reply, target.open("wb") as out:
                total = reply.length
                while out.tell() < MAX_BYTES and (chunk := reply.read(2**16)):
                    out.write(chunk)
                    digest.update(chunk)
                    if progress:
                        progress(remote.name, out.tell(), total)
        except (OSError, http.client.HTTPException) as error:
            causes.append(f"{url}: {error}")
            continue
        if digest.hexdigest() == expected:
            return target
        causes.append(f"{url}: wrong checksum ({algorithm} {digest.hexdigest()})")
    raise DataError("; ".join(causes))
