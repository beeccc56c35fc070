"""A sweep runs only while it has a worker. Until then it is queued, and its clock stands still."""

from depthsweep.sweeps.domain.hardware import Resources
from depthsweep.sweeps.ledger.driver_writer import DriverWriter
from depthsweep.trainers import clock

STARTING = "starting workers"
_REPLACEMENT_SECONDS = 5.0
"""A sweep that has lost its last worker still shows as running for this long."""
_START_SECONDS = 20.0
"""Workers that take longer than this to start have probably found no room."""


class RunningTime:
    """Counts the time that `time_budget` limits, and keeps the sweep's state true to it."""

    def __init__(self, writer: DriverWriter, resources: Resources, seconds: float) -> None:
        """The sweep has run for `seconds` before, and is now `STARTING`."""
        self._writer, self._resources = writer, resources
        self._seconds, self._since = seconds, clock.now()
        self._has_worker = False
        self._waiting_for: str | None = STARTING

    @property
    def seconds(self) -> float:
        return self._seconds + (clock.now() - self._since if self._has_worker else 0.0)

    def observe(self, *, has_worker: bool) -> None:
        if has_worker != self._has_worker:
            self._seconds, self._since, self._has_worker = self.seconds, clock.now(), has_worker
        if (waiting_for := self._why_waiting()) != self._waiting_for:
            self._writer.show_waiting(waiting_for)
            self._waiting_for = waiting_for

    def _why_waiting(self) -> str | None:
        if self._has_worker:
            return None
        if (waited := clock.now() - self._since) > _START_SECONDS:
            return (
                f"waiting for a worker with {self._resources}; "
                "other programs on the cluster may be using its nodes"
            )
        return STARTING if waited > _REPLACEMENT_SECONDS else self._waiting_for
