"""Files that have no name while they are written, so that not even `kill -9` leaves one behind."""

import os
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import IO


@contextmanager
def appearing_when_whole(path: Path) -> Iterator[IO[bytes]]:
    """A new file that only its owner reads. It gets its name if the block ends with no error.

    Where a file cannot be named later, as on macOS and NFS, it is `PATH.partial` meanwhile. That
    is in plain sight, and the next attempt replaces it.
    """
    partial, descriptor = Path(f"{path}.partial"), _open_unnamed(path.parent)
    has_name = descriptor is None
    if descriptor is None:
        partial.unlink(missing_ok=True)
        descriptor = os.open(partial, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        with os.fdopen(descriptor, "w+b") as file:
            yield file
            file.flush()
            os.fsync(file)
            if has_name:
                partial.replace(path)
            else:
                os.link(f"/proc/self/fd/{descriptor}", path.name, dst_dir_fd=folder)
        os.fsync(folder)
    finally:
        os.close(folder)
        if has_name:
            partial.unlink(missing_ok=True)


def _open_unnamed(folder: Path) -> int | None:
    if not hasattr(os, "O_TMPFILE") or not Path("/proc/self/fd").is_dir():
        return None
    try:
        return os.open(folder, os.O_TMPFILE | os.O_RDWR, 0o600)
    except OSError:
        return None


@contextmanager
def unnamed_database(folder: Path) -> Iterator[tuple[sqlite3.Connection, IO[bytes]]]:
    """An empty SQLite database, and its file. It has a name only until it has been opened."""
    descriptor, name = tempfile.mkstemp(".db", "backup-", folder)
    with os.fdopen(descriptor, "rb", buffering=0) as file:
        try:
            connection = sqlite3.connect(name, isolation_level=None)
        finally:
            Path(name).unlink()
        with closing(connection):
            connection.execute("PRAGMA journal_mode=OFF")  # A journal would need the name.
            connection.execute("PRAGMA synchronous=OFF")
            yield connection, file
