"""A sweep's effects as the rows that its tables show."""

from typing import Literal, NamedTuple

from depthsweep.sweeps.analysis.effects import Effect, Effects, InteractionMarks
from depthsweep.sweeps.analysis.sentences import rounded


class EffectRow(NamedTuple):
    effect: Effect
    kind: Literal["average", "trend", "at one level"]
    marks: InteractionMarks
    """The finding's, on each row that is an average over the other parameters."""


def effect_rows(found: Effects) -> list[EffectRow]:
    """Each parameter's averages, then its trend, then its effect at each level of another."""
    rows = []
    for name in found.parameters:
        by_level = [effect for effect in found.by_level if effect.parameter == name]
        marks = found.interaction_marks(name)
        rows += [EffectRow(effect, "average", marks) for effect in found.of(name)]
        if trend := found.trend(name):
            rows.append(EffectRow(trend, "trend", marks))
        rows += [EffectRow(effect, "at one level", InteractionMarks()) for effect in by_level]
    return rows


def margin_in_words(found: Effects) -> str | None:
    if found.margin is None:
        return None
    if found.is_margin_given:
        return f"The margin is {found.margin:g}."
    return f"The margin is one run's standard deviation, {rounded(found.margin)}."
