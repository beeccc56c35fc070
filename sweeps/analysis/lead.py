"""Whether the winner's lead is more than noise, how large it is, and what would settle it."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from depthsweep.sweeps.analysis import inference, scope
from depthsweep.sweeps.analysis.compare import SEED_UNUSED, constant, differences, rounding
from depthsweep.sweeps.analysis.ranking import Ranked
from depthsweep.sweeps.analysis.sentences import amount
from depthsweep.sweeps.domain import race
from depthsweep.sweeps.domain.records import Sweep, Trial, has_auto_seeds
from depthsweep.sweeps.domain.states import SweepState
from depthsweep.sweeps.domain.summary import summarize
from depthsweep.sweeps.spec.limits import MAX_SEEDS

_SEEDS_TO_START = 5


class Verdict(NamedTuple):
    text: str = ""
    seeds: int | None = None
    """The total to extend the sweep to, if that would settle it."""


def _joined(parts: Sequence[Verdict]) -> Verdict:
    seeds = next(filter(None, (part.seeds for part in parts)), None)
    return Verdict(" ".join(part.text for part in parts if part.text), seeds)


def verdict(sweep: Sweep, trials: Sequence[Trial], ranked: Sequence[Ranked]) -> Verdict:
    # One trial that varies shows that the seed is used: the rest may sit at a floor, such as 0.
    repeated = [one.score.values for one in ranked if one.score.n > 1]
    if repeated[1:] and all(map(constant, repeated)):
        return Verdict(f"Its lead cannot be judged, because {SEED_UNUSED}.")
    if has_auto_seeds(sweep.spec):
        return _joined(
            [Verdict(one) if isinstance(one, str) else one for one in _of_race(sweep, trials)]
        )
    pair = ranked[0].trial, ranked[1].trial
    gap = _gap(sweep, trials, *pair, math.comb(len(ranked), 2), ranked[1].tied is not False)
    return _joined([Verdict(_rivals(ranked[1:])), gap])


def _of_race(sweep: Sweep, trials: Sequence[Trial]) -> Iterator[str | Verdict]:
    if sweep.state is not SweepState.FINISHED:
        yield "Its lead has not been settled."
        return
    metric, found = scope.objective(sweep)[0], race.of_sweep(sweep.spec, trials)
    judged = [trial for trial in found.order if trial not in found.failed]
    others = f"{len(found.live) - 1} other{'s' * (len(found.live) > 2)}"
    if found.ending == "equal":
        margin = amount(sweep, metric, found.margin or 0.0)
        yield f"After {found.seeds} seeds, it and {others} are equal within {margin} in {metric}."
    elif found.ending == "max":
        yield f"At the limit of {found.seeds} seeds, {others} cannot be told from it."
    elif judged[1:]:
        rivals = "the search's other leaders" if race.exploring_seeds(sweep.spec) else "every other"
        yield f"After {found.seeds} seeds it is ahead of {rivals}."
    if judged[1:]:
        comparisons = inference.ALPHA / race.level(len(found.order))
        yield _gap(sweep, trials, judged[0], judged[1], comparisons, found.ending == "max")
    for trial in found.failed:
        yield f"Trial {trial} was not judged, since most of its seeds failed."


def _rivals(others: Sequence[Ranked]) -> str:
    unjudged = sum(one.tied is None for one in others)
    if unjudged == len(others):
        if any(one.score.n == 1 for one in others):
            return "With one seed, there is no telling whether its lead is real."
        return "Its lead is the same on every seed, but they are too few to test it."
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


def _gap(
    sweep: Sweep,
    trials: Sequence[Trial],
    first: int,
    second: int,
    comparisons: float,
    is_open: bool,
) -> Verdict:
    by_number, metric = {trial.number: trial for trial in trials}, scope.objective(sweep)[0]
    best = by_number[first]
    raced = has_auto_seeds(sweep.spec)
    picking = race.exploring_seeds(sweep.spec) if raced else 0
    if not (gaps := differences(best, by_number[second], metric)[picking:]):
        return Verdict()
    gap = summarize(gaps)
    if abs(gap.mean) <= rounding(best.metrics[metric]):
        return Verdict(f"Trial {second} has the same {metric}.")
    text = f"Trial {second} is next, {amount(sweep, metric, abs(gap.mean))} behind in {metric}"
    takes_no_seeds = sweep.spec.get("folds") or sweep.spec.get("pbt")
    if not is_open or sweep.state is not SweepState.FINISHED or takes_no_seeds:
        return Verdict(f"{text}.")
    least = max(gap.n, sweep.spec["seeds"]["max"] if raced else 0) + 1
    if gap.n == 1 and not raced:
        seeds, outcome = _SEEDS_TO_START, f"{_SEEDS_TO_START} seeds would show the noise"
    else:
        if constant(gaps) or not gap.sd:  # Which leaves only a sign test.
            seeds = max(least, math.floor(2 + math.log2(comparisons / inference.ALPHA)))
        else:
            effect = abs(gap.mean) / gap.sd
            seeds = inference.seeds_to_settle(effect, comparisons, least, MAX_SEEDS) or 0
        if not 0 < seeds <= MAX_SEEDS:
            return Verdict(f"{text}, which even {MAX_SEEDS} seeds would hardly settle.")
        outcome = f"about {seeds} seeds would settle that"
    if best.confirms is not None:
        return Verdict(f"{text}; {outcome}, as confirm.seeds.")
    return Verdict(f"{text}; {outcome}: `depthsweep extend {sweep.id} --seeds {seeds}`.", seeds)
