"""A metric over two parameters at once."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from depthsweep.sweeps.analysis import scope
from depthsweep.sweeps.analysis.parameters import (
    Setting,
    controlling_parameters,
    describe,
    fits_axis,
    flatten,
    is_logarithmic,
    pick,
    show_each,
    values_of,
)
from depthsweep.sweeps.domain.errors import BadInput, Mistake
from depthsweep.sweeps.domain.records import Sweep, Trial
from depthsweep.sweeps.domain.states import TrialState
from depthsweep.sweeps.domain.summary import Interval
from depthsweep.sweeps.spec.values import identity

_MOST_VALUES = 12
_BINS = 6


@dataclass(frozen=True, kw_only=True)
class Cell:
    column: int
    row: int
    trials: int
    """How many fall in the cell. The one shown is their best by the sweep's goal."""
    trial: int
    state: TrialState
    reason: str | None
    """Why there is no mean."""
    mean: float | None
    ci95: Interval | None
    n: int
    best: bool
    """Whether it holds the best trial of the search."""


@dataclass(frozen=True, kw_only=True)
class HeatMap:
    x: str
    y: str
    metric: str
    ranked_by: str
    columns: list[str]
    """The values of x, or ranges when it has many; then one for trials that lack it."""
    rows: list[str]
    cells: list[Cell]


def heatmap(
    sweep: Sweep, trials: Sequence[Trial], x: str, y: str, metric: str | None = None
) -> HeatMap:
    """Raises `BadInput` unless x and y are two of the sweep's parameters, and for a bad metric."""
    trials = scope.searched(trials)
    scope.check_axis(sweep, trials, "x", x)
    scope.check_axis(sweep, trials, "y", y)
    if x == y:
        raise BadInput(Mistake("y", f"must be another parameter than x, which is {x!r} too"))
    metric = scope.choose_metric(sweep, trials, metric)
    settings = [flatten(trial.params) for trial in trials]
    columns, across = _axis_bins(settings, x)
    rows, up = _axis_bins(settings, y)
    groups = defaultdict(list)
    for trial, column, row in zip(trials, across, up, strict=True):
        groups[column, row].append(trial)
    winner = scope.best_first(sweep, trials)[:1]
    cells = []
    for (column, row), members in sorted(groups.items()):
        with_values = [trial for trial in members if scope.final_values(trial, metric)]
        shown = (scope.best_first(sweep, with_values) or with_values or members)[0]
        summary = shown.summary(metric) if with_values else None
        cells.append(
            Cell(
                column=column,
                row=row,
                trials=len(members),
                trial=shown.number,
                state=shown.state,
                reason=None if summary else scope.why_missing(shown, metric),
                mean=summary.mean if summary else None,
                ci95=summary.ci95 if summary else None,
                n=summary.n if summary else 0,
                best=shown in winner,
            )
        )
    goal = scope.objective(sweep)[0]
    return HeatMap(x=x, y=y, metric=metric, ranked_by=goal, columns=columns, rows=rows, cells=cells)


def _axis_bins(settings: list[Setting], name: str) -> tuple[list[str], list[int]]:
    """An axis's labels, and where on it each setting falls."""
    values = values_of(settings, name)
    never_repeats = len(values) == sum(name in setting for setting in settings)
    if len(values) > (_BINS if never_repeats else _MOST_VALUES) and all(map(fits_axis, values)):
        space = np.geomspace if is_logarithmic(values) else np.linspace
        edges = space(float(values[0]), float(values[-1]), _BINS + 1)
        labels = [f"{edges[i]:.3g} to {edges[i + 1]:.3g}" for i in range(_BINS)]
        slots = {identity(value): int(np.digitize(float(value), edges[1:-1])) for value in values}
    else:
        labels = show_each(values)
        slots = {identity(value): slot for slot, value in enumerate(values)}
    places = [slots[identity(s[name])] if name in s else len(labels) for s in settings]
    kinds = controlling_parameters(settings, name)
    lacking = {describe(pick(setting, kinds)) for setting in settings if name not in setting}
    if lacking:
        labels.append((len(lacking) == 1 and lacking.pop()) or f"no {name}")
    return labels, places
