"""How far each rival is behind a race's leader, with bounds that hold however often one looks."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from statistics import fmean

from depthsweep.sweeps.domain import sequential
from depthsweep.sweeps.domain.summary import ALPHA, summarize

Results = Mapping[int, float]
"""One trial's scores, by the index of the seed. Lower is better."""
_BORROWED_DF = 12
"""How many degrees of freedom the other trials' noise counts for, at most."""


@dataclass(frozen=True)
class Gap:
    mean: float
    """The rival's mean less the leader's."""
    error: float
    """Its standard error; infinite if the seeds are too few to tell."""
    df: float
    seeds: int
    """Those of the trial that has fewer."""
    level: float
    """The chance that each of its bounds may have of ever being wrong."""

    @property
    def is_behind(self) -> bool:
        return self.mean > self._half_width

    @property
    def possible_advantage(self) -> float:
        """The most by which the rival may in truth be better than the leader."""
        return self._half_width - self.mean

    def lead_needed(self, margin: float) -> float:
        """The `mean` from which on the rival cannot be better than the leader by the margin.

        This is Kim and Nelson's (2001) boundary, which falls to 0 as seeds are added. The
        confidence sequence decides sooner where the margin is small beside the gap.
        """
        by_sequence = self._half_width - margin
        if not margin or math.isinf(self.error):
            return by_sequence
        evidence = self.df / 2 * ((2 * self.level) ** (-2 / self.df) - 1)
        return min(by_sequence, evidence * self.error * self.error / margin - margin / 2)

    @property
    def _half_width(self) -> float:
        t = sequential.critical_t(2 * self.level, self.df, max(1, self.seeds))
        return t * self.error if math.isfinite(t) else math.inf


def level(entrants: int) -> float:
    """For one bound. A race errs if any one rival pushes the truly best trial out."""
    return ALPHA / max(2, entrants - 1)


def deviation(results: Results) -> float:
    return (summarize(list(results.values())).sd or 0.0) if results else 0.0


def gaps_to(leader: int, results: Mapping[int, Results]) -> dict[int, Gap]:
    """Every seed counts. Those that two trials share cancel as far as the trials move together."""
    ours, chance = results[leader], level(len(results))
    rivals = {trial: own for trial, own in results.items() if trial != leader}
    unknown = Gap(0.0, math.inf, 1, 0, chance)
    measured = {trial: own for trial, own in results.items() if len(own) > 1}
    if leader not in measured:
        return dict.fromkeys(rivals, unknown)
    means = {trial: fmean(own.values()) for trial, own in measured.items()}
    spreads = {trial: deviation(own) for trial, own in measured.items()}
    # Poor trials are often far steadier or far wilder than good ones.
    better = sorted(means, key=means.__getitem__)[: max(4, len(means) // 2)]
    typical = math.hypot(*(spreads[trial] for trial in better)) / math.sqrt(len(better))
    links = {t: _correlation(own, ours) for t, own in measured.items() if t != leader}
    weight = sum(df for _, df in links.values())
    typical_link = sum(link * df for link, df in links.values()) / (weight or 1)

    def gap(trial: int) -> Gap:
        own, (link, link_df) = measured[trial], links[trial]
        seeds = min(len(own), len(ours))
        others = (t for t in better if t not in (trial, leader))
        borrowed = min(_BORROWED_DF, sum(len(measured[t]) - 1 for t in others))
        a, b = (_error(spreads[t], len(measured[t]), typical, borrowed) for t in (trial, leader))
        link = (link * link_df + typical_link * borrowed) / (link_df + borrowed or 1)
        link *= len(own.keys() & ours.keys()) / math.sqrt(len(own) * len(ours))
        error = math.hypot(a - b, math.sqrt(2 * a * max(0.0, 1 - link)) * math.sqrt(b))
        mean = means[trial] - means[leader]
        # Error counts often coincide, so the same gap on every seed must pass a sign test.
        if error <= 1e-6 * max(a, b) and 0.5**seeds > chance:
            error = math.inf
        return Gap(mean, error, seeds - 1 + borrowed, seeds, chance)

    return {trial: gap(trial) if trial in measured else unknown for trial in rivals}


def _error(spread: float, seeds: int, typical: float, borrowed: int) -> float:
    """Of one trial's mean. A small spread may be luck, so it is raised towards the typical one."""
    share = borrowed / (borrowed + seeds - 1)
    blended = math.hypot(spread * math.sqrt(1 - share), typical * math.sqrt(share))
    return max(spread, blended) / math.sqrt(seeds)


def _correlation(a: Results, b: Results) -> tuple[float, int]:
    """Over the seeds that both have, with its degrees of freedom."""
    shared = a.keys() & b.keys()
    if len(shared) < 2:
        return 0.0, 0
    units = []
    for own in a, b:
        centre = fmean(values := [own[seed] for seed in shared])
        length = math.dist(values, [centre] * len(values)) or math.inf
        units.append([(value - centre) / length for value in values])
    return sum(x * y for x, y in zip(*units, strict=True)), len(shared) - 1
