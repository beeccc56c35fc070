"""How many seeds would probably settle a race that has reached its limit."""

import math
from dataclasses import replace
from statistics import NormalDist
from typing import NamedTuple

from depthsweep.sweeps.spec.limits import MAX_SEEDS
from depthsweep.sweeps.studies.race.gaps import Gap
from depthsweep.sweeps.studies.race.rounds import Standing, next_count

_CHANCE = 0.85
"""The forecast is rough, so this is above the 4 in 5 that it should deliver."""


class Forecast(NamedTuple):
    limit: int
    runs: int
    """Those that it is expected to add. Most rivals are settled before the limit."""


def to_settle(standing: Standing, most: int) -> Forecast | None:
    """With a new limit above `most`; None if even the highest is unlikely to do."""
    gaps, total = [standing.gaps[rival] for rival in standing.open_rivals], most
    runs, chances = 0.0, [0.0] * len(gaps)
    while total < MAX_SEEDS:
        before, total = total, next_count(total, total, MAX_SEEDS)
        still_running = 1 - math.prod(chances) + sum(1 - chance for chance in chances)
        runs += (total - before) * still_running
        chances = [_chance(gap, standing.margin, total) for gap in gaps]
        if math.prod(chances) >= _CHANCE:
            return Forecast(total, math.ceil(runs))
    return None


def _chance(gap: Gap, margin: float, total: int) -> float:
    """That one of the two trials is then far enough ahead of the other."""
    if math.isinf(gap.error):  # Their gap has not varied, so only a sign test is left to pass.
        return float(0.5**total <= gap.level)
    share = min(1.0, gap.seeds / total)
    later = replace(
        gap, error=gap.error * math.sqrt(share), df=gap.df + total - gap.seeds, seeds=total
    )
    needed, spread = later.lead_needed(margin), gap.error * math.sqrt(1 - share)
    if needed <= 0 or not spread:
        return float(needed <= abs(gap.mean))
    # The leader was picked for its lead, so only half of that is expected of further seeds.
    mean = NormalDist(gap.mean * (1 + share) / 2, spread)
    return 1 - mean.cdf(needed) + mean.cdf(-needed)
