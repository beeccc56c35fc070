"""What a spec asks for: its `metric` or `metrics`, and its `constraints`."""

import re
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    model_validator,
)

from depthsweep.sweeps.spec.fields import Line, stored_if_used
from depthsweep.sweeps.spec.parameter import Section
from depthsweep.sweeps.spec.scalars import AS_REAL, one_of
from depthsweep.trainers.metric_reading import MetricReading

Goal = Literal["minimize", "maximize"]
MetricSummary = Literal["last", "best"]


def _one_group(pattern: str) -> str:
    try:
        groups = re.compile(pattern).groups
    except (re.error, RecursionError, OverflowError) as error:
        raise ValueError(f"is not a regular expression: {error}") from None
    if groups != 1:
        raise ValueError(rf"has {groups} groups, and needs one around the number: Loss: (\S+)")
    return pattern


class Metric(Section):
    """What the search, early stopping and the ranking look at."""

    name: Line = "val_error"
    goal: Annotated[Goal, one_of(Goal, minimise="minimize", maximise="maximize")] = "minimize"
    target: Annotated[float, AS_REAL] | None = None
    """No new trial starts once a complete one has reached this."""
    summary: Annotated[MetricSummary, one_of(MetricSummary)] = stored_if_used("last")
    """Which of a replicate's epochs is its result."""
    pattern: Annotated[str, Field(max_length=1000), AfterValidator(_one_group)] | None = (
        stored_if_used(None)
    )
    """A regular expression whose one group is the metric, in a line that a script prints."""
    on_test_data: bool = stored_if_used(False)
    """Allows a goal with `test` in its name. Every finding then says so."""

    @property
    def best(self) -> str | None:
        """Which way is better, if the result is the best epoch's."""
        return self.goal if self.summary == "best" else None

    @property
    def reading(self) -> MetricReading:
        return MetricReading(pattern=self.pattern)


class Bounds(Section):
    """On the mean of a trial's seeds. Both ends are allowed."""

    min: Annotated[float, AS_REAL] | None = None
    max: Annotated[float, AS_REAL] | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.min is None and self.max is None:
            raise ValueError("give min or max, as in {max: 1e6}")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError("min is above max")
        return self
