"""Folders that wait on a node until the storage can take them.

They lie among the machine's temporary files, where they outlive their worker and their node.
"""

import os
import secrets
import shutil
import stat
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

KEPT_DAYS = 30
_PREFIX = "depthsweep-unstored-"


def keep(folder: Path, sweep_id: str) -> str | None:
    """Renames the folder, which takes no room. Returns its new path, or None if that failed."""
    place = Path(tempfile.gettempdir(), f"{_PREFIX}{sweep_id}-{secrets.token_hex(4)}")
    with suppress(OSError):
        return str(folder.rename(place))
    return None


def is_here(folder: Path) -> bool:
    """Whether it is on this machine, and not a folder or a link that another user has made."""
    with suppress(OSError):
        status = folder.lstat()
        return stat.S_ISDIR(status.st_mode) and status.st_uid == os.geteuid()
    return False


def remove(sweep_id: str) -> None:
    for folder in _folders(f"{sweep_id}-*"):
        shutil.rmtree(folder, ignore_errors=True)


def remove_forgotten() -> None:
    """A node does not hear that a sweep was cancelled or deleted, so it goes by the files' age."""
    for folder in _folders("*"):
        with suppress(OSError):
            if time.time() - folder.stat().st_mtime > KEPT_DAYS * 86_400:
                shutil.rmtree(folder)


def _folders(pattern: str) -> Iterator[Path]:
    return filter(is_here, Path(tempfile.gettempdir()).glob(_PREFIX + pattern))
