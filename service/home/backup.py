"""A home as a zip archive. It holds what a crash would have left, which every part survives."""

import os
import shutil
import sqlite3
import zlib
from contextlib import ExitStack, closing
from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import BadZipFile, ZipFile

from depthsweep.service.config.settings import Settings
from depthsweep.service.home.file_tree import FileTree
from depthsweep.service.home.ledger import kept_models
from depthsweep.service.home.ledger_copy import copy_ledger
from depthsweep.sweeps.domain.errors import BadInput, Conflict, Mistake, NotFound, Unavailable
from depthsweep.sweeps.ledger.database import Database
from depthsweep.sweeps.mirror import store

_Stamps = dict[str, tuple[int, int]]
_LEDGER = "ledger.db"
# A data set's copy is written before its name, so it is looked for after.
_FOLDERS = ("sweeps", "datasets/names", "datasets/copies", "results", store.ARTIFACTS)
_UNREADABLE = (OSError, EOFError, KeyError, ValueError, RuntimeError, BadZipFile, zlib.error)


def back_up(settings: Settings, file: Path) -> list[str]:
    """Safe while sweeps run. Returns the kept models that the storage has lost."""
    if not settings.database_url and not (settings.home / _LEDGER).exists():
        raise NotFound(f"no ledger in {settings.home}; give --home or DEPTHSWEEP_DATABASE_URL")
    if os.path.lexists(file) or not file.parent.is_dir():
        raise BadInput(Mistake("", f"{file} must be a new file in a folder that exists"))
    with TemporaryDirectory(prefix=".backup-", dir=file.absolute().parent) as scratch:
        folder, copied = Path(scratch, "home"), _Stamps()
        folder.mkdir()
        for _ in range(3):  # A better model may replace one that the copied ledger names.
            _copy_files(settings, folder, copied, with_checkpoints=True)
            _copy_databases(settings, folder)
            # A checkpoint from after the ledger's copy would skip epochs that the copy lacks.
            _copy_files(settings, folder, copied, with_checkpoints=False)
            # The archive keeps the ledger's version, but only the present one can be read.
            with closing(Database(f"sqlite:///{shutil.copy(folder / _LEDGER, scratch)}")) as db:
                db.migrate()
                missing = sorted(name for name in kept_models(db) if not (folder / name).exists())
            if not missing:
                break
        archive = Path(shutil.make_archive(str(folder), "zip", folder))
        archive.chmod(0o600)  # The ledger holds webhooks' addresses.
        with archive.open("rb") as written:
            os.fsync(written)
        archive.replace(file)
    return missing


def _copy_files(settings: Settings, target: Path, copied: _Stamps, with_checkpoints: bool) -> None:
    for folder in _FOLDERS:
        tree = FileTree(settings.storage_url if folder == "sweeps" else str(settings.home))
        for name, stamp in tree.files(folder).items():
            if copied.get(name) != stamp and (with_checkpoints or "/checkpoints/" not in name):
                tree.download(name, target / name)
                copied[name] = stamp


def _copy_databases(settings: Settings, folder: Path) -> None:
    """Both at one moment, or the restored mirror would leave runs out or write them twice."""
    (folder / _LEDGER).unlink(missing_ok=True)
    with ExitStack() as stack:
        if (settings.home / store.DATABASE).exists():
            homes = settings.home, settings.home, folder
            lock, source, target = (stack.enter_context(store.connect(home)) for home in homes)
            try:
                lock.execute("BEGIN IMMEDIATE")
                source.backup(target)
            except sqlite3.DatabaseError as error:
                raise Unavailable(f"cannot copy MLflow's {store.DATABASE}: {error}") from error
        copy_ledger(settings.ledger_url, f"sqlite:///{folder / _LEDGER}")


def restore(settings: Settings, file: Path) -> None:
    """Fill an empty home, database and storage. After a failure they are still empty."""
    home, storage = settings.home, FileTree(settings.storage_url)
    if any(path.name != "lost+found" for path in home.glob("*")):
        raise Conflict(f"{home} is not empty; restore into a new home with --home")
    if storage.files("sweeps"):
        raise Conflict("DEPTHSWEEP_STORAGE holds sweeps already; restore into an empty one")
    home.mkdir(parents=True, exist_ok=True)
    with ExitStack() as undo, TemporaryDirectory(prefix=".restore-", dir=home) as scratch:
        undo.callback(_empty, home)
        unpacked = _unpack(file, Path(scratch))
        undo.callback(storage.remove, "sweeps")
        if (unpacked / "sweeps").exists():
            storage.upload(unpacked / "sweeps")
        for name in ("datasets", "results", store.ARTIFACTS, store.DATABASE):
            if (unpacked / name).exists():
                (unpacked / name).rename(home / name)
        store.relocate(home)
        copy_ledger(f"sqlite:///{unpacked / _LEDGER}", settings.ledger_url)  # Last: it has no undo.
        undo.pop_all()


def _unpack(file: Path, folder: Path) -> Path:
    try:
        with ZipFile(file) as archive:
            archive.getinfo(_LEDGER)  # Refuses an archive of something else.
            archive.extractall(folder)
    except _UNREADABLE as error:
        raise BadInput(Mistake("", f"cannot unpack {file} as a backup: {error}")) from error
    return folder


def _empty(home: Path) -> None:
    for path in home.iterdir():
        if path.name != "lost+found":
            (shutil.rmtree if path.is_dir() else Path.unlink)(path)
