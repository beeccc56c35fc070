"""Time that a test moves."""

from depthsweep.trainers import clock


class Machine:
    """Stands in for the system's clocks under `depthsweep.trainers.clock`."""

    def __init__(self, monkeypatch):
        self.steady, self.wall, self.cpu = 0.0, 1_800_000_000.0, 0.0
        self.clock = clock.AwakeClock(lambda: (self.steady, self.wall, self.cpu))
        monkeypatch.setattr(clock, "_own_clock", lambda: self.clock)

    def time(self):
        return self.wall

    def run(self, seconds):
        """Time passes while the process is awake."""
        self.clock.now()
        while seconds > 0:
            self.freeze(min(seconds, 1))
            self.clock.now()
            seconds -= 1

    def freeze(self, seconds):
        """As under SIGSTOP: both clocks run on."""
        self.steady += seconds
        self.wall += seconds

    def sleep(self, seconds):
        """As on a laptop: only the wall clock runs on."""
        self.wall += seconds
