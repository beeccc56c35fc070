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


class Checkpoints:
    def __init__(self, storage: Storage, job: JobId, scratch: Path) -> None:
        self._storage = storage
        self._folder = folder_of(job)
        self._scratch = scratch
        self.newest: str | None = None

    def save(self, training: Training, position: Position) -> None:
        name = f"{self._folder}/{position.epoch:08}.zip"
        shutil.rmtree(self._scratch, ignore_errors=True)
        (self._scratch / "state").mkdir(parents=True)
        training.save(self._scratch / "state")
        manifest = {"format": FORMAT} | asdict(position)
        (self._scratch / "manifest.json").write_text(json.dumps(manifest))
        self._storage.write_folder(name, self._scratch)
        if name == self.newest:  # A long epoch may be saved several times.
            return
        for other in self._storage.names(self._folder):
            if other not in (name, self.newest):
                self._storage.remove(other)
        self.newest = name

    def discard(self) -> None:
        self._storage.remove(self._folder)
        self.newest = None

    def restore(self, training: Training) -> tuple[Position, list[str]]:
        """Load the newest whole checkpoint, if any. Also returns the damaged ones passed over."""
        damaged = []
        for name in reversed(self._storage.names(self._folder)):
            if not name.endswith(".zip"):
                continue
            if not self._storage.read_folder(name, self._scratch):
                damaged.append(name)
                continue
            manifest = json.loads((self._scratch / "manifest.json").read_text())
            if manifest.pop("format") > FORMAT:
                raise StorageError(f"{name} was written by a newer depthsweep; upgrade this one")
            training.restore(self._scratch / "state")
            self.newest = name
            return Position(**manifest), damaged
        return Position(), damaged
