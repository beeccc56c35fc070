"""What a sweep found, in words."""

import math
from collections import Counter
from collections.abc import Sequence

from depthsweep.sweeps.analysis import scope
from depthsweep.sweeps.analysis.compare import SEED_UNUSED, constant
from depthsweep.sweeps.analysis.parameters import describe, flatten, pick
from depthsweep.sweeps.analysis.ranking import Ranked, confirmation, ranking
from depthsweep.sweeps.analysis.validity import on_test_data, unread_parameters, why_no_winner
from depthsweep.sweeps.domain.records import Sweep, Trial
from depthsweep.sweeps.domain.states import TrialState
from depthsweep.sweeps.domain.summary import summarize


def finding(sweep: Sweep, trials: Sequence[Trial]) -> str:
    """The winner, its result, and whether its lead is more than noise; or why there is none."""
    sentences = [why_no_winner(sweep, trials)]
    if sentences[0] is None:
        sentences = [_winner(sweep, trials)]
        if unread := unread_parameters(trials):
            sentences.append(
                f"The script never read {', '.join(unread)}, so any effect of that is noise."
            )
    if on_test_data(sweep):
        metric = scope.objective(sweep)[0]
        sentences.append(f"{metric} is on test data, so a result picked by it looks too good.")
    return " ".join(filter(None, sentences))


def _winner(sweep: Sweep, trials: Sequence[Trial]) -> str:
    metric = scope.objective(sweep)[0]
    search = scope.searched(trials)
    confirmed = sweep.best is not None and sweep.best.confirms is not None
    ranked = (confirmation if confirmed else ranking)(sweep, trials)
    if not ranked:
        return _unranked(sweep, search, metric)
    best = next(trial for trial in trials if trial.number == ranked[0].trial)
    setting = describe(pick(flatten(best.params), scope.differing(search)))
    name = f"Trial {best.number if best.confirms is None else best.confirms}"
    name += f" ({setting})" if setting else ""
    so_far = "" if sweep.state.ended else " so far"
    result = _result(best, metric, "fresh seed" if confirmed else "seed")
    if len(ranked) == 1:
        role = "the only one rerun" if confirmed else f"the only complete trial{so_far}"
        return f"{name}, {role}, has {result}."
    field = f"{len(ranked)} {'rerun leaders' if confirmed else 'complete trials'}{so_far}"
    return f"{name} is the best by {metric} of {field}, with {result}. {_lead(ranked)}"


def _result(trial: Trial, metric: str, seed: str = "seed") -> str:
    name = scope.TEST_ERROR if trial.metrics.get(scope.TEST_ERROR) else metric
    summary = summarize(trial.metrics[name])
    if summary.ci95 is None:
        return f"{name} {summary.mean:.4g}"
    if constant(summary.values):
        return f"{name} {summary.mean:.4g} (the same on all {summary.n} {seed}s)"
    low, high = summary.ci95
    half = (high - low) / 2
    value = f"{summary.mean:.4g} ± {half:.2g}"
    if 1e-5 < half < 1e5:  # Both to the interval's second digit.
        decimals = max(0, 1 - math.floor(math.log10(half)))
        value = f"{summary.mean:.{decimals}f} ± {half:.{decimals}f}"
    return f"{name} {value} (95% interval, {summary.n} {seed}s)"


def _lead(ranked: list[Ranked]) -> str:
    others = ranked[1:]
    # One trial that varies shows that the seed is used: the rest may sit at a floor, such as 0.
    if all(constant(one.score.values) for one in ranked):
        return f"Its lead cannot be judged, because {SEED_UNUSED}."
    unjudged = sum(one.tied is None for one in others)
    if unjudged == len(others):
        return "With one seed, there is no telling whether its lead is real."
    open_cases = sum(one.tied is True for one in others)
    if unjudged:
        clear = len(others) - open_cases - unjudged
        counts = {"cannot be told from it": open_cases, "can be told from it": clear}
        judged = "".join(f"{count} {words}, " for words, count in counts.items() if count)
        return f"Of the other {len(others)}, {judged}and {unjudged} cannot be judged."
    if len(others) == 1:
        return "The other cannot be told from it." if open_cases else "Its lead is more than noise."
    if not open_cases:
        return "Its lead over every other is more than noise."
    if open_cases == len(others):
        return "None of the others can be told from it, so its lead may be noise."
    return f"{open_cases} of the other {len(others)} cannot be told from it."


def _unranked(sweep: Sweep, trials: list[Trial], metric: str) -> str:
    complete = [trial for trial in trials if trial.state is TrialState.COMPLETE]
    if len(trials) == 1 and scope.final_values(trials[0], scope.TEST_ERROR):
        return f"Trial {trials[0].number}, the only one, has {_result(trials[0], metric)}."
    if complete:
        return f"No trial measured {metric}, so none is ranked; test data never picks a winner."
    states = Counter(trial.state for trial in trials)
    tally = ", ".join(f"{count} {state}" for state, count in states.items())
    opening = "No trial completed" if sweep.state.ended else "No trial has completed yet"
    return f"{opening} ({tally})." if tally else f"{opening}."
