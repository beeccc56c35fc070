"""The trials' scores as early stopping compares them: at equal epochs or steps, and smoothed."""

import math
from bisect import bisect_left, bisect_right
from collections import defaultdict
from dataclasses import dataclass, field
from statistics import fmean

from depthsweep.sweeps.domain.records import Trial
from depthsweep.sweeps.domain.states import TrialState
from depthsweep.sweeps.spec.model import Spec
from depthsweep.trainers.interface import REPORTS_EACH, Metrics
from depthsweep.trainers.metric_reading import Window
from depthsweep.trainers.recent_reports import MANY_REPORTS

_LAST_THIRD = Window(share=1 / 3)
_SHARE_BEFORE_FIRST_CHECK = 0.05
_REPORTS_FOR_NOISE = 30
_ZIGZAG_PER_DEVIATION = 0.57
"""For independent normal errors, the mean of the lesser step at a turn, and of 0 elsewhere."""


@dataclass
class Curve:
    """One trial's reports. Lower scores are better."""

    epochs: list[int] = field(default_factory=list)
    positions: list[float] = field(default_factory=list)
    scores: list[float] = field(default_factory=list)
    best: list[float] = field(default_factory=list)
    sums: list[float] = field(default_factory=list)

    def add(self, epoch: int, position: float, score: float) -> None:
        """An epoch that comes again replaces the earlier."""
        kept = bisect_left(self.epochs, epoch)
        for column in vars(self).values():
            del column[kept:]
        self.epochs.append(epoch)
        self.positions.append(max([position, *self.positions[-1:]]))
        self.scores.append(score)
        self.best.append(min([score, *self.best[-1:]]))
        self.sums.append(score + sum(self.sums[-1:]))

    def mean(self, index: int, window: Window) -> float:
        before = index - (size := window.size(index + 1))
        return (self.sums[index] - (self.sums[before] if before >= 0 else 0.0)) / size

    def noise(self, index: int) -> float:
        """The deviation of one report, near that one. A curve that never turns has none."""
        near = self.scores[max(0, index - _REPORTS_FOR_NOISE) : max(index + 1, _REPORTS_FOR_NOISE)]
        turns = [
            min(abs(b - a), abs(c - b)) if (b - a) * (c - b) < 0 else 0.0
            for a, b, c in zip(near, near[1:], near[2:], strict=False)
        ]
        return fmean(turns or [0.0]) / _ZIGZAG_PER_DEVIATION


class Curves:
    def __init__(self, spec: Spec) -> None:
        self._objective, self._reading = spec.objective, spec.metric.reading
        self._best_so_far = spec.metric.summary == "best"
        self.of: dict[int, Curve] = defaultdict(Curve)
        self._by_epoch: dict[float, dict[int, float]] = defaultdict(dict)
        self._longest = Curve()
        self._complete: set[int] = set()
        self._may_be_batches = self._reading.averages_if_noisy

    @property
    def unit(self) -> str:
        return self._reading.step or ("report" if self.are_batches else "epoch")

    @property
    def are_batches(self) -> bool:
        """Whether each report is taken to be one batch's or one episode's."""
        return self._may_be_batches and len(self._longest.epochs) >= MANY_REPORTS

    @property
    def are_epochs(self) -> bool:
        return not (self._reading.step or self.are_batches)

    @property
    def window(self) -> Window | None:
        return _LAST_THIRD if self.are_batches else self._reading.mean_of

    def record(self, trial: int, epoch: int, metrics: Metrics) -> bool:
        """False if the epoch lacks the goal or the step."""
        steps = metrics.get(self._reading.step) if self._reading.step else [epoch]
        if not steps or (score := self._objective.score(metrics)) is None:
            return False
        curve = self.of[trial]
        for forgotten in curve.epochs[bisect_right(curve.epochs, epoch) :]:  # It has started over.
            self._by_epoch[forgotten].pop(trial, None)
        curve.add(epoch, fmean(steps), score)
        self._longest = max(self._longest, curve, key=lambda candidate: len(candidate.epochs))
        if self.are_epochs:
            self._by_epoch[epoch][trial] = self.latest(trial)
        return True

    def observe(self, trial: Trial) -> None:
        if each := trial.details.get(REPORTS_EACH):
            self._may_be_batches = self._reading.averages_if_noisy and each != "epoch"
        if trial.state is TrialState.COMPLETE and trial.number in self.of:
            self._complete.add(trial.number)

    def latest(self, trial: int) -> float:
        return self._score(curve := self.of[trial], len(curve.epochs) - 1)

    def pace(self, trial: int) -> float:
        """How much its score has fallen for each epoch or step of its latest third."""
        now = len((curve := self.of[trial]).epochs) - 1
        then = max(0, now - max(1, (now + 1) // 3))
        span = curve.positions[now] - curve.positions[then]
        return max(0.0, self._score(curve, then) - self._score(curve, now)) / span if span else 0.0

    def at(self, position: float) -> dict[int, float]:
        """The score of each trial that has come so far, on the line between its nearest reports."""
        if self.are_epochs:
            return self._by_epoch[position]
        found = {}
        for trial, curve in self.of.items():
            if curve.positions[0] <= position <= curve.positions[-1]:
                index = bisect_left(curve.positions, position)
                found[trial] = after = self._score(curve, index)
                if (end := curve.positions[index]) > position:
                    share = (end - position) / (end - curve.positions[index - 1])
                    found[trial] += share * (self._score(curve, index - 1) - after)
        return found

    def final(self, last: float) -> dict[int, float]:
        """Trials that count batches or steps seldom end at the same one."""
        if self.are_epochs:
            return self.at(last)
        return {trial: self.latest(trial) for trial in self._complete}

    def end_of_complete(self) -> float:
        return max((self.of[trial].positions[-1] for trial in self._complete), default=0)

    def reports_before_first_check(self) -> float:
        """Where the spec does not say. The first batches tell little about a run."""
        if self._may_be_batches:
            longest = len(self._longest.epochs)
            share = _SHARE_BEFORE_FIRST_CHECK * longest if self.are_batches else 0
            return share if self._complete else max(share, MANY_REPORTS)
        return (self.window and self.window.reports) or 0

    def doubt(self, trial: int) -> float:
        """How far apart noise alone may put two scores, where a goal is each batch's."""
        if not self.are_batches:
            return 0.0
        index = len((curve := self.of[trial]).epochs) - 1
        noise = max(curve.noise(index), self._longest.noise(index))
        return 2 * noise * math.sqrt(2 / _LAST_THIRD.size(index + 1))

    def _score(self, curve: Curve, index: int) -> float:
        if window := self.window:
            return float(f"{curve.mean(index, window):.12g}")  # So that equal means tie.
        return curve.best[index] if self._best_so_far else curve.scores[index]
