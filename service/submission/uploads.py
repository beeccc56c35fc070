"""Projects that users have sent. A sweep takes a copy, so these only spare sending one again."""

import os
import time
import zipfile
from contextlib import suppress
from io import BytesIO
from pathlib import Path

from depthsweep.service.config.settings import Settings
from depthsweep.service.submission import archive
from depthsweep.service.submission.archive import File, Files
from depthsweep.sweeps.domain.errors import BadInput, Forbidden, Mistake, NotFound
from depthsweep.sweeps.domain.records import Sweep
from depthsweep.sweeps.driver.messages import CODE_ARCHIVE
from depthsweep.sweeps.storage.files import Storage, replacing
from depthsweep.trainers.script.workplace import CODE, MANIFEST, Workplace

KEPT_SECONDS = 14 * 86_400
"""After its last use."""


def check_allowed(settings: Settings) -> None:
    if not (settings.allow_code and settings.token):
        raise Forbidden("this service takes no code, as DEPTHSWEEP_ALLOW_CODE is not set on it")


def _path(settings: Settings, hash: str) -> Path:
    check_allowed(settings)
    return settings.home / "uploads" / f"{hash}.zip"


def store(settings: Settings, hash: str, content: bytes) -> None:
    if (actual := archive.hash_of(archive.unpack(content))) != hash:
        raise BadInput(Mistake("hash", f"is not that of the archive's files, which is {actual}"))
    with replacing(_path(settings, hash)) as file:
        file.write(content)


def find(settings: Settings, hash: str) -> Path:
    """This counts as a use."""
    path = _path(settings, hash)
    try:
        os.utime(path)
    except FileNotFoundError:
        raise NotFound(f"no project with the hash {hash} has been uploaded") from None
    return path


def load(settings: Settings, hash: str) -> Files:
    return archive.unpack(find(settings, hash).read_bytes())


def remove_unused(settings: Settings) -> None:
    for path in (settings.home / "uploads").glob("*"):
        with suppress(FileNotFoundError):
            if time.time() - path.stat().st_mtime > KEPT_SECONDS:
                path.unlink()


def code_of(settings: Settings, sweep: Sweep) -> Files:
    """From the sweep's own copy."""
    stored = sweep.code and Storage(settings.storage_url, sweep.id).read(CODE_ARCHIVE)
    if not stored:
        raise NotFound(f"sweep {sweep.id} has no uploaded code")
    with zipfile.ZipFile(BytesIO(stored)) as copy:
        executables = set(Workplace.from_json(copy.read(MANIFEST)).executables)
        names = [name.removeprefix(f"{CODE}/") for name in copy.namelist() if name != MANIFEST]
        return {n: File(copy.read(f"{CODE}/{n}"), n in executables) for n in names if n}
