"""The files that a script's run wrote: a zip, and a list that stays when the zip is dropped."""

import json
from dataclasses import asdict, dataclass, field
from itertools import islice
from pathlib import Path
from typing import IO

from depthsweep.sweeps.domain.errors import StorageError
from depthsweep.sweeps.domain.jobs import JobId
from depthsweep.sweeps.storage.files import Storage

FORMAT = 1
_ARCHIVES, _LISTS = "outputs", "output-lists"
_MOST_NAMED = 100


@dataclass(frozen=True, kw_only=True)
class Outputs:
    files: dict[str, int]
    """Each one's size in bytes, by its path from the script's working folder."""
    left_out: dict[str, str] = field(default_factory=dict)
    """The first of the files that were not stored, each with the reason."""
    left_out_count: int = 0
    is_kept: bool = True
    """False once the files have been dropped, since the trial is not among the best."""


def store(
    storage: Storage, job: JobId, folder: Path, left_out: dict[str, str], *, keep: bool = True
) -> bool:
    """Returns whether the run wrote anything. Without `keep`, only the list is stored."""
    paths = sorted(filter(Path.is_file, folder.rglob("*")))
    files = {str(path.relative_to(folder)): path.stat().st_size for path in paths}
    if not files and not left_out:
        storage.remove(_archive(job))  # An earlier attempt may have left these.
        storage.remove(_list(job))
        return False
    if keep:
        storage.write_folder(_archive(job), folder)
    else:
        storage.remove(_archive(job))
    named = dict(islice(left_out.items(), _MOST_NAMED))
    stored = asdict(Outputs(files=files, left_out=named, left_out_count=len(left_out)))
    del stored["is_kept"]
    storage.write(_list(job), json.dumps({"format": FORMAT} | stored).encode(), durable=False)
    return True


def read(storage: Storage, job: JobId) -> Outputs | None:
    """None if the run wrote nothing, or has not completed or failed."""
    if not (text := storage.read(_list(job))):
        return None
    stored = json.loads(text)
    if stored.pop("format") > FORMAT:
        raise StorageError(f"{_list(job)} was written by a newer depthsweep; upgrade this one")
    return Outputs(**stored, is_kept=job in kept(storage))


def open_archive(storage: Storage, job: JobId) -> IO[bytes] | None:
    """For the caller to close. None if it is missing or damaged."""
    return storage.open_archive(_archive(job))


def kept(storage: Storage) -> list[JobId]:
    names = (Path(name) for name in storage.names(_ARCHIVES))
    return [JobId.of_stem(name.stem) for name in names if name.suffix == ".zip"]


def drop(storage: Storage, job: JobId) -> None:
    storage.remove(_archive(job))


def _archive(job: JobId) -> str:
    return f"{_ARCHIVES}/{job.stem}.zip"


def _list(job: JobId) -> str:
    return f"{_LISTS}/{job.stem}.json"
