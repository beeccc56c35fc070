"""Writes the values that a job logs within its epochs. They decide nothing, so no ledger has them.

A job's folder holds numbered batches, each a JSON object from one start of the job:

    format        2
    started_at    when that start began, in Unix time
    first_epoch   how many epochs the job had ended by then
    points        for each metric, four lists: steps, values, seconds since that start, epochs ended
    epoch_steps   two lists: the epochs whose results came with a step, and those steps

Format 1 has only `points`, as pairs of a step and a value. `step_history` reads both.
"""

import json
import math
import re
import threading
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress

from depthsweep.sweeps.domain.errors import StorageError
from depthsweep.sweeps.storage.files import Storage
from depthsweep.trainers import clock

FORMAT = 2
FOLDER = "steps"
MAX_BATCHES = 1000
_BATCH_VALUES = 5000
_FLUSH_SECONDS = 2.0


def batch_number(file: str) -> int | None:
    """None for a file that is no batch, such as the draft of one."""
    found = re.search(r"/(\d+)\.json$", file)
    return int(found[1]) if found else None


def _columns(rows: Sequence[tuple[float, ...]]) -> list[tuple[float, ...]]:
    """A few long lists are read several times as quickly as many short ones."""
    return list(zip(*rows, strict=True))


class StepLog:
    """Writes its newest batch again, on a timer, within seconds of each value until that is full.

    With no storage, it keeps nothing.
    """

    def __init__(self, storage: Storage | None, job: str) -> None:
        self._storage, self._folder = storage, f"{FOLDER}/{job}"
        self._started_at, self._clock_at_start = time.time(), clock.now()
        self._first_epoch = self._epoch = 0
        self._batch: int | None = None
        self._points: dict[str, list[tuple[int, float, float, int]]] = defaultdict(list)
        self._epoch_steps: list[tuple[int, int]] = []
        self._size = 0
        self._lock = threading.RLock()
        self._timer: threading.Timer | None = None

    def begin(self, epoch: int, *, resumes: bool) -> None:
        """The job has ended so many epochs. Unless it `resumes`, earlier steps are not its own."""
        with self._lock, suppress(StorageError):
            self.restart_clock()
            self._first_epoch = self._epoch = epoch
            if self._storage and not resumes:
                self._storage.remove(self._folder)
            # Even an empty batch tells readers that the time since the last start was a pause.
            if self._size or (self._storage and resumes and self._storage.names(self._folder)):
                self._changed()

    def restart_clock(self) -> None:
        """The time so far went into getting ready to train."""
        with self._lock:
            if not self._size:
                self._started_at, self._clock_at_start = time.time(), clock.now()
                if self._batch is not None:
                    self._changed()

    def add(self, step: int, values: Mapping[str, float]) -> None:
        seconds = round(clock.now() - self._clock_at_start, 3)
        with self._lock:
            for name, value in values.items():
                if math.isfinite(value):
                    self._points[name].append((int(step), float(value), seconds, self._epoch))
                    self._size += 1
            if self._size:
                self._changed()

    def end_epoch(self, epoch: int, step: int | None = None) -> None:
        with self._lock:
            self._epoch = epoch
            if step is not None:
                self._epoch_steps.append((epoch, step))
                self._size += 1
                self._changed()

    def _changed(self) -> None:
        if self._timer is None:
            self._timer = threading.Timer(_FLUSH_SECONDS, self.flush)
            self._timer.daemon = True
            self._timer.start()
        if self._size >= _BATCH_VALUES:
            self.flush()

    def flush(self) -> None:
        with self._lock:
            if self._timer is None:
                return
            self._timer.cancel()
            self._timer = None
            # A full disk is reported by the next checkpoint; steps must not end the job.
            with suppress(StorageError):
                if self._storage:
                    self._write(self._storage)
            if self._size >= _BATCH_VALUES:
                self._batch, self._size = None, 0
                self._points.clear()
                self._epoch_steps.clear()

    def _write(self, storage: Storage) -> None:
        if self._batch is None:
            numbers = map(batch_number, storage.names(self._folder))
            self._batch = max((n + 1 for n in numbers if n is not None), default=0)
        if self._batch < MAX_BATCHES:
            batch = {
                "format": FORMAT,
                "started_at": self._started_at,
                "first_epoch": self._first_epoch,
                "points": {name: _columns(rows) for name, rows in self._points.items()},
                "epoch_steps": _columns(self._epoch_steps),
            }
            content = json.dumps(batch, separators=(",", ":")).encode()
            storage.write(f"{self._folder}/{self._batch:06}.json", content, durable=False)
