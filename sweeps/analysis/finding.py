"""What a sweep found, in words."""

from collections import Counter
from collections.abc import Iterator, Sequence

from depthsweep.sweeps.analysis import feasibility, history, lead, reporting, scope, sentences
from depthsweep.sweeps.analysis.compare import constant
from depthsweep.sweeps.analysis.effects import effects
from depthsweep.sweeps.analysis.parameters import describe, flatten, pick
from depthsweep.sweeps.analysis.ranking import Ranked, confirmation, ranking
from depthsweep.sweeps.analysis.validity import (
    doubts_about_files,
    flaws,
    on_test_data,
    pinned_seed,
    unchecked_stopping,
    unread_parameters,
    why_no_winner,
)
from depthsweep.sweeps.analysis.versus import versus
from depthsweep.sweeps.domain.records import Sweep, Trial, has_auto_seeds
from depthsweep.sweeps.domain.states import TrialState
from depthsweep.sweeps.domain.summary import summarize
from depthsweep.sweeps.spec.metric_names import names_test_data

_MOST_NAMED = 5


def finding(sweep: Sweep, trials: Sequence[Trial]) -> str:
    """The effects, the winner, and whether its lead is more than noise; or why there is none."""
    why_not = why_no_winner(sweep, trials)
    parts = [why_not] if why_not else list(_conclusions(sweep, trials))
    if on_test_data(sweep):
        needs = scope.objective(sweep).needs
        metric = next(filter(names_test_data, needs), needs[0])
        parts.append(f"{metric} is on test data, so a result picked by it looks too good.")
    return " ".join(parts)


def seeds_to_add(sweep: Sweep, trials: Sequence[Trial], ranked: Sequence[Ranked]) -> int | None:
    """The total that the finding advises, if it does. `ranked` is the search's ranking."""
    by_reruns = sweep.best and sweep.best.confirms is not None and not has_auto_seeds(sweep.spec)
    if by_reruns or len(ranked) < 2 or sweep.spec.get("versus") or why_no_winner(sweep, trials):
        return None
    return None if pinned_seed(trials) else lead.verdict(sweep, trials, ranked).seeds


def _conclusions(sweep: Sweep, trials: Sequence[Trial]) -> Iterator[str]:
    # A running sweep's trials are not yet a fair sample, and each look would be another test.
    if pinned := pinned_seed(trials):
        yield from feasibility.of_front(sweep, trials)
        yield feasibility.none_feasible(sweep, trials) or _winner(sweep, trials)
        yield pinned
    elif sweep.spec.get("versus"):
        waiting = ["The values are compared once the sweep has ended."]
        yield from (
            sentences.of_versus(sweep, versus(sweep, trials)) if sweep.state.ended else waiting
        )
    elif sweep.state.ended and (scope.best_first(sweep, trials) or _is_unjudged(sweep, trials)):
        found = effects(sweep, trials)
        yield from feasibility.of_front(sweep, trials)
        if (goal := scope.training_goal(sweep)) and goal != found.metric:
            yield from sentences.of_effects(sweep, effects(sweep, trials, goal))
        yield from sentences.of_effects(sweep, found)
        yield from filter(None, [_winner(sweep, trials), history.of_schedule(sweep, trials)])
        yield from filter(None, [found.note])
    else:
        yield from feasibility.of_front(sweep, trials)
        yield feasibility.none_feasible(sweep, trials) or _winner(sweep, trials)
    yield from reporting.of_reports(sweep, trials)
    yield from feasibility.of_constraints(sweep, trials)
    yield from filter(None, [unchecked_stopping(sweep, trials)])
    lost = (TrialState.DIVERGED, TrialState.FAILED, TrialState.PRUNED)
    for rerun in [t for t in trials if t.confirms is not None and t.state in lost][:_MOST_NAMED]:
        ending = "was stopped" if rerun.state is TrialState.PRUNED else rerun.state
        yield f"Trial {rerun.confirms} is not confirmed: its rerun on fresh seeds {ending}."
    if flawed := flaws(sweep, trials):
        numbers = ", ".join(map(str, list(flawed)[:_MOST_NAMED]))
        more = f" and {len(flawed) - _MOST_NAMED} more" * (len(flawed) > _MOST_NAMED)
        yield f"Trial{'s' * (len(flawed) > 1)} {numbers}{more} learnt nothing or exploded."
    yield from doubts_about_files(trials)
    if unread := unread_parameters(trials):
        yield f"The script never read {', '.join(unread)}, so any effect of that is noise."


