"""Times a job from outside its worker, which may be frozen or stuck where no timer can fire."""

import math

from depthsweep.sweeps.domain.jobs import Report
from depthsweep.trainers.clock import LoopClock, patience

TIMEOUT_GRACE_SECONDS = patience(10.0)
"""For a job to notice its own timeout, and save."""
STOP_SECONDS, STOP_EPOCHS = patience(25.0), 3
"""A job that is told to stop has the longer of these to do so."""
STALL_SECONDS, STALL_EPOCHS = patience(30.0), 10
"""A job that is silent for longer than both is shown as stalled."""


class Watch:
    def __init__(
        self, clock: LoopClock, timeout: float | None, epochs: int, seconds: float
    ) -> None:
        """`epochs` that took `seconds` are what is known of the job beforehand."""
        self._clock = clock
        self._epochs, self._seconds = epochs, seconds
        self._heard_at = clock()
        self._seconds_left = timeout
        self._asked_at: float | None = None

    def hear(self, report: Report) -> None:
        self._heard_at, self._seconds_left = self._clock(), report.seconds_left
        if report.epoch is not None and report.seconds:
            self._epochs += 1 + len(report.earlier)
            self._seconds += report.seconds

    def ask_to_stop(self, asked: bool) -> None:
        if not asked:
            self._asked_at = None
        elif self._asked_at is None:
            self._asked_at = self._clock()

    @property
    def epoch_seconds(self) -> float | None:
        return self._seconds / self._epochs if self._epochs else None

    @property
    def silent_seconds(self) -> float:
        return self._clock() - self._heard_at

    @property
    def asked_seconds(self) -> float:
        return 0.0 if self._asked_at is None else self._clock() - self._asked_at

    def timed_out(self) -> bool:
        left = math.inf if self._seconds_left is None else self._seconds_left
        return self.silent_seconds > left + TIMEOUT_GRACE_SECONDS

    def ignores_stop(self, only_between_epochs: bool) -> bool:
        usual = (self.epoch_seconds or 0.0) if only_between_epochs else 0.0
        return self.asked_seconds > max(STOP_SECONDS, STOP_EPOCHS * usual)

    def why_stalled(self, others_epoch_seconds: float | None) -> str | None:
        """Before its first epoch, a job is measured by the slowest of the others."""
        usual = self.epoch_seconds or others_epoch_seconds
        if usual is None or self.silent_seconds <= (
            limit := max(STALL_SECONDS, STALL_EPOCHS * usual)
        ):
            return None
        return f"stalled: silent for over {limit:.0f} s, where an epoch takes {usual:.3g} s"
