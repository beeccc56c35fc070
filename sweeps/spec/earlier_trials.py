"""The rows of a `warm_start` table as trials in a spec's space."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from depthsweep.sweeps.domain.records import Trial
from depthsweep.sweeps.domain.states import TrialState
from depthsweep.sweeps.spec.findings import Findings
from depthsweep.sweeps.spec.scalars import number
from depthsweep.sweeps.spec.space import ABSENT, Space
from depthsweep.sweeps.spec.warm_start import EarlierTrials, Row, finished_rows, numbers

_WORDS = {"true": True, "false": False, "none": None, "null": None}


def _rows(space: Space, table: str) -> list[Row]:
    objective = space.spec.objective
    return finished_rows(table, [*space.varied, *objective.needs], list(objective.goals))


def trials_in(space: Space, table: str) -> list[Trial]:
    """Those that lie in the space. Raises `ValueError` for a table without the goal."""
    trials: list[Trial] = []
    for row in _rows(space, table):
        values = {
            name: next((v for v in _readings(row[name]) if one.position(v) is not None), ABSENT)
            for name, one in space.varied.items()
            if row.get(name)
        }
        if values and ABSENT not in values.values():
            metrics = {name: [value] for name, value in numbers(row).items()}
            known: dict[str, Any] = {"params": space.nested(values), "metrics": metrics}
            trials.append(Trial(number=len(trials), state=TrialState.COMPLETE, **known))
    return trials


def _readings(cell: str) -> Iterator[Any]:
    """A table has no types, so a cell is whichever of these the parameter can be."""
    with suppress(ValueError):
        yield number(cell)
    if cell.lower() in _WORDS:
        yield _WORDS[cell.lower()]
    yield cell
    with suppress(ValueError, RecursionError):
        if cell.startswith(("[", "{")):
            yield json.loads(cell)


def check_tables(space: Space, findings: Findings) -> None:
    path = ("warm_start",)
    for source in space.spec.warm_starts:
        if not isinstance(source, EarlierTrials):
            continue
        if source.table is None:
            advice = "send the spec with `depthsweep submit`, or give the CSV's text as `table`"
            findings.refuse(path, f"the service opens no file or database of yours; {advice}")
            continue
        name = source.name or "the table"
        try:
            rows, used = _rows(space, source.table), len(trials_in(space, source.table))
        except ValueError as error:
            findings.refuse(path, f"{name} {error}")
            continue
        if not used:
            findings.warn(path, f"none of the finished runs in {name} lies in this space")
        elif used < len(rows):
            findings.warn(path, f"{used} of the {len(rows)} runs in {name} lie in this space")
        if rows and (lacking := [n for n in space.varied if not any(r.get(n) for r in rows)]):
            findings.warn(path, f"{name} has no values of {', '.join(lacking)}")