def _is_unjudged(sweep: Sweep, trials: Sequence[Trial]) -> bool:
    """With no validation data no trial is best, but the test error still shows the effects."""
    goal = scope.objective(sweep).metric
    tested = [trial for trial in trials if scope.final_values(trial, scope.TEST_ERROR)]
    return bool(tested) and not any(goal in trial.metrics for trial in tested)


def _winner(sweep: Sweep, trials: Sequence[Trial]) -> str:
    metric, search = scope.objective(sweep)[0], scope.searched(trials)
    rerun = sweep.best is not None and sweep.best.confirms is not None
    raced = has_auto_seeds(sweep.spec)
    ranked = (confirmation if rerun and not raced else ranking)(sweep, trials)
    if not ranked:
        return _unranked(sweep, search, metric)
    best = next(trial for trial in trials if trial.number == ranked[0].trial)
    best = scope.reruns(trials).get(best.number, best) if rerun else best
    setting = describe(pick(flatten(best.params), scope.differing([*search, best])))
    name = f"Trial {best.number}" + (f" ({setting})" if setting else "")
    so_far = "" if sweep.state.ended else " so far"
    result = _results(best, metric)
    complete = "feasible" if scope.objective(sweep).constraints else "complete"
    if len(ranked) == 1:
        role = "the only one rerun" if rerun and not raced else f"the only {complete} trial{so_far}"
        return f"{name}, {role}, has {result}."
    kind = "rerun leaders" if rerun and not raced else f"{complete} trials"
    text = f"{name} is the best by {metric} of {len(ranked)} {kind}{so_far}, with {result}."
    return text if pinned_seed(trials) else f"{text} {lead.verdict(sweep, trials, ranked).text}"


def _results(trial: Trial, metric: str) -> str:
    """The goal, by which it was judged, and the test error, by which it was not."""
    names = [name for name in dict.fromkeys([metric, scope.TEST_ERROR]) if trial.metrics.get(name)]
    values = [trial.metrics[name] for name in names]
    text = " and ".join(
        f"{n} {_estimate(own, trial.folds)}" for n, own in zip(names, values, strict=True)
    )
    count = len(values[0])
    seeds = f"{count} {'fresh ' * (trial.confirms is not None)}seeds"
    if trial.folds:
        seeds = f"{count} folds{' with fresh seeds' * (trial.confirms is not None)}"
    if all(map(constant, values)):
        return f"{text} (the same on all {seeds})"
    return f"{text} (95% interval{'s' * (len(names) > 1)}, {seeds})" if count > 1 else text


def _estimate(values: list[float], folds: int | None) -> str:
    summary = summarize(values, folds)
    if summary.ci95 is None or constant(values):
        return f"{summary.mean:.4g}"
    return sentences.plus_minus(summary.mean, summary.ci95)


def _unranked(sweep: Sweep, trials: list[Trial], metric: str) -> str:
    complete = [trial for trial in trials if trial.state is TrialState.COMPLETE]
    if len(trials) == 1 and scope.final_values(trials[0], scope.TEST_ERROR):
        return f"Trial {trials[0].number}, the only one, has {_results(trials[0], metric)}."
    if complete:
        return f"No trial measured {metric}, so none is ranked; test data never picks a winner."
    states = Counter(trial.state for trial in trials)
    tally = ", ".join(f"{count} {state}" for state, count in states.items())
    opening = "No trial completed" if sweep.state.ended else "No trial has completed yet"
    return f"{opening} ({tally})." if tally else f"{opening}."
