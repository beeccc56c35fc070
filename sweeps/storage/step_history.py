"""Reads a job's batches of steps, and joins those of its several starts into one history."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby

import numpy as np
import orjson
from numpy.typing import NDArray

from depthsweep.sweeps.domain.errors import StorageError
from depthsweep.sweeps.storage.bounded_cache import BoundedCache
from depthsweep.sweeps.storage.files import Storage
from depthsweep.sweeps.storage.steps import FOLDER, FORMAT, batch_number

Array = NDArray[np.float64]
BatchFiles = dict[str, tuple[int | None, int | None]]
_STEP, _VALUE, _SECONDS, _EPOCH, _TIME = range(5)
_SMALLEST_SIZE = 100
"""What even an empty batch counts as in the cache."""


@dataclass(frozen=True)
class Series:
    """One metric, in order of its steps. Format 1 has NaN for all but steps and values."""

    steps: Array
    values: Array
    seconds: Array
    """For how long the job had run, over all of its starts."""
    epochs: Array
    """How many epochs had ended."""
    times: Array
    """In Unix time."""

    def outnumbers_epochs(self, epochs_done: int) -> bool:
        """False if the epochs show it in full. Only format 1 needs to be told `epochs_done`."""
        last = self.epochs[-1]
        return bool(len(self.steps) > (max(1, epochs_done) if np.isnan(last) else last + 1))


@dataclass(frozen=True)
class _Batch:
    started_at: float | None = None
    first_epoch: int | None = None
    points: dict[str, Array] = field(default_factory=dict)
    epoch_steps: Array = field(default_factory=lambda: np.empty((0, 2)))

    @cached_property
    def seconds(self) -> float:
        times = (rows[-1, _SECONDS] for rows in self.points.values())
        return 0.0 if self.started_at is None else float(max(times, default=0.0))


class StepHistory:
    def __init__(self, batches: Sequence[_Batch] = ()) -> None:
        self._batches = batches
        self._starts = [list(same) for _, same in groupby(batches, lambda batch: batch.started_at)]
        self._lengths = [max(batch.seconds for batch in start) for start in self._starts]

    @cached_property
    def names(self) -> list[str]:
        return sorted({name for batch in self._batches for name in batch.points})

    @property
    def began_at(self) -> float | None:
        """It changes when the job starts over. None for format 1, and before the first batch."""
        return self._batches[0].started_at if self._batches else None

    def seconds(self, running_at: float | None = None) -> float:
        """Until its last step, or until the Unix time at which it is known to be running."""
        started_at = self._batches[-1].started_at if self._batches else None
        if running_at is None or started_at is None:
            return sum(self._lengths)
        return sum(self._lengths[:-1]) + max(self._lengths[-1], running_at - started_at)

    def forked(self, epoch: int, fork: "StepHistory") -> "StepHistory":
        """The history of a fork that went on from this job's checkpoint at `epoch`."""
        before = [b for b in self._batches if b.first_epoch is not None and b.first_epoch < epoch]
        return StepHistory([*before, *fork._batches])

    @cached_property
    def densest(self) -> Series | None:
        """The metric that was logged most often."""

        def count(name: str) -> int:
            return sum(len(batch.points.get(name, ())) for batch in self._batches)

        return self.series(max(self.names, key=count)) if self.names else None

    def series(self, name: str) -> Series | None:
        """Of a step that was logged twice, the later value stands."""
        rows, earlier_seconds = np.empty((0, 5)), 0.0
        for start, length in zip(self._starts, self._lengths, strict=True):
            if parts := [batch.points[name] for batch in start if name in batch.points]:
                new = np.concatenate(parts)
                new = np.column_stack([new, new[:, _SECONDS] + (start[0].started_at or 0.0)])
                new[:, _SECONDS] += earlier_seconds
                rows = np.concatenate([_not_redone(rows, new[0]), new]) if len(rows) else new
            earlier_seconds += length
        if not len(rows):
            return None
        if np.any(np.diff(rows[:, _STEP]) <= 0):
            rows[:, _STEP] = _counted_on(rows)
            rows = _last_of_each(rows)
        return Series(*rows.T)

    def steps_of_epochs(self, epochs: Array) -> Array:
        """The step at which each of these epochs ended, or NaN where that is not known."""
        given = np.concatenate([np.empty((0, 2)), *(b.epoch_steps for b in self._batches)])
        given, found = _last_of_each(given), np.full(len(epochs), np.nan)
        if len(given) and np.all(np.diff(given[:, 1]) > 0):
            places = np.searchsorted(given[:, 0], epochs).clip(max=len(given) - 1)
            return np.where(given[places, 0] == epochs, given[places, 1], found)
        densest = self.densest  # A lone value, such as a model's size, counts no steps.
        if densest and len(densest.steps) > 1 and np.all(np.diff(densest.epochs) >= 0):
            last = np.searchsorted(densest.epochs, epochs) - 1
            return np.where(densest.epochs[last] == epochs - 1, densest.steps[last], found)
        return found


