"""The values that a job logs within its epochs. They decide nothing, so the ledger lacks them."""

import json
import math
import time
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from depthsweep.sweeps.domain.errors import StorageError
from depthsweep.sweeps.storage.files import Storage

FORMAT = 1
MAX_BATCHES = 250
_BATCH_VALUES = 20_000
_FLUSH_SECONDS = 5.0


class Series(NamedTuple):
    name: str
    steps: list[int]
    values: list[float]
    total: int
    """How many points there are before thinning."""


class StepLog:
    """Writes its newest batch again every few seconds, until that is full."""

    def __init__(self, storage: Storage, job: str) -> None:
        self._storage, self._folder = storage, f"steps/{job}"
        self._batch: int | None = None
        self._points: dict[str, list[tuple[int, float]]] = defaultdict(list)
        self._size = self._written = 0
        self._flushed_at = time.monotonic()

    def add(self, step: int, values: Mapping[str, float]) -> None:
        for name, value in values.items():
            if math.isfinite(value):
                self._points[name].append((int(step), float(value)))
                self._size += 1
        if self._size >= _BATCH_VALUES or time.monotonic() - self._flushed_at > _FLUSH_SECONDS:
            self.flush()

    def flush(self) -> None:
        # A full disk is reported by the next checkpoint; steps must not end the job.
        with suppress(StorageError):
            if self._size > self._written:
                if self._batch is None:
                    self._batch = len(self._storage.names(self._folder))
                if self._batch < MAX_BATCHES:
                    content = json.dumps({"format": FORMAT, "points": self._points}).encode()
                    name = f"{self._folder}/{self._batch:06}.json"
                    self._storage.write(name, content, durable=False)
        self._written, self._flushed_at = self._size, time.monotonic()
        if self._size >= _BATCH_VALUES:
            self._batch, self._size, self._written = None, 0, 0
            self._points.clear()


def read_steps(storage: Storage, job: str, limit: int) -> list[Series]:
    """At most `limit` points of each metric, evenly spaced, with the first and the last.

    Of a step that was logged again after a restart, the later value stands.
    """
    points: dict[str, dict[int, float]] = defaultdict(dict)
    for file in storage.names(f"steps/{job}"):
        with suppress(ValueError):  # A power cut may have emptied the newest.
            batch = json.loads(storage.read(file) or b"")
            if batch["format"] > FORMAT:
                raise StorageError(f"{file} was written by a newer depthsweep; upgrade this one")
            for name, pairs in batch["points"].items():
                points[name].update(pairs)
    found = []
    for name, of_name in sorted(points.items()):
        steps = sorted(of_name)
        if (last := len(steps) - 1) >= limit:
            steps = [steps[k * last // (limit - 1)] for k in range(limit)]
        found.append(Series(name, steps, [of_name[step] for step in steps], len(of_name)))
    return found
