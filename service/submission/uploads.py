"""Projects that users have sent. A sweep takes a copy, so these only spare sending one again."""

import os
import shutil
import tempfile
import time
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from depthsweep.service.config.settings import Settings
from depthsweep.service.submission import archive
from depthsweep.sweeps.domain.errors import BadInput, Forbidden, Mistake, NotFound
from depthsweep.sweeps.domain.records import Sweep
from depthsweep.sweeps.driver.messages import CODE_ARCHIVE
from depthsweep.sweeps.spec.model import spec_of
from depthsweep.sweeps.storage.files import Storage, replacing
from depthsweep.trainers.script.workplace import CODE, MANIFEST, REVISIONS, Workplace

KEPT_SECONDS = 14 * 86_400
"""After its last use."""


def check_allowed(settings: Settings) -> None:
    if not (settings.allow_code and settings.token):
        raise Forbidden("this service takes no code, as DEPTHSWEEP_ALLOW_CODE is not set on it")


def _path(settings: Settings, hash: str) -> Path:
    check_allowed(settings)
    return settings.home / "uploads" / f"{hash}.zip"


def scratch_file(settings: Settings) -> IO[bytes]:
    """A file with no name, which not even a kill leaves behind. /tmp may be held in memory."""
    return tempfile.TemporaryFile(dir=settings.home)


def store(settings: Settings, hash: str, file: IO[bytes]) -> None:
    with archive.opened(file) as upload:
        if (actual := upload.hash()) != hash:
            raise BadInput(
                Mistake("hash", f"is not that of the archive's files, which is {actual}")
            )
    _keep(settings, hash, file)


def _keep(settings: Settings, hash: str, file: IO[bytes]) -> None:
    file.seek(0)
    with replacing(_path(settings, hash)) as kept:
        shutil.copyfileobj(file, kept)


def find(settings: Settings, hash: str) -> Path:
    """This counts as a use."""
    path = _path(settings, hash)
    try:
        os.utime(path)
    except FileNotFoundError:
        raise NotFound(f"no project with the hash {hash} has been uploaded") from None
    return path


def restore(settings: Settings, sweep: Sweep) -> str:
    """Put a sweep's project back if it has gone unused for too long. Returns its hash.

    That differs from the sweep's if the upload held commits that the sweep did not use.
    """
    with suppress(NotFound):
        if sweep.code:
            return find(settings, sweep.code.hash).stem
    with archive_of(settings, sweep) as file:
        with archive.opened(file) as upload:
            hash = upload.hash()
        _keep(settings, hash, file)
    return hash


@contextmanager
def opened(settings: Settings, hash: str) -> Iterator[archive.Upload]:
    with find(settings, hash).open("rb") as file, archive.opened(file) as upload:
        yield upload


def remove_unused(settings: Settings) -> None:
    for path in (settings.home / "uploads").glob("*"):
        with suppress(FileNotFoundError):
            if time.time() - path.stat().st_mtime > KEPT_SECONDS:
                path.unlink()


def archive_of(settings: Settings, sweep: Sweep) -> IO[bytes]:
    """The project as it was uploaded, from the sweep's own copy. The caller closes the file."""
    stored = sweep.code and Storage(settings.storage_url, sweep.id).open_archive(CODE_ARCHIVE)
    if not stored:
        raise NotFound(f"sweep {sweep.id} has no uploaded code")
    file = scratch_file(settings)
    with stored, zipfile.ZipFile(stored) as copy, archive.writing(file) as project:
        _copy_code(copy, "", project, "")
        for commit in spec_of(sweep).commits:
            target = f"{archive.REVISIONS_FOLDER}/{commit}/"
            _copy_code(copy, f"{REVISIONS}/{commit}/", project, target)
    file.seek(0)
    return file


def _copy_code(stored: zipfile.ZipFile, place: str, project: zipfile.ZipFile, target: str) -> None:
    executables = set(Workplace.from_json(stored.read(place + MANIFEST)).executables)
    code = f"{place}{CODE}/"
    names = (name.removeprefix(code) for name in stored.namelist() if name.startswith(code))
    for name in sorted(filter(None, names)):
        archive.add_file(project, target + name, stored.open(code + name), name in executables)
