"""A against B, each tuned equally. One repeat of a search is one observation.

So an interval covers the luck of the tuning as well as the noise of the seeds.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, combinations
from typing import Any

from depthsweep.sweeps.analysis import inference, scope
from depthsweep.sweeps.analysis.compare import rounding
from depthsweep.sweeps.analysis.curves import Curve, Point, Series
from depthsweep.sweeps.analysis.parameters import describe
from depthsweep.sweeps.domain.errors import Conflict
from depthsweep.sweeps.domain.records import Sweep, Trial
from depthsweep.sweeps.domain.summary import Interval, mean, summarize
from depthsweep.sweeps.domain.versus import by_search

EQUAL = "equal within the margin"


@dataclass(frozen=True, kw_only=True)
class Group:
    value: Any
    mean: float | None
    """Of its searches' winners, on fresh seeds. Null until one has been rerun."""
    ci95: Interval | None
    n: int
    """The searches that have such a result."""
    trials: list[int]
    """Those reruns."""


@dataclass(frozen=True, kw_only=True)
class Difference:
    a: Any
    b: Any
    difference: float
    """a minus b, paired by repeat."""
    n: int
    """The repeats in which both have a result."""
    ci95: Interval | None
    p_value: float | None
    """This and the interval are corrected for all pairs of groups."""
    verdict: str


@dataclass(frozen=True, kw_only=True)
class Versus:
    parameter: str
    metric: str
    groups: list[Group]
    differences: list[Difference]
    margin: float | None = None
    """The spec's. Null for any metric but the default, in whose units it is."""


class BudgetCurve(Curve):
    """The best result so far against the number of trials, as a mean over repeated searches."""


def _values(sweep: Sweep) -> tuple[str, list[Any]]:
    if not (asked := sweep.spec.get("versus")):
        raise Conflict("the sweep's spec has no `versus`; see its effects")
    return asked["parameter"], sweep.spec["parameters"][asked["parameter"]]["values"]


def versus(sweep: Sweep, trials: Sequence[Trial], metric: str | None = None) -> Versus:
    """Raises `Conflict` for a sweep without `versus`, and `BadInput` for an unknown metric."""
    name, values = _values(sweep)
    metric, reruns = scope.choose_metric(sweep, trials, metric), scope.reruns(trials)
    results: list[dict[int, Trial]] = [{} for _ in values]
    for search, own in by_search(trials).items():
        for winner in scope.best_first(sweep, own)[:1]:
            rerun = reruns.get(winner.number)
            if rerun and rerun.metrics.get(metric) and not scope.objective(sweep).broken_by(rerun):
                results[search.group][search.repeat] = rerun
    means = [{k: mean(rerun.metrics[metric]) for k, rerun in own.items()} for own in results]
    goal, pairs = scope.direction(sweep, metric), list(combinations(range(len(values)), 2))
    gaps = {
        (a, b): [means[a][k] - means[b][k] for k in means[a] if k in means[b]] for a, b in pairs
    }
    is_default = metric == scope.choose_metric(sweep, trials, None)
    margin = sweep.spec["versus"].get("margin") if is_default else None
    floor = rounding([max((abs(one) for own in means for one in own.values()), default=0)])
    return Versus(
        parameter=name,
        metric=metric,
        groups=list(map(_group, values, means, results)),
        differences=[
            _difference(values[a], values[b], own_gaps, len(pairs), goal, margin, floor)
            for (a, b), own_gaps in gaps.items()
            if own_gaps
        ],
        margin=margin,
    )


def _group(value: Any, means: dict[int, float], reruns: dict[int, Trial]) -> Group:
    summary = summarize(list(means.values())) if means else None
    centre, ci95 = (summary.mean, summary.ci95) if summary else (None, None)
    numbers = [rerun.number for rerun in reruns.values()]
    return Group(value=value, mean=centre, ci95=ci95, n=len(means), trials=numbers)


def _difference(
    a: Any,
    b: Any,
    gaps: list[float],
    pairs: int,
    goal: str | None,
    margin: float | None,
    floor: float,
) -> Difference:
    gap, p, ci95 = summarize(gaps), None, None
    if gap.sd and gap.sd > floor:
        error = gap.sd / math.sqrt(gap.n)
        p, ci95 = inference.t_test(gap.mean, error, gap.n - 1, comparisons=pairs)
    is_equal = ci95 and margin and max(map(abs, ci95)) <= margin
    verdict = EQUAL if is_equal else inference.verdict(gap.mean, p, goal)
    return Difference(a=a, b=b, difference=gap.mean, n=gap.n, ci95=ci95, p_value=p, verdict=verdict)


def budget_curve(sweep: Sweep, trials: Sequence[Trial]) -> BudgetCurve:
    """By the goal, as the searches saw it. A budget is shown once every repeat has a result."""
    (name, values), objective = _values(sweep), scope.objective(sweep)
    bests: list[list[list[float]]] = [[] for _ in values]
    for search, own in by_search(trials).items():
        scores = [(objective.rank_key(trial) or (math.inf,))[0] for trial in own]
        bests[search.group].append(list(accumulate(scores, min)))
    series = []
    for value, repeats in zip(values, bests, strict=True):
        points = []
        for budget, scores_now in enumerate(zip(*repeats, strict=False), 1):
            if all(map(math.isfinite, scores_now)):
                best = summarize([objective.oriented(score) for score in scores_now])
                points.append(
                    Point(x=budget, mean=best.mean, ci95=best.ci95, n=best.n, trial=-1, rank=None)
                )
        if points:
            setting = {name: value}
            series.append(Series(label=describe(setting), setting=setting, points=points))
    return BudgetCurve(
        x="trials", metric=objective.metric, kind="grid", series=series, baselines=[], missing=[]
    )
