"""How far each run got, by a column such as `epoch` or W&B's `_step`."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise

from depthsweep.service.submission.runs import column_names
from depthsweep.service.submission.runs.roles import Column, Role
from depthsweep.sweeps.spec.imported import Lengths
from depthsweep.sweeps.spec.values import identity
from depthsweep.sweeps.studies.imported.runs import Run

Measured = tuple[Run, float | None]
"""A run with its length, if that was recorded."""

_SHORT = 0.8
"""A run is short below this share of the longest."""


def length_column(columns: Sequence[Column]) -> Column | None:
    """Epochs come before steps, whose number also depends on the batch size."""
    found = [
        column
        for column in columns
        if column.role in (Role.METRIC, Role.BOOKKEEPING)
        and column_names.is_progress(column.name)
        and column.is_numeric
    ]
    return min(found, key=lambda column: "epoch" not in column.name.lower(), default=None)


def furthest(rows: Sequence[Measured]) -> list[Measured]:
    """Without the rows that another continues, as after a resume or in a log of every epoch.

    Rows are of one run if they have the same parameters, and the same seed or else the same name.
    With neither, only their order can show it.
    """
    numbers = _numbers_in_a_log(rows) or [None] * len(rows)
    keys = [_run_of(run, number) for (run, _), number in zip(rows, numbers, strict=True)]
    ends: dict[tuple[str, int | str], float] = {}
    for key, (_, length) in zip(keys, rows, strict=True):
        if key and length is not None:
            ends[key] = max(length, ends.get(key, length))
    return [
        (run, length)
        for key, (run, length) in zip(keys, rows, strict=True)
        if not key or length is None or length == ends[key]
    ]


def _numbers_in_a_log(rows: Sequence[Measured]) -> list[int | None] | None:
    """Each row's run, if every run starts at one step and has its later steps in the next rows."""
    numbers, first = [0], rows[0][1] if rows else None
    for (before, reached), (run, length) in pairwise(rows):
        if length is None or reached is None:
            return None
        if length != first and not (length > reached and run.params == before.params):
            return None
        numbers.append(numbers[-1] + (length == first))
    return [*numbers] if 3 * (numbers[-1] + 1) <= len(rows) else None


def _run_of(run: Run, number: int | None) -> tuple[str, int | str] | None:
    label = (run.name or number) if run.seed is None else run.seed
    has_result = run.state in ("complete", "diverged")
    return (identity(run.params), label) if has_result and label is not None else None


def uneven(rows: Sequence[Measured], column: str) -> Lengths | None:
    """The range of the finished runs' lengths, if their parameters do not account for it."""
    alike = defaultdict(list)
    names = {name for run, _ in rows for name in run.params}
    setting_length = sorted(filter(column_names.sets_length, names))
    for run, length in rows:
        if run.state == "complete" and length is not None:
            alike[identity([run.params.get(name) for name in setting_length])].append(length)
    differing = [own for own in alike.values() if min(own) < _SHORT * max(own)]
    if not differing:
        return None
    return Lengths(column=column, least=min(map(min, differing)), most=max(map(max, differing)))
