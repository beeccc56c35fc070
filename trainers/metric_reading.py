"""How a spec's `metric` says that its goal is to be read."""

import math
from collections.abc import Mapping, Set
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol


class Window(NamedTuple):
    """The last reports of a run: so many, or else that share of them."""

    reports: int | None = None
    share: float = 1.0

    def size(self, reported: int) -> int:
        return min(reported, self.reports or math.ceil(reported * self.share - 1e-9))


class Expression(Protocol):
    @property
    def names(self) -> Set[str]: ...

    def value(self, values: Mapping[str, Any]) -> Any:
        """`values` has each of `names`. Raises `ValueError` where there is no value."""


@dataclass(frozen=True, kw_only=True)
class MetricReading:
    pattern: str | None = None
    """A regular expression whose one group is the goal, in a line that a script prints."""
    file: str | None = None
    """The file that a script writes the goal to, relative to its working folder."""
    expression: Expression | None = None
    """Works the goal out from other metrics and from parameters."""
    step: str | None = None
    """The metric that says how far a run has come."""
    mean_of: Window | None = None
    """The reports whose mean is the result."""
    averages_if_noisy: bool = False
    """Whether a goal that turns out to be a batch's or an episode's is averaged."""
    runs: str | None = None
    """`mean` or `last`, of a script that starts several runs of its logger."""
    needed: tuple[str, ...] = ()
    """Further metrics that the spec names."""
