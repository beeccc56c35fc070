"""What constraints and several goals add to a finding: what does not fit, and the Pareto front."""

import math
from collections.abc import Iterator, Sequence
from statistics import pstdev

from depthsweep.sweeps.analysis import scope
from depthsweep.sweeps.analysis.parameters import describe, flatten, pick, show
from depthsweep.sweeps.analysis.sentences import listed
from depthsweep.sweeps.domain.constraints import Constraint, measure
from depthsweep.sweeps.domain.objective import Objective
from depthsweep.sweeps.domain.records import Sweep, Trial
from depthsweep.sweeps.domain.states import TrialState
from depthsweep.sweeps.spec.metric_names import words_of

_DEVIATIONS, _ENOUGH_TRIALS, _LARGE_COUNT = 3.0, 5, 1000
_MOST_NOISE = 1 / 3
"""The share of a limit by which one run is taken to stray, when nothing tells its noise."""
_SIZES = {"params", "parameters", "size", "flops", "gflops", "mflops", "macs"}
_MEASUREMENTS = {"latency", "time", "seconds", "ms", "us", "ns", "throughput", "acc", "accuracy"}


def infeasible(sweep: Sweep, trials: Sequence[Trial]) -> list[Trial]:
    """The complete trials that break a constraint, the nearest to meeting all first."""
    objective = scope.objective(sweep)
    broken = (t for t in trials if t.state is TrialState.COMPLETE and objective.broken_by(t))
    return sorted(broken, key=lambda t: (objective.violation(t), objective.key(t.metrics) or ()))


def breach(objective: Objective, trial: Trial) -> str:
    """Such as `latency is 12, and should be at most 10`."""
    return "; ".join(
        f"{one.metric} is {show(one.value_of(trial), 6)}, and should be {one.bounds}"
        for one in objective.broken_by(trial)
    )


def none_feasible(sweep: Sweep, trials: Sequence[Trial]) -> str | None:
    search = scope.searched(trials)
    if scope.best_first(sweep, search) or not (broken := infeasible(sweep, search)):
        return None
    setting = describe(pick(flatten(broken[0].params), scope.differing(search)))
    return (
        f"No complete trial meets the constraints{' yet' * (not sweep.state.ended)}, so there is "
        f"no winner. The nearest is trial {broken[0].number}{f' ({setting})' * bool(setting)}: "
        f"{breach(scope.objective(sweep), broken[0])}."
    )


def of_front(sweep: Sweep, trials: Sequence[Trial]) -> Iterator[str]:
    """A short headline, and then its figures."""
    objective = scope.objective(sweep)
    if not objective.others or not (front := objective.front(scope.searched(trials))):
        return

    def named(trial: Trial) -> str:
        values = (f"{name} {show(measure(trial, name))}" for name in objective.goals)
        return f"trial {trial.number} ({', '.join(values)})"

    if len(front) == 1:
        yield f"The Pareto front is trial {front[0].number} alone."
        yield f"No other is ahead of {named(front[0])} in any goal."
        return
    goals = range(len(objective.goals))
    ends = (min(front, key=lambda t: (objective.scores(t) or ())[k]) for k in goals)
    reach = " to ".join(dict.fromkeys(map(named, ends)))
    yield f"The Pareto front of {listed(list(objective.goals))} has {len(front)} trials."
    yield f"It runs from {reach}. It goes by their means, so a trial just behind it may be as good."


def of_infeasible(sweep: Sweep, trials: Sequence[Trial]) -> Iterator[str]:
    if (count := len(infeasible(sweep, scope.searched(trials)))) and sweep.best:
        yield f"{count} more broke a constraint, and {'is' if count == 1 else 'are'} not ranked."


def doubts(sweep: Sweep, trials: Sequence[Trial]) -> Iterator[str]:
    """The leaders that broke a constraint when rerun, and those that the winner may break."""
    objective, best = scope.objective(sweep), sweep.best
    for rerun in (trial for trial in infeasible(sweep, trials) if trial.is_rerun):
        yield f"Trial {rerun.parent} is not confirmed: in its rerun, {breach(objective, rerun)}."
    for constraint in objective.constraints:
        if best and (why := _why_in_doubt(constraint, best, trials)):
            yield (
                f"Trial {best.number} may not keep {constraint.metric} {constraint.bounds}: {why}."
            )


def _why_in_doubt(constraint: Constraint, best: Trial, trials: Sequence[Trial]) -> str | None:
    metric = constraint.metric
    if not best.metrics.get(metric):  # A trainer's own count of its weights.
        return None
    summary = best.summary(metric)
    if interval := summary.ci95:
        if not summary.sd or all(map(constraint.allows, interval)):
            return None
        return f"its 95% interval is {show(interval[0], 3)} to {show(interval[1], 3)}"
    complete = [trial for trial in trials if scope.final_values(trial, metric)]
    for bound in (bound for bound in (constraint.min, constraint.max) if bound is not None):
        if abs(summary.mean - bound) < _reach_of_noise(metric, bound, complete):
            return f"its {show(summary.mean)} is from one run, and near that limit"
    return None


def _reach_of_noise(metric: str, bound: float, complete: Sequence[Trial]) -> float:
    """How far one run may be from its trial's truth. 0 for a metric that has no noise."""
    deviations = [t.summary(metric).sd or 0.0 for t in complete if len(t.metrics[metric]) > 1]
    if deviations:
        return _DEVIATIONS * math.hypot(*deviations) / math.sqrt(len(deviations))
    values = [trial.metrics[metric][0] for trial in complete]
    is_counted = all(float(value).is_integer() for value in values) and min(values) >= _LARGE_COUNT
    is_repeated = len(values) >= _ENOUGH_TRIALS and len(set(values)) <= len(values) / 2
    words = set(words_of(metric))
    if words & _SIZES or (not words & _MEASUREMENTS and (is_counted or is_repeated)):
        return 0.0
    # With no repeats to measure it, the noise is at most the spread of all trials.
    spread = _DEVIATIONS * pstdev(values) if len(values) >= _ENOUGH_TRIALS else math.inf
    return min(spread, _MOST_NOISE * abs(bound) or spread)
