"""A comparison of groups as tables: one in words for a paper, and one in numbers for programs."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from depthsweep.sweeps.analysis.groups import GroupComparison, typical
from depthsweep.sweeps.analysis.parameters import Setting, is_number, names_in, show, sort_key
from depthsweep.sweeps.report.tables import Table
from depthsweep.sweeps.report.wording import estimate


def paper_table(comparison: GroupComparison) -> Table:
    """A row for each group, rounded to its intervals."""
    groups = comparison.groups
    header = [comparison.heading, comparison.metric, f"difference from {groups[0].name}", "verdict"]
    rows = [
        [
            group.name,
            None if group.mean is None else estimate(group.mean, group.ci95),
            None if group.difference is None else estimate(group.difference, group.difference_ci95),
            group.verdict,
            group.n,
            _tuned_in_words(group.tuned) or None,
        ]
        for group in groups
    ]
    return Table([*header, comparison.counted, "tuned settings"], rows).without_empty_columns()


def exact_table(comparison: GroupComparison) -> Table:
    if comparison.csv:
        return Table(comparison.csv.header, comparison.csv.rows)
    tuned = [typical(group.tuned) for group in comparison.groups]
    names, no_interval = names_in(tuned), (None, None)
    header = [
        *(comparison.heading, "mean", "ci95_low", "ci95_high", "n"),
        *("difference", "difference_ci95_low", "difference_ci95_high", "verdict", "metric"),
    ]
    rows = [
        [
            *(group.name, group.mean, *(group.ci95 or no_interval), group.n),
            *(group.difference, *(group.difference_ci95 or no_interval), group.verdict),
            *(comparison.metric, *map(setting.get, names)),
        ]
        for group, setting in zip(comparison.groups, tuned, strict=True)
    ]
    return Table([*header, *names], rows)


def _tuned_in_words(tuned: Sequence[Setting]) -> str:
    """Each typical value, and how far the searches disagreed on it."""
    parts = []
    for name, value in typical(tuned).items():
        picked = [setting[name] for setting in tuned if name in setting]
        alike = sum(sort_key(other) == sort_key(value) for other in picked)
        part = f"{name}={show(value, 3)}"
        if alike < len(picked) and all(map(is_number, picked)):
            part += f" ({show(min(picked), 3)} to {show(max(picked), 3)})"
        elif alike < len(tuned):
            part = f"{name}={_commonest(picked, alike, len(tuned))}"
        parts.append(part)
    return ", ".join(parts)


def _commonest(picked: Sequence[Any], count: int, searches: int) -> str:
    """Every value that `count` searches picked, so that a tie does not read as a preference."""
    counts = Counter(map(sort_key, picked))
    tied = {sort_key(one): show(one, 3) for one in picked if counts[sort_key(one)] == count}
    each = " each" if len(tied) > 1 else ""
    return f"{' or '.join(tied[key] for key in sorted(tied))} ({count} of {searches}{each})"
