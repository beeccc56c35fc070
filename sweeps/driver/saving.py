"""When a running job saves a checkpoint, and what becomes of the job if that fails."""

from collections.abc import Callable
from pathlib import Path

from depthsweep.sweeps.domain.errors import StorageError
from depthsweep.sweeps.driver.checkpoints import Checkpoints, Position
from depthsweep.sweeps.driver.failures import storage_fault
from depthsweep.sweeps.driver.messages import Job
from depthsweep.sweeps.storage.files import Storage
from depthsweep.trainers import clock
from depthsweep.trainers.interface import Failed, Training

_WORK_PER_SAVE = 10


class Saver:
    """Keeps one job's checkpoints. It saves nothing before `restore` or after `close`.

    `position` tells how far the job has come just now, and `say` writes a line to its log.
    """

    def __init__(
        self, job: Job, node: str, position: Callable[[], Position], say: Callable[[str], None]
    ) -> None:
        self._job, self._node = job, node
        self._position, self._say = position, say
        self._training: Training | None = None
        self._checkpoints: Checkpoints | None = None
        self._scratch: Path | None = None
        self._saved_at, self._save_seconds = clock.now(), 0.0
        self.fault: str | None = None
        """Why a script's last save failed. The script then goes on, as one that cannot resume."""
        self._has_told_fault = False

    @property
    def newest(self) -> str | None:
        return self._checkpoints.newest if self._checkpoints else None

    def restore(self, training: Training, storage: Storage, scratch: Path) -> Position:
        """Load the job's newest whole checkpoint, if it has one, and return its position."""
        self._training, self._scratch = training, scratch
        self._checkpoints = Checkpoints(storage, self._job.id, scratch / "checkpoint")
        position, damaged = self._checkpoints.restore(training)
        if self._job.is_fork and self.newest is None:
            raise Failed("the checkpoint that it was forked from is lost")
        for name in damaged:
            self._say(f"passing over the damaged checkpoint {name}")
        if position.epoch:
            self._say(f"going on from the checkpoint of epoch {position.epoch}")
        self._saved_at = clock.now()
        return position

    def save_if_due(self, ahead: float = 0.0) -> None:
        """Save if that would be due within `ahead` seconds."""
        # A script is held still while it is saved, so a large folder is saved less often.
        rest = _WORK_PER_SAVE * (self._save_seconds - 1) if self._job.is_script else 0.0
        if clock.now() + ahead - self._saved_at >= max(self._job.checkpoint_seconds, rest):
            self.save_or_go_on()

    def save_or_go_on(self) -> None:
        """A script may have no earlier checkpoint to go on from, so a failed save spares it."""
        try:
            self.save()
            self.fault = None
        except (StorageError, OSError) as error:
            fault = storage_fault(error, self._node, self._scratch)
            if not (fault and self._job.is_script and self._checkpoints):
                raise
            self._checkpoints.free_scratch()
            self._say(f"it goes on without a new checkpoint: {fault}")
            self.fault, self._has_told_fault = fault, False
            self._saved_at = clock.now()

    def save(self) -> None:
        if self._checkpoints and self._training and self._training.has_state:
            began = clock.now()
            self._checkpoints.save(self._training, self._position())
            self._saved_at = clock.now()
            self._save_seconds = self._saved_at - began

    def take_new_fault(self) -> str | None:
        """Return the fault of each failed save once."""
        fault, self._has_told_fault = None if self._has_told_fault else self.fault, True
        return fault

    def discard(self) -> None:
        if self._checkpoints:
            self._checkpoints.discard()

    def close(self) -> None:
        self._training = None
