"""Several trials in one process, each stepped on a thread of its own.

Processes that share a GPU only take turns on it. The streams of one process overlap.
"""

from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Generic, TypeVar

LANES_PER_GPU = 16
"""How many replicates train on a GPU at once."""

Key = TypeVar("Key")
Outcome = TypeVar("Outcome")


class Pack(Generic[Key, Outcome]):
    """A member takes no further step until the outcome of its last has been handed out."""

    def __init__(self) -> None:
        # Threads are kept, since each has cuDNN handles and plans of its own.
        self._threads = ThreadPoolExecutor(LANES_PER_GPU, "lane")
        self._steps: dict[Key, Callable[[], Outcome]] = {}
        self._under_way: dict[Key, Future[Outcome]] = {}

    def __len__(self) -> int:
        return len(self._steps)

    def add(self, key: Key, step: Callable[[], Outcome]) -> None:
        self._steps[key] = step

    def remove(self, key: Key) -> None:
        """Only between its steps."""
        self._steps.pop(key, None)

    def advance(self, seconds: float | None = None) -> dict[Key, Outcome]:
        """Have every member take a step, and wait this long at most for the first to end."""
        for key, step in self._steps.items():
            if key not in self._under_way:
                self._under_way[key] = self._threads.submit(step)
        wait(self._under_way.values(), seconds, FIRST_COMPLETED)
        ended = [key for key, future in self._under_way.items() if future.done()]
        return {key: self._under_way.pop(key).result() for key in ended}

    def close(self) -> None:
        self._threads.shutdown()
