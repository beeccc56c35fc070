"""A spec's `variants`: named alternatives, each of which is compared with the first."""

from typing import Annotated

from pydantic import Field, JsonValue

from depthsweep.sweeps.spec.fields import Line
from depthsweep.sweeps.spec.limits import MAX_RULES
from depthsweep.sweeps.spec.parameter import Section
from depthsweep.sweeps.spec.scalars import AS_REAL

MOST_VARIANTS = 30


class Variant(Section):
    """How one alternative differs from the rest of the spec."""

    set: dict[Line, JsonValue] = Field(default_factory=dict, max_length=MAX_RULES)
    """Values of parameters, by dotted name."""
    commit: Line | None = None
    """A git revision of the project, to run in place of the working tree."""
    false_win_rate: Annotated[float, Field(gt=0, le=0.025), AS_REAL] | None = None
    """The chance to be called better if it is not. `ab` sets it, and it is judged by the goal."""


Variants = Annotated[dict[Line, Variant], Field(min_length=2, max_length=MOST_VARIANTS)]
