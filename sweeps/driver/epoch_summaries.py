"""How a trainer's epochs become its replicates' results, as `metric.summary` asks.

What a summary remembers of the epochs is plain JSON, which each checkpoint holds.
"""

from typing import Any, NamedTuple

from depthsweep.sweeps.domain.replicates import join, split
from depthsweep.sweeps.driver.messages import Job
from depthsweep.trainers.best_epoch import BestEpoch
from depthsweep.trainers.interface import AFTER_BEST_EPOCH, AT_BEST_EPOCH, Metrics, Training
from depthsweep.trainers.metric_reading import MetricReading, Window
from depthsweep.trainers.recent_reports import RecentReports

Memory = list[dict[str, Any]]
"""One entry for each replicate. It is empty before the first epoch."""


class Ending(NamedTuple):
    last_epoch: Metrics
    measured: Metrics
    """What `Training.finish` gave."""
    combined: Metrics
    """Those laid over the last epoch's, with the value of a `metric.expression`."""


class Outcome(NamedTuple):
    last_epoch: Metrics
    """What to record of it."""
    result: Metrics | None
    """None if the last epoch's values are the result."""
    details: dict[str, Any]


class LastSummary:
    """Also for a training that summarises its epochs by itself, as a script's does."""

    def after_epoch(self, memory: Memory, metrics: Metrics) -> Memory:
        return []

    def outcome(self, memory: Memory, ending: Ending) -> Outcome:
        return Outcome(ending.combined, None, {})


class MeanSummary:
    def __init__(self, goal: str, reading: MetricReading, window: Window, replicates: int) -> None:
        self._goal, self._reading, self._window = goal, reading, window
        self._replicates = replicates

    def after_epoch(self, memory: Memory, metrics: Metrics) -> Memory:
        recent = [RecentReports(**entry) for entry in memory or [{}] * self._replicates]
        for reports, value in zip(recent, metrics.get(self._goal, ()), strict=False):
            reports.add(value, self._reading)
        return [vars(reports) for reports in recent]

    def outcome(self, memory: Memory, ending: Ending) -> Outcome:
        recent = [RecentReports(**entry) for entry in memory]
        means = [reports.mean(self._window) for reports in recent if reports.count]
        return Outcome(
            ending.combined, ending.combined | {self._goal: means} if means else None, {}
        )


class BestSummary:
    """Tells the training of each best epoch, so that it can measure and keep that model."""

    def __init__(self, goal: str, direction: str, training: Training, replicates: int) -> None:
        self._goal, self._direction, self._training = goal, direction, training
        self._replicates = replicates

    def _best_epochs(self, memory: Memory) -> list[BestEpoch]:
        return [BestEpoch(**entry) for entry in memory or [{}] * self._replicates]

    def after_epoch(self, memory: Memory, metrics: Metrics) -> Memory:
        remembered = []
        for replicate, best in enumerate(self._best_epochs(memory)):
            epoch = split(metrics, replicate)
            if best.is_beaten_by(epoch, self._goal, self._direction):
                self._training.keep_as_best(replicate)
            remembered.append(vars(best.after(epoch, self._goal, self._direction)))
        return remembered

    def outcome(self, memory: Memory, ending: Ending) -> Outcome:
        at_best = join([best.metrics for best in self._best_epochs(memory)])
        if self._training.has_best_models and self._goal in at_best:
            result = at_best | ending.measured | {self._goal: at_best[self._goal]}
            return Outcome(ending.last_epoch, result, {AT_BEST_EPOCH: True})
        results, later, all_end_at_best = [], set[str](), True
        for replicate, best in enumerate(self._best_epochs(memory)):
            last_epoch = split(ending.last_epoch, replicate)
            results.append(best.laid_over(split(ending.combined, replicate)))
            later.update(best.of_other_epochs(results[-1], last_epoch))
            all_end_at_best &= best.metrics in ({}, last_epoch)
        details = {AT_BEST_EPOCH: True} if all_end_at_best else {AFTER_BEST_EPOCH: sorted(later)}
        return Outcome(ending.combined, join(results) or None, details)


def summary_for(job: Job, training: Training) -> LastSummary | MeanSummary | BestSummary:
    if job.objective is None or training.picks_best_epoch:
        return LastSummary()
    if job.best:
        return BestSummary(job.objective.metric, job.best, training, len(job.seeds))
    if window := job.reading.mean_of:
        return MeanSummary(job.objective.metric, job.reading, window, len(job.seeds))
    return LastSummary()
