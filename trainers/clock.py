"""The clock for every timeout and budget. It does not count time in which the process was frozen.

After SIGSTOP, a paused virtual machine or a spell of swapping, `time.monotonic` has run on. After
a laptop's sleep, `time.time` has. Whatever the process was waiting for was probably frozen too, so
a timeout on either clock would blame something healthy.

A thread reads this clock several times a second. A long gap between two readings was a freeze.
"""

import os
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import TypeVar

Answer = TypeVar("Answer")
PATIENCE_VARIABLE = "_DEPTHSWEEP_PATIENCE"
"""For tests: a factor on every `patience`, in this process and those that it starts."""
_TICK_SECONDS = 0.25
_LONGEST_GAP_SECONDS = 1.0
_REMEMBERED_FREEZES = 1000
_RETRY_SECONDS = 0.1


def _read_system_clocks() -> tuple[float, float, float]:
    return time.monotonic(), time.time(), time.process_time()


class AwakeClock:
    """Counts properly only while it is read often. `now` sees to that for the process's own."""

    def __init__(
        self, read: Callable[[], tuple[float, float, float]] = _read_system_clocks
    ) -> None:
        self._read, self._lock = read, threading.RLock()
        self._readings = read()
        self._seconds = self._readings[0]
        self._freezes: deque[tuple[float, float]] = deque(maxlen=_REMEMBERED_FREEZES)
        """When each began and ended, by the wall clock."""

    def now(self) -> float:
        with self._lock:
            last_monotonic, last_wall, last_cpu = self._readings
            monotonic, wall, cpu = self._readings = self._read()
            # A long call that holds the GIL also leaves a gap, but it uses the CPU meanwhile.
            awake = min(monotonic - last_monotonic, _LONGEST_GAP_SECONDS + cpu - last_cpu)
            if wall - last_wall - awake > _TICK_SECONDS:
                self._freezes.append((last_wall + awake, wall))
            elif wall < last_wall:  # The wall clock was set back. No freeze lies in the future.
                past = ((start, min(end, wall)) for start, end in self._freezes if start < wall)
                self._freezes = deque(past, maxlen=_REMEMBERED_FREEZES)
            self._seconds += awake
            return self._seconds

    def seconds_since(self, timestamp: float) -> float:
        with self._lock:
            self.now()
            _, wall, _ = self._readings
            frozen = sum(max(0.0, end - max(start, timestamp)) for start, end in self._freezes)
            return wall - timestamp - frozen


_clocks: dict[int, AwakeClock] = {}
"""By process id, because a forked process does not inherit the thread that reads its parent's."""


def _own_clock() -> AwakeClock:
    pid = os.getpid()
    if pid not in _clocks and _clocks.setdefault(pid, new := AwakeClock()) is new:
        threading.Thread(target=_keep_reading, args=(new,), name="clock", daemon=True).start()
    return _clocks[pid]


def _keep_reading(clock: AwakeClock) -> None:
    never = threading.Event()
    while not never.wait(_TICK_SECONDS):
        clock.now()


def now() -> float:
    """Seconds, like `time.monotonic`. Only differences within one process have a meaning."""
    return _own_clock().now()


def seconds_since(timestamp: float) -> float:
    """The age of a `time.time` that any process took, without the freezes that this one has seen.

    A jump of the wall clock counts as a freeze.
    """
    return _own_clock().seconds_since(timestamp)


def patience(seconds: float) -> float:
    """Marks how long a watchdog waits, so that tests of real processes can shorten it."""
    return seconds * float(os.environ.get(PATIENCE_VARIABLE, "1"))


def call_with_timeout(
    call: Callable[[float], Answer],
    seconds: float,
    late: type[Exception] | tuple[type[Exception], ...],
) -> Answer:
    """Put a library's own timeout on this clock.

    `call` takes the seconds that are left. If it raises `late` before they are up, it is repeated.
    """
    deadline = now() + seconds
    while True:
        try:
            return call(max(deadline - now(), _RETRY_SECONDS))
        except late:
            if now() >= deadline:
                raise
        time.sleep(_RETRY_SECONDS)


class LoopClock:
    """Also leaves out the time for which the loop that reads it was held up, and so saw nothing."""

    def __init__(self, longest_gap: float = 5.0) -> None:
        self._longest_gap = longest_gap
        self._seconds, self._read_at = 0.0, now()

    def __call__(self) -> float:
        last, self._read_at = self._read_at, now()
        self._seconds += min(self._read_at - last, self._longest_gap)
        return self._seconds
