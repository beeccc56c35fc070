"""How a race ended, in words."""

import math

from depthsweep.sweeps.analysis.sentences import amount
from depthsweep.sweeps.domain.records import Sweep
from depthsweep.sweeps.spec.model import spec_of
from depthsweep.sweeps.studies.race.rounds import Standing


def of_ending(sweep: Sweep, standing: Standing, seeds: int) -> str:
    """`seeds` are those that the leader raced on."""
    spec = spec_of(sweep)
    rivals = "the search's other leaders" if spec.exploring_seeds else "every other"
    if standing.is_ahead_of_all:
        return f"After {seeds} seeds it is ahead of {rivals}."
    if standing.is_settled:
        margin = amount(sweep, spec.metric.name, standing.margin)
        best = "the best of the search's leaders" if spec.exploring_seeds else "the best"
        return f"After {seeds} seeds it is within {margin} of {best}."
    gaps = [standing.gaps[rival] for rival in standing.open_rivals]
    others = "1 other" if len(gaps) == 1 else f"{len(gaps)} others"
    if math.isinf(advantage := max(gap.possible_advantage for gap in gaps)):
        return f"After {seeds} seeds, {others} may still be better."
    most = amount(sweep, spec.metric.name, advantage)
    return f"After {seeds} seeds, {others} may still be better, by up to {most}."


def promise(sweep: Sweep, standing: Standing) -> str:
    """What more seeds will do, to follow the word "will"."""
    if not standing.margin:
        return "probably show which trial is the best"
    margin = amount(sweep, spec_of(sweep).metric.name, standing.margin)
    return f"probably find a trial within {margin} of the best"