def _new_counts(rows: Array) -> NDArray[np.intp]:
    """The rows at which the step falls back to where it began, as a count within an epoch does.

    Format 1 cannot tell that from a restart, so there the later values replace the earlier.
    """
    steps = rows[:, _STEP]
    falls = (steps[1:] <= steps[0]) & (steps[:-1] > steps[0]) & ~np.isnan(rows[1:, _EPOCH])
    return np.flatnonzero(falls) + 1


def _counted_on(rows: Array) -> Array:
    """The steps, with each new count going on from the one before it."""
    steps, falls = rows[:, _STEP], _new_counts(rows)
    shifts = np.zeros(len(steps))
    strides = np.maximum(1, steps[falls - 1] - steps[falls - 2])
    shifts[falls] = steps[falls - 1] + strides - steps[falls]
    return steps + np.cumsum(shifts)


def _not_redone(rows: Array, first_new: Array) -> Array:
    """Leaves out what was logged after the checkpoint from which a new start goes on."""
    is_earlier = rows[:, _STEP] < first_new[_STEP]
    if not is_earlier[0] or len(_new_counts(rows)):  # Its steps alone do not say where it is.
        epochs, epoch = rows[:, _EPOCH], first_new[_EPOCH]
        is_earlier = (epochs < epoch) | (is_earlier & (epochs == epoch))
    kept: Array = rows[is_earlier]
    return kept


def _last_of_each(rows: Array) -> Array:
    """In order of the first column, with only the last row of each of its values."""
    _, places = np.unique(rows[::-1, 0], return_index=True)
    return rows[::-1][places]


class StepReader:
    """Parses a batch again only when its file has changed. It keeps up to `values` in memory."""

    def __init__(self, values: int = 0) -> None:
        self._parsed = BoundedCache[tuple[Hashable, _Batch]](values)

    def read(
        self, storage: Storage, job: str, files: Mapping[str, Hashable] | None = None
    ) -> StepHistory:
        """`files` are the job's `batch_files`, if the caller has them already."""
        files = batch_files(storage, job) if files is None else files
        batches = (self._batch(storage, file, version) for file, version in files.items())
        return StepHistory([batch for batch in batches if batch])

    def _batch(self, storage: Storage, file: str, version: Hashable) -> _Batch | None:
        key = storage.root, file
        if (known := self._parsed.get(key)) and known[0] == version:
            return known[1]
        if batch := _parse(file, storage.read(file) or b""):
            size = sum(map(len, batch.points.values())) + len(batch.epoch_steps)
            self._parsed.put(key, (version, batch), max(size, _SMALLEST_SIZE))
        return batch


def batch_files(storage: Storage, job: str) -> BatchFiles:
    """In order, each with a version that changes when the file does: its size and its time."""
    found = storage.versions(f"{FOLDER}/{job}")
    return {file: found[file] for file in sorted(found) if batch_number(file) is not None}


def jobs_with_steps(storage: Storage) -> set[str]:
    return {folder.removeprefix(f"{FOLDER}/") for folder in storage.names(FOLDER)}


def _parse(file: str, content: bytes) -> _Batch | None:
    try:
        stored = orjson.loads(content)
    except ValueError:  # A power cut may have emptied the newest.
        return None
    if stored["format"] > FORMAT:
        raise StorageError(f"{file} was written by a newer depthsweep; upgrade this one")
    points = {name: np.array(lists, dtype=float) for name, lists in stored["points"].items()}
    if stored["format"] == 1:
        unknown = (0, 0), (0, 2)
        return _Batch(
            points={k: np.pad(rows, unknown, constant_values=np.nan) for k, rows in points.items()}
        )
    epoch_steps = np.array(stored["epoch_steps"], dtype=float).reshape(2, -1).T
    points = {name: columns.T for name, columns in points.items()}
    return _Batch(stored["started_at"], stored["first_epoch"], points, epoch_steps)
