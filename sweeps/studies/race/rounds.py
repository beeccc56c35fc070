"""A race gives seeds to its leader and to each rival that may still be better by the margin.

Each round is judged from all results so far, and from nothing else. So a rival that has rested
comes back when the leader turns out worse than it looked.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from statistics import fmean, geometric_mean

from depthsweep.sweeps.studies.race.gaps import Gap, Results, deviation, gaps_to

SEEDS_OF_A_WINNER = 10
"""With its 5 fresh ones, these show a collapse of one run in five over 96% of the time."""
_LEADERS_FOR_NOISE = 3
_ALARMING_T = 3.0
"""A rerun of a steady trial is this many standard errors worse about once in 100 races."""


@dataclass(frozen=True)
class Standing:
    leader: int
    gaps: dict[int, Gap]
    margin: float

    @property
    def open_rivals(self) -> list[int]:
        """Those that may be better than the leader by more than the margin."""
        return [t for t, gap in self.gaps.items() if not gap.mean >= gap.lead_needed(self.margin)]

    @property
    def is_settled(self) -> bool:
        return not self.open_rivals

    @property
    def is_ahead_of_all(self) -> bool:
        return all(gap.is_behind for gap in self.gaps.values())

    def seeds_wanted(self, tried: Mapping[int, int], least: int, most: int) -> dict[int, int]:
        """The next round: the new total of each trial that has `tried` fewer seeds than that."""
        if running := self.open_rivals:
            # Those with the fewest seeds catch up first.
            running.append(self.leader)
            total = next_count(min(tried[trial] for trial in running), least, most)
            totals = dict.fromkeys(running, total)
        else:
            totals = {self.leader: min(SEEDS_OF_A_WINNER, most)} if self.gaps else {}
        return {trial: total for trial, total in totals.items() if total > tried[trial]}


def next_count(seeds: int, least: int, most: int) -> int:
    return min(most, max(least, seeds + max(1, seeds // 4)))


def judge(
    results: Mapping[int, Results], margin: float | None, leader: int | None = None
) -> Standing:
    """The leader is the trial with the best mean, unless one is given."""
    order = sorted(results, key=lambda t: fmean(results[t].values()) if results[t] else math.inf)
    if margin is None:
        margin = _noise([deviation(results[trial]) for trial in order])
    leader = order[0] if leader is None else leader
    return Standing(leader, gaps_to(leader, results), margin)


def _noise(spreads: list[float]) -> float:
    """One run's standard deviation among the leaders, or in all trials if that is more.

    One erratic trial must not make every difference look negligible, so it is played down.
    """
    of_leaders = [spread for spread in spreads[:_LEADERS_FOR_NOISE] if spread]
    of_all = fmean(sorted(spreads)[:-1] or [0.0])
    return max(geometric_mean(of_leaders), of_all) if of_leaders else of_all


def with_rerun(results: Results, rerun: list[float]) -> Results:
    """A rerun counts in the race only if it is far worse than the trial's first seeds promised.

    Otherwise it must pick nothing, or its score would be flattered too.
    """
    first = {seed: score for seed, score in results.items() if 0 <= seed < SEEDS_OF_A_WINNER}
    if len(first) < 2 or not rerun:
        return results
    error = deviation(first) * math.sqrt(1 / len(first) + 1 / len(rerun))
    if fmean(rerun) - fmean(first.values()) <= _ALARMING_T * error:
        return results
    return {**results, **{-1 - index: score for index, score in enumerate(rerun)}}
