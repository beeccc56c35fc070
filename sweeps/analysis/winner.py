"""The winner and its result, in words."""

from collections import Counter
from collections.abc import Sequence

from depthsweep.sweeps.analysis import lead, scope, sentences
from depthsweep.sweeps.analysis.compare import constant
from depthsweep.sweeps.analysis.confirmation import first_reruns
from depthsweep.sweeps.analysis.parameters import describe, flatten, pick
from depthsweep.sweeps.analysis.ranking import Ranked
from depthsweep.sweeps.domain.records import Sweep, Trial
from depthsweep.sweeps.domain.states import TrialState
from depthsweep.sweeps.domain.summary import Summary


def in_words(sweep: Sweep, trials: Sequence[Trial], ranked: Sequence[Ranked]) -> str:
    """`ranked` are the trials that it was picked from."""
    objective, searched = scope.objective(sweep), scope.searched(trials)
    if not ranked:
        return _unranked(sweep, searched, objective.metric)
    best = next(trial for trial in trials if trial.number == ranked[0].trial)
    among_reruns = best.is_rerun
    if sweep.best and sweep.best.is_rerun:  # Its fresh seeds give the fair result.
        best = scope.reruns(trials).get(best.number, best)
    setting = describe(pick(flatten(best.params), scope.differing([*searched, best])))
    name = f"Trial {best.number} ({setting})" if setting else f"Trial {best.number}"
    so_far = "" if sweep.state.ended else " so far"
    contestants = first_reruns(trials) if among_reruns else searched
    is_optimistic = len(contestants) > 1 and any(t.number == best.number for t in contestants)
    result = _results(sweep, best, is_optimistic=is_optimistic and not lead.of_copies(ranked))
    within = " within the constraints" if objective.constraints else ""
    if len(ranked) == 1:
        role = "one rerun" if among_reruns else f"complete trial{within}{so_far}"
        return f"{name}, the only {role}, has {result}."
    rivals = f"{len(ranked)} {'rerun leaders' if among_reruns else f'complete trials{within}'}"
    return f"{name} is the best of {rivals}{so_far}, with {result}."


def _results(sweep: Sweep, trial: Trial, *, is_optimistic: bool = False) -> str:
    """The goal, by which it was judged, and the held-out metric, by which it was not."""
    quoted = dict.fromkeys([scope.objective(sweep).metric, scope.held_out_metric(sweep)])
    names = [name for name in quoted if trial.metrics.get(name)]
    count, unit = len(trial.metrics[names[0]]), trial.replication.noun
    if trial.is_rerun:
        unit = "folds with fresh seeds" if trial.folds else "fresh seeds"
    if all(constant(trial.metrics[name]) for name in names):
        same = " and ".join(f"{name} {trial.metrics[name][0]:.4g}" for name in names)
        luck = "; optimistic, since it picked the winner" if is_optimistic else ""
        return f"{same} (the same on all {count} {unit}{luck})"
    # The luck that made it win is in both metrics, so an interval of either would miss too often.
    values = [f"{name} {_estimate(trial.summary(name), not is_optimistic)}" for name in names]
    if is_optimistic:
        values[0] += " (optimistic, since it picked the winner)"
    intervals = f" (95% interval{'s' * (len(names) > 1)}, {count} {unit})"
    return " and ".join(values) + (intervals if count > 1 and not is_optimistic else "")


def _estimate(summary: Summary, with_interval: bool) -> str:
    if summary.ci95 is None or constant(summary.values):
        return f"{summary.mean:.4g}"
    if with_interval:
        return sentences.plus_minus(summary.mean, summary.ci95)
    return sentences.rounded(summary.mean, like=summary.ci95[1] - summary.mean)


def _unranked(sweep: Sweep, trials: list[Trial], metric: str) -> str:
    if len(trials) == 1 and scope.final_values(trials[0], scope.held_out_metric(sweep)):
        return f"Trial {trials[0].number}, the only one, has {_results(sweep, trials[0])}."
    if any(trial.state is TrialState.COMPLETE for trial in trials):
        return f"No trial measured {metric}, so none is ranked; test data never picks a winner."
    states = Counter(trial.state for trial in trials)
    tally = ", ".join(f"{count} {state}" for state, count in states.items())
    opening = "No trial completed" if sweep.state.ended else "No trial has completed yet"
    return f"{opening} ({tally})." if tally else f"{opening}."
