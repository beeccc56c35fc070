"""Tells whether a script has written to a folder."""

import os
from contextlib import suppress
from pathlib import Path


def file_times(folder: Path) -> dict[str, int]:
    """When each file was last changed. The script may be removing some meanwhile."""
    found = {}
    for at, _, names in () if folder.is_symlink() else os.walk(folder):
        for path in (Path(at, name) for name in names):
            with suppress(OSError):
                found[str(path.relative_to(folder))] = path.stat().st_mtime_ns
    return found
