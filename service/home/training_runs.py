"""What some trials have logged so far: epochs in the ledger, and steps in the storage."""

import hashlib
import time
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

import numpy as np

from depthsweep.sweeps.analysis.training_curves import Array, places_in_epochs
from depthsweep.sweeps.domain.jobs import JobId
from depthsweep.sweeps.domain.records import Replicate, Role, Trial
from depthsweep.sweeps.domain.states import TrialState
from depthsweep.sweeps.ledger import reading
from depthsweep.sweeps.ledger.database import Database
from depthsweep.sweeps.ledger.epoch_columns import EpochColumns, EpochReader, numbered_trials
from depthsweep.sweeps.storage.files import Storage
from depthsweep.sweeps.storage.step_history import (
    BatchFiles,
    StepHistory,
    StepReader,
    batch_files,
    jobs_with_steps,
)

STEPS, _EPOCHS = StepReader(values=4_000_000), EpochReader(values=4_000_000)
"""At most about 130 MB and 30 MB."""


class Axis(StrEnum):
    STEP = "step"
    EPOCH = "epoch"
    TIME = "time"


class Values(NamedTuple):
    """One metric of one run. An axis has NaN where a value's place on it is not known."""

    values: Array
    places: dict[Axis, Array]
    are_steps: bool


@dataclass(frozen=True)
class Run:
    """One seed's training. Seeds that share a job share its steps, which the first one has."""

    name: str
    replicate: Replicate
    epochs: EpochColumns
    epoch_times: Array
    """For how long its job had run at the end of each epoch."""
    steps: StepHistory

    @property
    def step_names(self) -> list[str]:
        return self.steps.names if self.replicate.index == self.replicate.job else []

    def values(self, metric: str) -> Values | None:
        """From its steps, unless its epochs have as much of that metric."""
        series = self.steps.series(metric) if metric in self.step_names else None
        by_epoch = self.epochs.metrics.get(metric)
        done = self.replicate.epochs_done
        if series and (by_epoch is None or series.outnumbers_epochs(done)):
            # Until an epoch has ended, nothing tells how far into the first one a step lies.
            epochs = places_in_epochs(series.epochs, done) + (0 if done else np.nan)
            places = {Axis.STEP: series.steps, Axis.EPOCH: epochs, Axis.TIME: series.seconds}
            return Values(series.values, places, are_steps=True)
        if by_epoch is None:
            return None
        has = ~np.isnan(by_epoch)
        epochs = self.epochs.epochs[has]
        if series and np.array_equal(series.values[: len(epochs)], by_epoch[has]):
            steps = series.steps[: len(epochs)]  # They were logged apart from the goal.
        else:
            steps = self.steps.steps_of_epochs(epochs)
        places = {Axis.STEP: steps, Axis.EPOCH: epochs, Axis.TIME: self.epoch_times[has]}
        return Values(by_epoch[has], places, are_steps=False)


class TrainingRuns:
    """Some trials of a sweep, for one request. Numbers that no trial has are left out."""

    def __init__(self, db: Database, storage_url: str, sweep_id: str, numbers: Collection[int]):
        self._db, self._sweep_id = db, sweep_id
        self._storage = Storage(storage_url, sweep_id)
        self.trials = numbered_trials(db, sweep_id, numbers)
        self._jobs_with_steps = jobs_with_steps(self._storage)
        self._files: dict[str, BatchFiles] = {}
        self._runs: dict[int, list[Run]] = {}

    def stamp(self) -> str:
        """It changes whenever anything that these trials have logged does."""
        revisions = sorted((number, trial.revision) for number, trial in self.trials.items())
        return hashlib.sha256(repr((revisions, self._all_files())).encode()).hexdigest()[:16]

    def step_bytes(self) -> int:
        """The size of these trials' stored steps, which take about as much memory once read."""
        return sum(size or 0 for files in self._all_files() for size, _ in files.values())

    def _all_files(self) -> list[BatchFiles]:
        numbers = set(map(str, self.trials))
        jobs = (job for job in self._jobs_with_steps if job.partition("-")[0] in numbers)
        return [self._batch_files(job) for job in sorted(jobs)]

    def _batch_files(self, job: str) -> BatchFiles:
        if job not in self._files and job in self._jobs_with_steps:
            self._files[job] = batch_files(self._storage, job)
        return self._files.get(job, {})

    def own_steps(self, replicate: Replicate) -> StepHistory:
        job = JobId(replicate.trial, replicate.job).stem
        return STEPS.read(self._storage, job, self._batch_files(job))

    def of(self, trial: Trial) -> list[Run]:
        """A fork's run begins with its parent's, as its epochs in the ledger do."""
        lineage = [trial]
        while lineage[-1].number not in self._runs and lineage[-1].role is Role.FORK:
            lineage.append(reading.trial(self._db, self._sweep_id, lineage[-1].parent or 0))
        for ancestor in reversed(lineage):
            if ancestor.number not in self._runs:
                self._runs[ancestor.number] = self._read(ancestor)
        return self._runs[trial.number]

    def _read(self, trial: Trial) -> list[Run]:
        found, runs = _EPOCHS.read(self._db, self._sweep_id, trial), []
        seeds_in_job = Counter(replicate.job for replicate in found.replicates)
        for replicate in found.replicates:
            epochs, steps = found.columns[replicate.index], self.own_steps(replicate)
            times = np.cumsum(epochs.seconds) * seeds_in_job[replicate.job]
            if trial.role is Role.FORK and not replicate.index:
                parent = self._runs[trial.parent or 0][0]
                steps = parent.steps.forked(trial.forked_at, steps)
                if len(parent.epoch_times):  # The ledger charges a fork nothing for these epochs.
                    inherited = np.minimum(epochs.epochs, trial.forked_at)
                    times += np.interp(inherited, parent.epochs.epochs, parent.epoch_times)
            name = f"fold {replicate.index}" if trial.folds else f"seed {replicate.seed}"
            runs.append(Run(name, replicate, epochs, times, steps))
        return runs


class Progress(NamedTuple):
    steps: int
    """How many values its longest series of steps has. 0 if its epochs show them all."""
    seconds: float
    """All seeds together. The ledger's own count stands still between epochs."""


def progress(db: Database, storage_url: str, sweep_id: str, trial: Trial) -> Progress:
    runs = TrainingRuns(db, storage_url, sweep_id, ())
    replicates, now = reading.replicates(db, sweep_id, trial.number), time.time()
    steps, seconds = 0, 0.0
    for first in (replicate for replicate in replicates if replicate.index == replicate.job):
        history, is_running = runs.own_steps(first), first.state is TrialState.RUNNING
        if history.densest and history.densest.outnumbers_epochs(first.epochs_done):
            steps = max(steps, len(history.densest.steps))
        recorded = sum(replicate.seconds for replicate in replicates if replicate.job == first.job)
        if is_running and history.began_at:
            recorded = max(recorded, history.seconds(running_at=now))
        elif is_running and not recorded:
            recorded = now - (first.started_at or now)
        elif first.state is not TrialState.COMPLETE:  # It may have been stopped within an epoch.
            recorded = max(recorded, history.seconds())
        seconds += recorded
    return Progress(steps, seconds)
