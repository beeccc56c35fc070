"""A metric as a function of one parameter."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from depthsweep.sweeps.analysis import averaging, scope
from depthsweep.sweeps.analysis.parameters import (
    Setting,
    controlling_parameters,
    describe,
    flatten,
    is_number,
    pick,
    signature,
    sort_key,
    values_of,
    varied,
)
from depthsweep.sweeps.domain.records import Sweep, Trial
from depthsweep.sweeps.domain.states import TrialState
from depthsweep.sweeps.domain.summary import Interval
from depthsweep.sweeps.spec.values import identity

ALL_TRIALS = "all trials"

Kind = Literal["grid", "search"]


@dataclass(frozen=True, kw_only=True)
class Measurement:
    """The metric over the seeds of one trial, or of several that are averaged."""

    mean: float
    ci95: Interval | None
    n: int
    trial: int
    """Of several, the best."""
    rank: int | None
    """The trial's place by the sweep's goal, from 1."""
    averaged: list[int] = field(default_factory=list)
    """Its trials, if they are several."""


@dataclass(frozen=True, kw_only=True)
class Point(Measurement):
    x: Any


@dataclass(frozen=True, kw_only=True)
class Series:
    label: str
    setting: Setting
    """The other varied parameters, which its points share. Empty for a search."""
    points: list[Point]


@dataclass(frozen=True, kw_only=True)
class Baseline(Measurement):
    """A trial on which the curve's parameter has no effect: a horizontal line."""

    label: str
    setting: Setting


@dataclass(frozen=True, kw_only=True)
class Missing:
    """A trial that gives the curve no value, or none yet."""

    label: str
    """The series or baseline that it would belong to."""
    x: Any
    """Null for a baseline."""
    baseline: bool
    trial: int
    state: TrialState
    reason: str | None


@dataclass(frozen=True, kw_only=True)
class Predicted:
    x: Any
    mean: float
    ci95: Interval


@dataclass(frozen=True, kw_only=True)
class ModelCurve:
    """The final result that a model of the trials predicts, averaged over the other parameters."""

    points: list[Predicted]
    """There are none at values where trials diverge or fail."""
    good: list[Any]
    """The values of x that are nearly as good as the best. Empty unless x clearly matters."""
    importance: float


@dataclass(frozen=True, kw_only=True)
class Curve:
    x: str
    metric: str
    kind: Kind
    """A grid has a series for each setting of the other varied parameters. A search has two:
    its complete trials, then the best of them at each x by the sweep's goal. Groups that were
    searched apart each have such a line of their own."""
    series: list[Series]
    baselines: list[Baseline]
    missing: list[Missing]
    note: str | None = None
    """What its points are, if not the means of single trials."""
    averaged_over: list[str] = field(default_factory=list)
    """The parameters that have no lines of their own, because they do not matter."""
    model: ModelCurve | None = None
    """Once a search has ended, if its model predicts held-out trials."""


def curve_axes(trials: Sequence[Trial], preferred: Sequence[str]) -> list[str]:
    """The numeric parameters that vary, the preferred first; failing that, any that vary."""
    settings = [flatten(trial.params) for trial in scope.searched(trials)]
    names = [name for name in varied(settings) if len(values_of(settings, name)) > 1]
    numeric = [name for name in names if all(map(is_number, values_of(settings, name)))]
    return sorted(numeric or names, key=[*preferred, *names].index)


def curve(
    sweep: Sweep,
    trials: Sequence[Trial],
    x: str,
    metric: str | None = None,
    negligible: Callable[[str], Sequence[str]] = lambda metric: (),
) -> Curve:
    """Raises `BadInput` for a parameter or a metric that the sweep does not have.

    `negligible` gives the parameters that do not matter to a metric. A grid averages over them.
    """
    trials = scope.searched(trials)
    scope.check_axis(sweep, trials, "x", x)
    metric = scope.choose_metric(sweep, trials, metric)
    builder = _CurveBuilder(sweep, trials, x, metric)
    return builder.grid(negligible(metric)) if builder.curve.kind == "grid" else builder.search()


def default_curves(
    sweep: Sweep,
    trials: Sequence[Trial],
    axes: Sequence[str],
    negligible: Callable[[str], Sequence[str]] = lambda metric: (),
) -> list[Curve]:
    curves = [curve(sweep, trials, x, None, negligible) for x in axes]
    if goal := scope.training_goal(sweep):
        curves += [curve(sweep, trials, c.x, goal, negligible) for c in curves if c.metric != goal]
    return curves


