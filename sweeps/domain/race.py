"""`seeds: auto`: the leaders get more seeds, round by round, and those clearly behind drop out.

The race is replayed from the results alone, so the driver, the ledger and the finding agree on it.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from depthsweep.sweeps.domain import sequential
from depthsweep.sweeps.domain.objective import Objective
from depthsweep.sweeps.domain.records import Trial, is_grid
from depthsweep.sweeps.domain.replicates import replicate_seeds
from depthsweep.sweeps.domain.summary import ALPHA, Interval, mean, summarize

LEADERS_OF_A_SEARCH = 8

Scores = Mapping[int, Sequence[float | None]]
"""By trial, one for each seed. Lower is better, and None is a seed that gave no result."""


@dataclass
class Race:
    live: list[int]
    """The trials that have not dropped out, best first."""
    dropped: dict[int, int] = field(default_factory=dict)
    """After how many seeds each did, in the order in which they did."""
    failed: list[int] = field(default_factory=list)
    """Those that dropped out because most of their seeds gave no result."""
    seeds: int = 0
    ending: Literal["ahead", "equal", "max"] | None = None
    margin: float | None = None

    @property
    def order(self) -> list[int]:
        return [*self.live, *reversed(self.dropped)]


def rounds(least: int, most: int) -> list[int]:
    """How many seeds the live trials have after each. Every round waits for its slowest job."""
    counts = [least]
    while counts[-1] < most:
        counts.append(min(most, counts[-1] + max(1, counts[-1] // 4)))
    return counts


def level(entrants: int) -> float:
    """For one two-sided test. The race errs if any rival pushes the truly best trial out."""
    return ALPHA * min(1, 2 / max(1, entrants - 1))


def run(
    scores: Scores, least: int, most: int, margin: float | None, until: float = math.inf
) -> Race:
    """Judges the rounds of fewer seeds than `until`."""
    race = Race(list(scores))
    for count in (count for count in rounds(least, most) if count < until):
        had = {trial: scores[trial][:count] for trial in race.live}
        failed = [t for t in race.live if 2 * sum(s is not None for s in had[t]) < count]
        if len(failed) < len(race.live):
            race.failed += failed
            race.dropped |= dict.fromkeys(failed, count)
            race.live = [trial for trial in race.live if trial not in failed]
        race.live.sort(key=lambda trial: _mean(had[trial]))
        gaps = {t: _gap(had[t], had[race.live[0]], level(len(scores))) for t in race.live[1:]}
        behind = [trial for trial, (low, _) in gaps.items() if low > 0]
        race.dropped |= dict.fromkeys(reversed(behind), count)
        race.live = [trial for trial in race.live if trial not in race.dropped]
        race.seeds = count
        race.margin = bound = _noise(had[t] for t in race.live) if margin is None else margin
        if len(race.live) <= 1:
            race.ending = "ahead"
        elif all(-bound <= gaps[t][0] and gaps[t][1] <= bound for t in race.live[1:]):
            race.ending = "equal"
        elif count == most:
            race.ending = "max"
        if race.ending:
            break
    return race


def _mean(scores: Sequence[float | None]) -> float:
    known = [score for score in scores if score is not None]
    return mean(known) if known else math.inf


def _gap(own: Sequence[float | None], leaders: Sequence[float | None], level: float) -> Interval:
    pairs = zip(own, leaders, strict=False)
    gaps = [a - b for a, b in pairs if a is not None and b is not None]
    if len(gaps) > 1 and (found := summarize(gaps)).sd is not None:
        # Error counts often coincide, so the same gap on every seed must pass a sign test.
        if found.sd <= 1e-9 * abs(found.mean) and 0.5 ** (found.n - 1) > level:
            return -math.inf, math.inf
        t = sequential.critical_t(level, found.n - 1, found.n)
        if math.isfinite(half := t * found.sd / math.sqrt(found.n)):
            return found.mean - half, found.mean + half
    return -math.inf, math.inf


def _noise(scores: Iterable[Sequence[float | None]]) -> float:
    """The standard deviation of one run, which is the margin when the spec gives none."""
    known = ([score for score in own if score is not None] for own in scores)
    spreads = [summarize(own).sd or 0.0 for own in known if own]
    return math.hypot(*spreads) / math.sqrt(len(spreads) or 1)


def exploring_seeds(spec: Mapping[str, Any]) -> int:
    """A search picks its leaders by one seed, which then has no say in their race."""
    return 0 if is_grid(spec) else 1


def of_sweep(spec: Mapping[str, Any], trials: Iterable[Trial], until: float = math.inf) -> Race:
    """From a spec's JSON, which has `seeds: auto`."""
    objective, rule, skipped = Objective.of(spec), spec["seeds"], exploring_seeds(spec)
    seeds = replicate_seeds(spec["seed"], skipped + rule["max"])[skipped:]
    entrants = objective.best_first(trial for trial in trials if trial.confirms is None)
    if skipped:
        top = rule.get("top", LEADERS_OF_A_SEARCH)
        entrants.sort(key=lambda t: (objective.oriented(t.metrics[objective.metric][0]), t.number))
        # One that has raced stays in when the search is extended, however its first seed went.
        entrants[top:] = [trial for trial in entrants[top:] if trial.seeds[1:]]
    scores = {}
    for trial in sorted(entrants, key=lambda trial: trial.number):
        values = map(objective.oriented, trial.metrics[objective.metric])
        scores[trial.number] = list(map(dict(zip(trial.seeds, values, strict=False)).get, seeds))
    return run(scores, rule["min"], rule["max"], rule["margin"], until)
