"""A folder in a node's cache, which is locked while in use and removed once it is forgotten.

Given user ids, each folder has an OS user of its own. That id is stored as the folder's group.
"""

import fcntl
import os
import secrets
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from depthsweep.trainers.interface import Failed
from depthsweep.trainers.script.containment.os_user import OsUser

_IN_USE = "in-use"


class CachedFolder:
    def __init__(self, parent: Path, name: str, uids: range | None) -> None:
        self.path = parent / name
        for folder in (parent.parent, parent):
            folder.mkdir(parents=True, exist_ok=True)
            if uids:
                folder.chmod(0o711)
        with _changing(parent):
            if not self.path.exists():
                _make(self.path, uids)
            self._in_use = open_lock(self.path / _IN_USE)
            fcntl.flock(self._in_use, fcntl.LOCK_SH)
        self.user = OsUser(self.path.stat().st_gid) if uids else None

    def close(self) -> None:
        os.utime(self._in_use.fileno())
        self._in_use.close()


def open_lock(path: Path) -> IO[str]:
    """Whoever can read a file can lock it."""
    return os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w")


@contextmanager
def _changing(parent: Path) -> Iterator[None]:
    with open_lock(parent / ".lock") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _make(path: Path, uids: range | None) -> None:
    draft = path.with_name(f".{secrets.token_hex(8)}")
    draft.mkdir(0o700)
    if uids:
        taken = set()
        for other in path.parent.iterdir():
            with suppress(FileNotFoundError):
                taken.add(other.stat().st_gid)
        if (uid := next((uid for uid in uids if uid not in taken), None)) is None:
            raise Failed("the node has run out of user ids; widen its DEPTHSWEEP_TRIAL_UIDS")
        OsUser(uid).evict()
        os.chown(draft, -1, uid)
        draft.chmod(0o710)
    draft.rename(path)


def remove_unused(parent: Path, seconds: float, uids: range | None) -> None:
    """Those that have not been used for this long."""
    if not parent.is_dir():
        return
    with _changing(parent):
        for path in parent.glob(f"[!.]*/{_IN_USE}"):
            with suppress(OSError), path.open() as lock:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if time.time() - path.stat().st_mtime >= seconds:
                    if (uid := path.parent.stat().st_gid) in (uids or ()):
                        OsUser(uid).evict()
                    path.parent.rename(parent / f".{secrets.token_hex(8)}")
        discarded = [path for path in parent.glob(".*") if path.is_dir()]
    for path in discarded:
        shutil.rmtree(path, ignore_errors=True)
