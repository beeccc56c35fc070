"""What constraints and several goals add to a finding: what does not fit, and the Pareto front."""

from collections.abc import Iterator, Sequence

from depthsweep.sweeps.analysis import scope
from depthsweep.sweeps.analysis.parameters import describe, flatten, pick, show
from depthsweep.sweeps.domain.constraints import measure
from depthsweep.sweeps.domain.objective import Objective
from depthsweep.sweeps.domain.records import Sweep, Trial
from depthsweep.sweeps.domain.states import TrialState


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
    objective = scope.objective(sweep)
    if not objective.others or not (front := objective.front(scope.searched(trials))):
        return

    def named(trial: Trial) -> str:
        values = (f"{name} {show(measure(trial, name))}" for name in objective.goals)
        return f"trial {trial.number} ({', '.join(values)})"

    if len(front) == 1:
        yield f"The Pareto front is {named(front[0])} alone: no other is ahead of it in any goal."
        return
    goals = range(len(objective.goals))
    ends = (min(front, key=lambda t: (objective.scores(t) or ())[k]) for k in goals)
    reach = " to ".join(dict.fromkeys(map(named, ends)))
    yield f"The Pareto front has {len(front)} trials, from {reach}."
    yield "It goes by their means, so a trial just behind it may be as good."


def of_constraints(sweep: Sweep, trials: Sequence[Trial]) -> Iterator[str]:
    objective, best = scope.objective(sweep), sweep.best
    broken = infeasible(sweep, trials)
    if (count := len(scope.searched(broken))) and best:
        yield f"{count} more broke a constraint, and {'is' if count == 1 else 'are'} not ranked."
    for rerun in (trial for trial in broken if trial.confirms is not None):
        yield f"Trial {rerun.confirms} is not confirmed: in its rerun, {breach(objective, rerun)}."
    for one in objective.constraints:
        interval = best and best.metrics.get(one.metric) and best.summary(one.metric).ci95
        if best and interval and not all(map(one.allows, interval)):
            yield (
                f"The mean {one.metric} of trial {best.number} is {one.bounds}, but its 95% "
                f"interval is not ({show(interval[0])} to {show(interval[1])})."
            )
