"""Whether the winner's lead is more than noise."""

from collections.abc import Sequence

from depthsweep.sweeps.analysis.compare import SEED_UNUSED, constant
from depthsweep.sweeps.analysis.ranking import Ranked


def of_copies(ranked: Sequence[Ranked]) -> str | None:
    """If no trial varies by seed. One that does is enough, as the rest may sit at a floor."""
    repeated = [row.score.values for row in ranked if row.score.n > 1]
    if len(repeated) > 1 and all(map(constant, repeated)):
        return f"Its lead cannot be judged, because {SEED_UNUSED}."
    return None


def in_words(ranked: Sequence[Ranked]) -> str:
    if copies := of_copies(ranked):
        return copies
    others = ranked[1:]
    if all(row.tied is None for row in others):
        if any(row.score.n == 1 for row in ranked):
            return "With one seed, there is no telling whether its lead is real."
        return "Its lead is the same on every seed, but they are too few to test it."
    if not (rivals := [row for row in others if row.tied is not False]):
        return f"Its lead{' over every other' if others[1:] else ''} is more than noise."
    if len(rivals) == 1:
        return f"Trial {rivals[0].trial} may be as good."
    if len(rivals) == len(others):
        return "Any of the others may be as good."
    return f"{len(rivals)} of the others may be as good."
