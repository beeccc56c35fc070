"""Writes a home to a zip archive, as it was at one moment. Its sweeps may be running."""

import os
import shutil
import sqlite3
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import IO, NamedTuple
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile, ZipInfo

import sqlalchemy as sa

from depthsweep.service.config.settings import Settings
from depthsweep.service.home.backups.hold import Hold, holding
from depthsweep.service.home.backups.ledger_copy import LEDGER, copy_errors, copy_ledger
from depthsweep.service.home.backups.needed_files import NeededFiles, needed_files
from depthsweep.service.home.backups.unnamed_files import appearing_when_whole, unnamed_database
from depthsweep.service.home.file_tree import FileTree
from depthsweep.service.home.ledger import (
    check_restored_whole,
    connect,
    slurm_folder,
    take_back_from_slurm,
)
from depthsweep.sweeps.domain.errors import (
    BadInput,
    Conflict,
    Mistake,
    NotFound,
    StorageError,
    Unavailable,
)
from depthsweep.sweeps.ledger import lending
from depthsweep.sweeps.ledger.database import Database, upgrade
from depthsweep.sweeps.mirror import store

# A data set's copy is written before its name, so it is looked for after.
_HOME_FOLDERS = ("datasets/names", "datasets/copies", "results", "ab", store.ARTIFACTS)
_NOT_COMPRESSED = (".zip", ".npz", ".png", ".safetensors")
"""These would take long and shrink little."""
_ATTEMPTS = 3
_REVISIONS = sa.text("SELECT id, revision FROM sweeps")


class Written(NamedTuple):
    missing: list[str]
    """The models and checkpoints that the ledger names, and that the storage has lost."""
    secrets_left_out: int
    """How many sweeps had secrets that the archive lacks."""


class _Copied(NamedTuple):
    needed: NeededFiles
    revisions: list[tuple[str, int]]
    secrets_left_out: int


def back_up(settings: Settings, file: Path, *, with_secrets: bool = False) -> Written:
    """After a failure or a kill there is no file."""
    check_restored_whole(settings.home)
    if not settings.database_url and not (settings.home / LEDGER).exists():
        raise NotFound(f"no ledger in {settings.home}; give --home or DEPTHSWEEP_DATABASE_URL")
    if os.path.lexists(file) or not file.parent.is_dir():
        raise BadInput(Mistake("", f"{file} must be a new file in a folder that exists"))
    try:
        with (
            copy_errors(),
            closing(connect(settings)) as db,
            _with_every_sweep(settings, db),
            appearing_when_whole(file) as output,
            holding(db, settings.storage_url) as hold,
        ):
            return _Backup(settings, db, hold, file.parent, with_secrets).write(output)
    except OSError as error:
        raise StorageError(f"cannot write {file}: {error.strerror or error}") from error


@contextmanager
def _with_every_sweep(settings: Settings, db: Database) -> Iterator[None]:
    """The files of a sweep that is with Slurm are ahead of what this ledger knows."""
    take_back_from_slurm(settings, db)
    if slurm_folder(settings.home).exists() and (lent := lending.lent_sweeps(db)):
        raise Conflict(f"sweep {lent[0]} is with Slurm; pause it, or back up once it has ended")
    yield


class _Backup:
    def __init__(
        self, settings: Settings, db: Database, hold: Hold, scratch: Path, with_secrets: bool
    ) -> None:
        self._home, self._db, self._hold = settings.home, db, hold
        self._scratch, self._with_secrets = scratch, with_secrets

    def write(self, output: IO[bytes]) -> Written:
        # A job may remove a checkpoint just before the hold, and tell the ledger just after.
        for attempt in range(1, _ATTEMPTS + 1):
            output.seek(0)
            output.truncate()
            with ZipFile(output, "w") as archive:
                copied, stored = self._add_databases(archive), self._hold.files()
                missing = sorted(copied.needed.named - stored)
                if not missing or attempt == _ATTEMPTS or not self._has_changed(copied):
                    self._add_files(archive, stored, copied)
                    break
            self._hold.place()
        return Written(missing, copied.secrets_left_out)

    def _add_databases(self, archive: ZipFile) -> _Copied:
        """Both at one moment, or the restored mirror would leave runs out or write them twice."""
        with ExitStack() as stack:
            connection, ledger_file = stack.enter_context(unnamed_database(self._scratch))
            engine = sa.create_engine("sqlite://", creator=lambda: connection)
            stack.callback(engine.dispose)
            ledger = stack.enter_context(engine.connect())
            with self._mlflow_copied(archive):
                ledger.exec_driver_sql("BEGIN")
                left_out = copy_ledger(
                    self._db, ledger, with_secrets=self._with_secrets, begun=self._hold.cut_off
                )
                ledger.commit()
            _add(archive, LEDGER, ledger_file)
            revisions = _revisions(ledger)
            # The archive keeps the ledger's version, but only the present one can be read.
            upgrade(ledger, "head")
            return _Copied(needed_files(ledger), revisions, left_out)

    @contextmanager
    def _mlflow_copied(self, archive: ZipFile) -> Iterator[None]:
        """Writes to MLflow wait until the block ends."""
        if not (self._home / store.DATABASE).exists():
            yield
            return
        with unnamed_database(self._scratch) as (target, file):
            with store.connect(self._home) as lock, store.connect(self._home) as source:
                try:
                    lock.execute("BEGIN IMMEDIATE")
                    source.backup(target)
                except sqlite3.DatabaseError as error:
                    raise Unavailable(f"cannot copy MLflow's {store.DATABASE}: {error}") from error
                yield
            _add(archive, store.DATABASE, file)

    def _add_files(self, archive: ZipFile, stored: set[str], copied: _Copied) -> None:
        home, again = FileTree(str(self._home)), "try again, or pause the sweeps first"
        with tempfile.TemporaryFile(dir=self._scratch) as file:
            for name in sorted(filter(copied.needed.include, stored)):
                if self._hold.download(name, file):
                    _add(archive, name, file)
                elif name in copied.needed.named:
                    raise StorageError(f"{name} was removed before it could be copied; {again}")
            if not self._hold.has_lasted and self._has_changed(copied):
                why = "the storage or the database is full or read-only, or this process was frozen"
                raise StorageError(
                    f"sweeps went on while their files were not held: {why}; {again}"
                )
            for folder in _HOME_FOLDERS:
                for name in sorted(home.files(folder)):
                    if home.download(name, file):
                        _add(archive, name, file)
            # Without its record, a sweep of Slurm's would go on to train on the login node.
            for record in sorted(slurm_folder(self._home).glob("*/job.json")):
                if home.download(name := str(record.relative_to(self._home)), file):
                    _add(archive, name, file)

    def _has_changed(self, copied: _Copied) -> bool:
        with self._db.reading() as connection:
            return _revisions(connection) != copied.revisions


def _revisions(ledger: sa.Connection) -> list[tuple[str, int]]:
    return sorted((row.id, row.revision) for row in ledger.execute(_REVISIONS))


def _add(archive: ZipFile, name: str, file: IO[bytes]) -> None:
    entry = ZipInfo(name, time.localtime()[:6])
    entry.file_size = file.seek(0, os.SEEK_END)  # From this, zipfile sees if it needs ZIP64.
    entry.compress_type = ZIP_STORED if name.endswith(_NOT_COMPRESSED) else ZIP_DEFLATED
    file.seek(0)
    with archive.open(entry, "w") as target:
        shutil.copyfileobj(file, target, 2**20)
