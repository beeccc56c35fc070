"""Named groups of runs, each with its mean and its difference from the first group."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from depthsweep.sweeps.analysis.parameters import Setting, is_number, names_in, sort_key
from depthsweep.sweeps.domain.summary import Interval

Verdict = Literal["better", "worse", "equal", "undecided", "lower", "higher"]
"""`lower` and `higher` are for a metric that has no better direction."""


@dataclass(frozen=True, kw_only=True)
class GroupResult:
    name: str
    mean: float | None
    """None while the group has no result."""
    ci95: Interval | None
    n: int
    difference: float | None = None
    """This group minus the first. The first has none, and no verdict."""
    difference_ci95: Interval | None = None
    verdict: Verdict | None = None
    tuned: Sequence[Setting] = ()
    """The values that each of its searches picked. Empty if nothing was tuned."""


@dataclass(frozen=True)
class Rows:
    """A table of JSON values. None is an empty cell."""

    header: Sequence[str]
    rows: Sequence[Sequence[Any]]


@dataclass(frozen=True, kw_only=True)
class GroupComparison:
    """It is shown as a table and a figure for a paper."""

    heading: str
    """What the groups are, such as a parameter's name."""
    metric: str
    counted: str
    """What `n` counts, such as "seeds" or "searches"."""
    groups: Sequence[GroupResult]
    margin: float | None = None
    """The least difference that matters."""
    csv: Rows | None = None
    """What its CSV file holds, if more than a row for each group."""


def typical(tuned: Sequence[Setting]) -> Setting:
    """The median of each number and the commonest of other values; always one that was picked."""
    found = {}
    for name in names_in(tuned):
        values = sorted((setting[name] for setting in tuned if name in setting), key=sort_key)
        if all(map(is_number, values)):
            found[name] = values[(len(values) - 1) // 2]
        else:
            counts = Counter(map(sort_key, values))
            found[name] = max(values, key=lambda value: counts[sort_key(value)])
    return found
