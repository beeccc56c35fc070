"""Measures for how long a sweep's jobs hold their workers."""

from depthsweep.trainers import clock


class Meter:
    def __init__(self) -> None:
        self.workers = 0
        self._seconds, self._since = 0.0, clock.now()

    def count(self, workers: int) -> None:
        """This many have jobs from now on."""
        now = clock.now()
        self._seconds += self.workers * (now - self._since)
        self.workers, self._since = workers, now

    def take(self) -> float:
        """The worker-seconds since the last call."""
        self.count(self.workers)
        seconds, self._seconds = self._seconds, 0.0
        return seconds
