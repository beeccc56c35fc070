"""How a spec's `metric` says that its goal is to be read."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class MetricReading:
    pattern: str | None = None
    """A regular expression whose one group is the goal, in a line that a script prints."""
