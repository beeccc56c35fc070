"""A against B, each tuned equally. One repeat of a search is one observation.

So an interval covers the luck of the tuning as well as the noise of the seeds.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, combinations
from statistics import median
from typing import Any

from depthsweep.sweeps.analysis import inference, scope
from depthsweep.sweeps.analysis.compare import rounding
from depthsweep.sweeps.analysis.curves import Curve, Point, Series
from depthsweep.sweeps.analysis.effects import given_margin
from depthsweep.sweeps.analysis.parameters import describe
from depthsweep.sweeps.domain.errors import Conflict
from depthsweep.sweeps.domain.records import SearchId, Sweep, Trial, by_group
from depthsweep.sweeps.domain.summary import Interval, mean, summarize
from depthsweep.sweeps.spec.model import Versus as VersusRule
from depthsweep.sweeps.spec.model import spec_of
from depthsweep.sweeps.studies.equal_searches import interrupted_searches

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
    standard_error: float | None = None


@dataclass(frozen=True, kw_only=True)
class Versus:
    parameter: str
    metric: str
    groups: list[Group]
    differences: list[Difference]
    margin: float | None = None
    """The least difference that matters: the spec's, or else one run's standard deviation."""
    is_margin_given: bool = False


def _rule_and_values(sweep: Sweep) -> tuple[VersusRule, list[Any]]:
    spec = spec_of(sweep)
    if not spec.versus:
        raise Conflict("the sweep's spec has no `versus`; see its effects")
    return spec.versus, spec.parameters[spec.versus.parameter].values or []


def _whole_searches(sweep: Sweep, trials: Sequence[Trial]) -> dict[SearchId, list[Trial]]:
    interrupted = interrupted_searches(sweep, trials)
    return {key: members for key, members in by_group(trials).items() if key not in interrupted}


def versus(sweep: Sweep, trials: Sequence[Trial], metric: str | None = None) -> Versus:
    """The values of the spec's `versus` parameter, each tuned equally.

    Raises `Conflict` for a sweep without `versus`, and `BadInput` for an unknown metric.
    """
    rule, values = _rule_and_values(sweep)
    name, objective = rule.parameter, scope.objective(sweep)
    metric, reruns = scope.choose_metric(sweep, trials, metric), scope.reruns(trials)
    results: list[dict[int, Trial]] = [{} for _ in values]
    for search, members in _whole_searches(sweep, trials).items():
        for winner in objective.best_first(members)[:1]:
            rerun = reruns.get(winner.number)
            if rerun is None or rerun.params.get(name) != winner.params.get(name):
                continue
            if rerun.metrics.get(metric) and not objective.broken_by(rerun):
                results[search.arm][search.repeat] = rerun
    means = [{k: mean(rerun.metrics[metric]) for k, rerun in own.items()} for own in results]
    goal, pairs = scope.direction(sweep, metric), list(combinations(range(len(values)), 2))
    gaps = {
        (a, b): [means[a][k] - means[b][k] for k in means[a] if k in means[b]] for a, b in pairs
    }
    is_default = metric == scope.choose_metric(sweep, trials, None)
    given = (rule.margin if is_default else None) or given_margin(sweep, metric)
    margin = given or _run_noise([rerun for own in results for rerun in own.values()], metric)
    floor = rounding([max((abs(one) for own in means for one in own.values()), default=0)])
    groups = list(map(_group, values, means, results))
    found = Versus(
        parameter=name,
        metric=metric,
        groups=groups,
        differences=[],
        margin=margin if margin and margin > floor else None,
        is_margin_given=given is not None,
    )
    lost = without_result(sweep, trials, found)
    was_tested = any(change.key == "versus" for change in sweep.amendments)
    for (a, b), own_gaps in gaps.items():
        if own_gaps:
            pair = _difference(values[a], values[b], own_gaps, len(pairs), goal, floor, was_tested)
            # A search that gave no result may hide any difference.
            is_equal = a not in lost and b not in lost and _is_within_margin(pair, found)
            found.differences.append(replace(pair, verdict=EQUAL) if is_equal else pair)
    return found


def without_result(sweep: Sweep, trials: Sequence[Trial], found: Versus) -> dict[int, int]:
    """By arm, how many searches that nobody interrupted have no rerun winner, if any."""
    repeats = _rule_and_values(sweep)[0].repeats
    interrupted = Counter(search.arm for search in interrupted_searches(sweep, trials))
    counts = (repeats - group.n - interrupted[arm] for arm, group in enumerate(found.groups))
    return {arm: count for arm, count in enumerate(counts) if count}


def leader(sweep: Sweep, found: Versus) -> tuple[Any, list[Difference]]:
    """The value that does best against its strongest rival, and its differences from the rest."""
    sign = -1 if scope.direction(sweep, found.metric) == "minimize" else 1

    def pairs_of(value: Any) -> list[Difference]:
        return [pair for pair in found.differences if pair.a is value or pair.b is value]

    def least_lead(value: Any) -> float:
        gaps = (p.difference if p.a is value else -p.difference for p in pairs_of(value))
        return min((sign * gap for gap in gaps), default=-math.inf)

    best = max((group.value for group in found.groups), key=least_lead)
    return best, pairs_of(best)


def _run_noise(reruns: Sequence[Trial], metric: str) -> float | None:
    """The median, so that one unstable winner does not widen the margin."""
    spreads = [sd for rerun in reruns if (sd := rerun.summary(metric).sd) is not None]
    return median(spreads) if spreads else None


def _is_within_margin(pair: Difference, found: Versus) -> bool:
    """Only a margin that the user chose can overrule a difference that is more than noise."""
    if not (pair.ci95 and found.margin):
        return False
    low, high = pair.ci95
    return max(-low, high) <= found.margin and (found.is_margin_given or low <= 0 <= high)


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
    floor: float,
    was_tested: bool,
) -> Difference:
    """Whoever added repeats had seen the results, and then the test allows for that look."""
    gap, p, ci95, error = summarize(gaps), None, None, None
    if gap.sd and gap.sd > floor:
        error, looks_at = gap.sd / math.sqrt(gap.n), gap.n if was_tested else 0
        p, ci95 = inference.t_test(gap.mean, error, gap.n - 1, comparisons=pairs, looks_at=looks_at)
    return Difference(
        a=a,
        b=b,
        difference=gap.mean,
        n=gap.n,
        ci95=ci95,
        p_value=p,
        verdict=inference.verdict(gap.mean, p, goal),
        standard_error=error,
    )


def budget_curve(sweep: Sweep, trials: Sequence[Trial]) -> Curve:
    """The best result so far against the number of trials, as a mean over repeated searches.

    It is the goal as the searches saw it. A budget is shown once every repeat has a result.
    """
    (rule, values), objective = _rule_and_values(sweep), scope.objective(sweep)
    bests: list[list[list[float]]] = [[] for _ in values]
    for search, members in _whole_searches(sweep, trials).items():
        scores = [(objective.rank_key(trial) or (math.inf,))[0] for trial in members]
        bests[search.arm].append(list(accumulate(scores, min)))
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
            setting = {rule.parameter: value}
            series.append(Series(label=describe(setting), setting=setting, points=points))
    return Curve(
        x="trials",
        metric=objective.metric,
        kind="grid",
        series=series,
        baselines=[],
        missing=[],
        note=f"Best so far: mean of {max(map(len, bests))} searches with its 95% t interval",
    )
