"""Makes a home from a backup. A restore that was killed is finished by running it again."""

import hashlib
import json
import shutil
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from zipfile import BadZipFile, ZipFile

import sqlalchemy as sa

from depthsweep.service.config.settings import Settings
from depthsweep.service.home.backups.ledger_copy import LEDGER, copy_errors, copy_ledger
from depthsweep.service.home.file_tree import FileTree
from depthsweep.service.home.ledger import UNFINISHED_RESTORE, slurm_folder
from depthsweep.sweeps.domain.errors import BadInput, Conflict, Mistake
from depthsweep.sweeps.ledger import sweep_secrets
from depthsweep.sweeps.ledger.database import Database
from depthsweep.sweeps.mirror import store
from depthsweep.sweeps.storage.files import replacing

FORMAT = 1
_NOTE, _UNPACKED = "progress.json", "unpacked"
_UNREADABLE = (OSError, EOFError, KeyError, ValueError, RuntimeError, BadZipFile, zlib.error)


@dataclass(frozen=True, kw_only=True)
class _Progress:
    """What a restore notes in the home before it writes anywhere else."""

    format: int = FORMAT
    request: str
    """A hash of the archive's contents, the database and the storage."""
    sweeps: list[str]
    copies_ledger: bool = False


def restore(settings: Settings, file: Path) -> dict[str, list[str]]:
    """Fill an empty home, database and storage. After a failure they are still empty.

    Returns the secrets that each unfinished sweep lacks. Those sweeps are paused.
    """
    home, wanted = settings.home, _plan(settings, file)
    work = home / UNFINISHED_RESTORE
    if work.exists() and (earlier := _earlier_attempt(work, wanted)):
        if earlier.copies_ledger and _has_tables(settings):  # That step is all or nothing.
            return _finish(settings)
        _undo(settings, earlier)
    _check_empty(settings)
    with ExitStack() as undo:
        undo.callback(_undo, settings, wanted)
        _note(work, wanted)
        with _reading(file) as archive:
            archive.extractall(unpacked := work / _UNPACKED)
        if (unpacked / "sweeps").exists():
            FileTree(settings.storage_url).upload(unpacked / "sweeps")
        for folder in slurm_folder(unpacked).glob("*"):
            folder.chmod(0o700)  # Its next job keeps a ledger there, which may hold secrets.
        for name in ("datasets", "results", "ab", "slurm", store.ARTIFACTS, store.DATABASE):
            if (unpacked / name).exists():
                (unpacked / name).rename(home / name)
        store.relocate(home)
        _note(work, replace(wanted, copies_ledger=True))
        _copy_ledger(unpacked / LEDGER, settings)  # This is last, since it has no undo.
        undo.pop_all()
    return _finish(settings)


@contextmanager
def _reading(file: Path) -> Iterator[ZipFile]:
    try:
        with ZipFile(file) as archive:
            archive.getinfo(LEDGER)  # This refuses an archive of something else.
            yield archive
    except _UNREADABLE as error:
        raise BadInput(Mistake("", f"cannot unpack {file} as a backup: {error}")) from error


def _plan(settings: Settings, file: Path) -> _Progress:
    with _reading(file) as archive:
        contents = [(entry.filename, entry.CRC) for entry in archive.infolist()]
    # A home can be moved before the second attempt, so only what lies outside it is compared.
    outside = [url and url.get_secret_value() for url in (settings.database_url, settings.storage)]
    request = hashlib.sha256(json.dumps([contents, outside]).encode()).hexdigest()
    ids = {name.split("/")[1] for name, _ in contents if name.startswith("sweeps/")}
    return _Progress(request=request, sweeps=sorted(ids - {"", ".", ".."}))


def _note(work: Path, progress: _Progress) -> None:
    work.mkdir(mode=0o700, parents=True, exist_ok=True)
    with replacing(work / _NOTE) as file:
        file.write(json.dumps(asdict(progress)).encode())


def _earlier_attempt(work: Path, wanted: _Progress) -> _Progress | None:
    if not (work / _NOTE).exists():  # It was killed before it began, or after it had ended.
        shutil.rmtree(work)
        return None
    stored = json.loads((work / _NOTE).read_bytes())
    if (stored["format"], stored["request"]) != (FORMAT, wanted.request):
        raise Conflict(
            f"{work.parent} holds a restore that was cut short; run that one again, with the same "
            "archive, database and storage, or restore into a new home with --home"
        )
    return _Progress(**stored)


def _has_tables(settings: Settings) -> bool:
    if not settings.database_url and not (settings.home / LEDGER).exists():
        return False
    with copy_errors(), closing(Database(settings.ledger_url)) as db, db.reading() as connection:
        return bool(sa.inspect(connection).get_table_names())


def _check_empty(settings: Settings) -> None:
    if _contents(settings.home):
        raise Conflict(f"{settings.home} is not empty; restore into a new home with --home")
    if FileTree(settings.storage_url).files("sweeps"):
        raise Conflict("DEPTHSWEEP_STORAGE holds sweeps already; restore into an empty one")
    if _has_tables(settings):
        raise Conflict("the database has tables already; restore into an empty one")


def _copy_ledger(unpacked: Path, settings: Settings) -> None:
    with (
        copy_errors(),
        closing(Database(f"sqlite:///{unpacked}")) as source,
        closing(Database(settings.ledger_url)) as db,
    ):
        if db.is_sqlite:
            with db.reading() as connection:
                connection.exec_driver_sql("PRAGMA journal_mode=WAL")
        with db.writing() as target:
            copy_ledger(source, target, with_secrets=True)


def _finish(settings: Settings) -> dict[str, list[str]]:
    with closing(Database(settings.ledger_url)) as db:
        db.migrate(settings.storage_url)
        lacking = sweep_secrets.pause_those_that_lack_any(db)
    shutil.rmtree(settings.home / UNFINISHED_RESTORE / _UNPACKED, ignore_errors=True)
    shutil.rmtree(settings.home / UNFINISHED_RESTORE)
    return lacking


def _undo(settings: Settings, progress: _Progress) -> None:
    """The note goes last, so that this too can be cut short and run again."""
    for sweep_id in progress.sweeps:
        FileTree(settings.storage_url).remove(f"sweeps/{sweep_id}")
    for path in sorted(_contents(settings.home), key=lambda path: path.name == UNFINISHED_RESTORE):
        (shutil.rmtree if path.is_dir() else Path.unlink)(path)


def _contents(home: Path) -> list[Path]:
    return [path for path in home.glob("*") if path.name != "lost+found"]
