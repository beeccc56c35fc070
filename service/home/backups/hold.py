"""A backup's hold on the storage, which `sweeps/storage/held_files.py` explains.

The hold lasts as long as the backup's lease, so the service ends that of a killed backup.
"""

import os
import secrets
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

from depthsweep.service.home.file_tree import FileTree, Stamp
from depthsweep.sweeps.domain.errors import Conflict, StorageError, Unavailable
from depthsweep.sweeps.ledger import leases
from depthsweep.sweeps.ledger.database import Database
from depthsweep.sweeps.storage import held_files

_FOLDER, _HOLD = f"sweeps/{held_files.FOLDER}", f"sweeps/{held_files.HOLD}"
_CUTOFF, _COPIES = f"sweeps/{held_files.CUTOFF}", f"sweeps/{held_files.COPIES}"
_WAIT_SECONDS = 5.0


class Hold:
    """Names are relative to the storage's root. A full or read-only storage cannot be held."""

    def __init__(self, storage_url: str) -> None:
        self._url, self._tree = storage_url, FileTree(storage_url)
        self._token = secrets.token_hex(16).encode()
        self._cutoff: Stamp | None = None

    def place(self) -> None:
        with suppress(StorageError, OSError):
            self._tree.remove(_FOLDER)
            if "://" not in self._url and os.geteuid() == 0:
                _make_for_the_owner(Path(self._url), _FOLDER)
            self._tree.write(_HOLD, self._token, durable=False)

    def cut_off(self) -> None:
        """Files that are written from now on are not held."""
        with suppress(StorageError):
            if self._tree.stamp(_HOLD):
                self._tree.write(_CUTOFF, b"", durable=False)
            self._cutoff = self._tree.stamp(_CUTOFF)

    @property
    def has_lasted(self) -> bool:
        return self._cutoff is not None and self._tree.read(_HOLD) == self._token

    def files(self) -> set[str]:
        """Those at the cutoff, and some from just before and after."""
        present = {name for name in self._tree.files("sweeps") if not name.startswith(_FOLDER)}
        # The copies are listed second, since each is made before its file is removed.
        return present | {f"sweeps{n.removeprefix(_COPIES)}" for n in self._tree.files(_COPIES)}

    def download(self, name: str, target: IO[bytes]) -> bool:
        """The file as it was at the cutoff, or else as it is. False if it is gone."""
        found, copy = self._tree.download(name, target), _COPIES + name.removeprefix("sweeps")
        is_newer = found and self._cutoff and found.changed_at > self._cutoff.changed_at
        if (is_newer or not found) and self._tree.stamp(copy):
            found = self._tree.download(copy, target)
        return found is not None

    def release(self) -> None:
        with suppress(StorageError):
            self._tree.remove(_HOLD)  # This goes first, so that no more copies are made.
            self._tree.remove(_FOLDER)


def _make_for_the_owner(root: Path, folder: str) -> None:
    """Under `sudo`, the service could not write to folders that belong to the backup's user."""
    owner, path = root.stat(), root
    for part in folder.split("/"):
        if not (path := path / part).exists():
            path.mkdir()
            os.chown(path, owner.st_uid, owner.st_gid)
        owner = path.stat()


@contextmanager
def holding(db: Database, storage_url: str) -> Iterator[Hold]:
    """Raises `Conflict` while another backup runs."""
    with ExitStack() as stack:
        with suppress(Unavailable):  # A database whose disk is full must still be backed up.
            stack.enter_context(leases.kept_alive(db, _acquire(db), on_loss=lambda: None))
        hold = Hold(storage_url)
        stack.callback(hold.release)
        hold.place()
        yield hold


def _acquire(db: Database) -> leases.Lease:
    deadline = time.monotonic() + _WAIT_SECONDS  # The service has it while it ends an old hold.
    while not (lease := leases.acquire(db, leases.BACKUP, os.getpid())):
        if time.monotonic() >= deadline:
            raise Conflict("another backup of this home is running; wait until it has ended")
        time.sleep(0.2)
    return lease


def release_abandoned(db: Database, storage_url: str) -> None:
    """Ends the hold of a backup that was killed, and removes the copies that were kept for it."""
    if FileTree(storage_url).names(_FOLDER) and (
        lease := leases.acquire(db, leases.BACKUP, os.getpid())
    ):
        with leases.kept_alive(db, lease, on_loss=lambda: None):
            Hold(storage_url).release()