class _CurveBuilder:
    def __init__(self, sweep: Sweep, trials: list[Trial], x: str, metric: str) -> None:
        self.sweep, self.x, self.metric = sweep, x, metric
        self.settings = {trial.number: flatten(trial.params) for trial in trials}
        self.ranks = {t.number: i for i, t in enumerate(scope.best_first(sweep, trials), 1)}
        self.on_axis = [trial for trial in trials if x in self.settings[trial.number]]
        self.off_axis = [trial for trial in trials if x not in self.settings[trial.number]]
        kind: Kind = "grid" if scope.is_grid(sweep) else "search"
        self.curve = Curve(x=x, metric=metric, kind=kind, series=[], baselines=[], missing=[])

    def grid(self, negligible: Sequence[str]) -> Curve:
        changing = scope.chosen(self.sweep, varied(list(self.settings.values())))
        trials = self.on_axis + self.off_axis
        candidates = [name for name in negligible if name != self.x]
        self.curve.averaged_over.extend(averaging.fair(trials, changing, candidates, self.metric))
        others = [name for name in changing if name not in (self.x, *self.curve.averaged_over)]
        groups = self.groups(self.on_axis, [n for n in others if not self.is_derived_from_x(n)])
        for label, setting, members in groups:
            label = label or (ALL_TRIALS if len(groups) == 1 else "other trials")
            self.add_series(label, setting, members)
        for label, setting, members in self.groups(self.off_axis, others):
            label = label or f"no {self.x}"
            self.add_baselines(label, setting, self.split_off_missing(label, members))
        return self.curve

    def search(self) -> Curve:
        goal = scope.objective(self.sweep)[0]
        self.add_series("complete trials", {}, self.on_axis)
        for label, setting, members in self.searches():
            best_at: dict[str, Trial] = {}
            for trial in scope.best_first(self.sweep, members):
                if scope.final_values(trial, self.metric):
                    best_at.setdefault(identity(self.settings[trial.number][self.x]), trial)
            best = f"best by {goal} at each {self.x}"
            self.add_series(f"{label}: {best}" if label else best, setting, list(best_at.values()))
        kinds = controlling_parameters(list(self.settings.values()), self.x)
        for label, setting, members in self.groups(self.off_axis, kinds):
            label = f"best by {goal} with {label or f'no {self.x}'}"
            leaders = scope.best_first(self.sweep, self.split_off_missing(label, members))
            self.add_baselines(label, setting, leaders[:1])
        return self.curve

    def searches(self) -> list[tuple[str, Setting, list[Trial]]]:
        """The trials on the axis, apart for each group that had searches of its own."""
        arms = defaultdict(list)
        for trial in self.on_axis + self.off_axis:
            arms[trial.group and trial.group.arm].append(self.settings[trial.number])
        within = {name for settings in arms.values() for name in varied(settings)}
        between = scope.chosen(self.sweep, varied([settings[0] for settings in arms.values()]))
        fixed = [name for name in between if name not in within]
        # A parameter that only some groups have, and hold at one value, names no group.
        naming = [name for name in fixed if all(name in s for s in self.settings.values())] or fixed
        return self.groups(self.on_axis, [] if self.x in naming else naming)

    def is_derived_from_x(self, name: str) -> bool:
        """Whether this is a default that x decides, which would cut a series into single points."""
        settings = [self.settings[trial.number] for trial in self.on_axis]
        pairs = {signature(setting, [self.x, name]) for setting in settings}
        tied = len(pairs) == len(values_of(settings, self.x)) > 1
        return tied and len(values_of(settings, name)) > 1 and not scope.in_spec(self.sweep, name)

    def groups(
        self, trials: list[Trial], names: list[str]
    ) -> list[tuple[str, Setting, list[Trial]]]:
        found = defaultdict(list)
        for trial in trials:
            found[signature(self.settings[trial.number], names)].append(trial)
        members = [found[key] for key in sorted(found)]
        settings = [pick(self.settings[group[0].number], names) for group in members]
        labels = [describe(setting) for setting in settings]
        if len(set(labels)) < len(labels):  # 0.10001 and 0.10002, or 1 and "1"
            labels = [", ".join(f"{k}={v!r}" for k, v in s.items()) for s in settings]
        return list(zip(labels, settings, members, strict=True))

    def measure(self, trials: list[Trial]) -> dict[str, Any]:
        best = min(trials, key=lambda trial: self.ranks.get(trial.number, math.inf))
        summary = averaging.summary(trials, self.metric)
        place = {"trial": best.number, "rank": self.ranks.get(best.number)}
        averaged = [trial.number for trial in trials] if trials[1:] else []
        return {
            "mean": summary.mean,
            "ci95": summary.ci95,
            "n": summary.n,
            "averaged": averaged,
        } | place

    def by_point(self, trials: list[Trial]) -> list[list[Trial]]:
        """Of one line. Trials share a point if it averages them, or if they repeat a grid."""
        is_repeated = self.curve.kind == "grid" and any(trial.group for trial in trials)
        if not (self.curve.averaged_over or is_repeated):
            return [[trial] for trial in trials]
        return [members for _, _, members in self.groups(trials, [self.x])]

    def add_series(self, label: str, setting: Setting, trials: list[Trial]) -> None:
        if found := self.split_off_missing(label, trials):
            points = [
                Point(x=self.settings[members[0].number][self.x], **self.measure(members))
                for members in self.by_point(found)
            ]
            points.sort(key=lambda point: (sort_key(point.x), point.trial))
            self.curve.series.append(Series(label=label, setting=setting, points=points))

    def add_baselines(self, label: str, setting: Setting, trials: list[Trial]) -> None:
        for one in map(self.measure, self.by_point(trials)):
            self.curve.baselines.append(Baseline(label=label, setting=setting, **one))

    def split_off_missing(self, label: str, trials: list[Trial]) -> list[Trial]:
        """The trials that have a value. The others are recorded as missing under this label."""
        self.curve.missing.extend(
            Missing(
                label=label,
                x=self.settings[trial.number].get(self.x),
                baseline=self.x not in self.settings[trial.number],
                trial=trial.number,
                state=trial.state,
                reason=scope.why_missing(trial, self.metric),
            )
            for trial in trials
            if not scope.final_values(trial, self.metric)
        )
        return [trial for trial in trials if scope.final_values(trial, self.metric)]
