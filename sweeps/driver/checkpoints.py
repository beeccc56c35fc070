"""A job's resume checkpoints: the newest, and the one before in case that is damaged."""

import json
import shutil
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from depthsweep.sweeps.domain.errors import StorageError
from depthsweep.sweeps.domain.jobs import JobId
from depthsweep.sweeps.storage.files import Storage
from depthsweep.trainers.interface import Metrics, Training

FORMAT = 2
FOLDER = "checkpoints"
_MANIFEST = "manifest.json"
_INHERITED = ".inherited.zip"
"""This sorts before a checkpoint that the fork itself saves at the same epoch."""


@dataclass(frozen=True, kw_only=True)
class Position:
    """How far a job has come."""

    epoch: int = 0
    seconds: float = 0.0
    """Of this attempt, against its timeout."""
    attempt: int = 0
    """Since format 2."""
    metrics: Metrics = field(default_factory=dict)
    """Of that epoch, in case the driver died before it could record them."""
    earlier: list[Metrics] = field(default_factory=list)
    """Of the epochs that are recorded with it."""
    best: list[dict[str, Any]] = field(default_factory=list)
    """Each replicate's `BestEpoch` or `RecentReports`, as `metric.summary` asks."""


def folder_of(job: JobId) -> str:
    return f"{FOLDER}/{job.trial}/{job.first_replicate}"


def hand_down(storage: Storage, parent: JobId, fork: JobId) -> str | None:
    """Give a fork a copy of its parent's newest checkpoint, named so that it can tell.

    Returns the copy's name, or None if the parent has no checkpoint.
    """
    storage.remove(folder_of(fork))
    saved = [name for name in storage.names(folder_of(parent)) if name.endswith(".zip")]
    if not saved:
        return None
    epoch = saved[-1].rpartition("/")[2].partition(".")[0]
    storage.copy(saved[-1], copy := f"{folder_of(fork)}/{epoch}{_INHERITED}")
    return copy


class Checkpoints:
    def __init__(self, storage: Storage, job: JobId, scratch: Path) -> None:
        self._storage = storage
        self._folder = folder_of(job)
        self._scratch = scratch
        self.newest: str | None = None

    def save(self, training: Training, position: Position) -> None:
        name = f"{self._folder}/{position.epoch:08}.zip"
        shutil.rmtree(self._scratch, ignore_errors=True)
        # A node that ends takes the job's folder away, perhaps in the middle of this. The manifest
        # is written first, so that it is missing if anything else is.
        self._scratch.mkdir()
        (self._scratch / "state").mkdir()
        manifest = self._scratch / _MANIFEST
        manifest.write_text(json.dumps({"format": FORMAT} | asdict(position)))
        training.save(self._scratch / "state")
        if not manifest.exists():
            raise StorageError("the job's temporary folder was removed while it was being saved")
        self._storage.write_folder(name, self._scratch)
        if name == self.newest:  # A long epoch may be saved several times.
            return
        for other in self._storage.names(self._folder):
            if other not in (name, self.newest):
                self._storage.remove(other)
        self.newest = name

    def free_scratch(self) -> None:
        """Removes the working copy, which a save that filled the disk has left."""
        shutil.rmtree(self._scratch, ignore_errors=True)

    def discard(self) -> None:
        self._storage.remove(self._folder)
        self.newest = None

    def restore(self, training: Training) -> tuple[Position, list[str]]:
        """Load the newest whole checkpoint, if any. Also returns the damaged ones passed over."""
        damaged = []
        for name in reversed(self._storage.names(self._folder)):
            if not name.endswith(".zip"):
                continue
            is_read = self._storage.read_folder(name, self._scratch)
            if not (is_read and (self._scratch / _MANIFEST).exists()):
                damaged.append(name)
                continue
            manifest = json.loads((self._scratch / _MANIFEST).read_text())
            if manifest.pop("format") > FORMAT:
                raise StorageError(f"{name} was written by a newer depthsweep; upgrade this one")
            training.restore(self._scratch / "state")
            self.newest = name
            if name.endswith(_INHERITED):  # A fork's result must be of its own epochs.
                training.forget_results()
                manifest["best"] = []
            return Position(**manifest), damaged
        return Position(), damaged
