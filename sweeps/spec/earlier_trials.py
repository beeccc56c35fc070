"""Which earlier results a `warm_start` takes from a table or a sweep, and what it leaves out."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from depthsweep.sweeps.domain.records import Trial
from depthsweep.sweeps.domain.states import TrialState
from depthsweep.sweeps.spec.diagnostics import Diagnostics
from depthsweep.sweeps.spec.dimensions import Dimension
from depthsweep.sweeps.spec.run_table import (
    contradicted,
    finished_rows,
    numbers,
    read_csv,
    value_in,
)
from depthsweep.sweeps.spec.scalars import show
from depthsweep.sweeps.spec.space import ABSENT, Space, Values
from depthsweep.sweeps.spec.values import identity
from depthsweep.sweeps.spec.warm_start import EarlierTrials


class Earlier(NamedTuple):
    trials: list[Trial]
    """Those that guide the search."""
    outside: int
    """How many others lie outside the ranges."""
    contradicting: Counter[str]
    """By fixed parameter, how many others had another value of it."""
    unreadable: Mapping[str, str] = {}
    """By parameter, the first of a table's cells that should be a number and is not."""


def _fixed(space: Space, values: Values) -> dict[str, Dimension]:
    """The parameters with one value, less those that have no effect beside these `values`."""
    names = [name for name in space.active(values) if name not in space.varied]
    return {name: space.axes[name].dimension for name in names}


def _lie_in(space: Space, values: Values) -> bool:
    places = (space.varied[name].position(value) for name, value in values.items())
    return bool(values) and ABSENT not in values.values() and None not in places


def from_table(space: Space, table: str, *, strict: bool = True) -> Earlier:
    """Raises `ValueError` for a table without the goal."""
    objective, trials = space.spec.objective, list[Trial]()
    outside, contradicting = 0, Counter[str]()
    names, unreadable = [*space.axes, *objective.needs], dict[str, str]()
    for row in finished_rows(read_csv(table, names), names, list(objective.goals), strict=strict):
        values = {
            n: value_in(row[n], dimension) for n, dimension in space.varied.items() if row.get(n)
        }
        if not _lie_in(space, values):
            outside += 1
            not_numbers = [name for name in values if name not in numbers(row)]
            unreadable = {n: row[n] for n in not_numbers if space.varied[n].ordered} | unreadable
        elif name := contradicted(row, _fixed(space, values)):
            contradicting[name] += 1
        else:
            metrics = {name: [value] for name, value in numbers(row).items()}
            known: dict[str, Any] = {"params": space.nested(values), "metrics": metrics}
            trials.append(Trial(number=len(trials), state=TrialState.COMPLETE, **known))
    return Earlier(trials, outside, contradicting, unreadable)


def trials_in(space: Space, table: str) -> list[Trial]:
    """For a table that was accepted with its sweep."""
    return from_table(space, table, strict=False).trials


def from_sweep(space: Space, searched: Sequence[Trial]) -> Earlier:
    """Of a sweep that tried several values of what is now fixed, only trials with that value count.

    A sweep with one other value throughout, such as fewer epochs, was named for that very reason.
    """
    results = [trial for trial in searched if space.spec.objective.standing(trial)]
    varied_there = {name for name in space.axes if len(_values_of(space, results, name)) > 1}
    trials, outside, contradicting = [], 0, Counter[str]()
    for trial in results:
        if not _lie_in(space, values := space.values_of(trial.params, space.varied)):
            outside += 1
        elif names := [n for n in _differing(space, trial, values) if n in varied_there]:
            contradicting[names[0]] += 1
        else:
            trials.append(trial)
    return Earlier(trials, outside, contradicting)


def _values_of(space: Space, trials: Sequence[Trial], name: str) -> set[str]:
    values = (space.read(trial.params, name) for trial in trials)
    return {identity(value) for value in values if value is not ABSENT}


def _differing(space: Space, trial: Trial, values: Values) -> list[str]:
    fixed = _fixed(space, values)
    theirs = space.values_of(trial.params, fixed)
    return [name for name, value in theirs.items() if fixed[name].position(value) is None]


def notices(space: Space, source: str, earlier: Earlier) -> Iterator[str]:
    """What of the source is not used, and what the rest does not tell."""
    used, left_out = len(earlier.trials), earlier.contradicting.total()
    total = used + earlier.outside + left_out
    for name, count in earlier.contradicting.items():
        yield (
            f"{count} of the {total} runs in {source} {'is' if count == 1 else 'are'} left out, "
            f"because {name} was not {show(space.axes[name].dimension.at(0))} there"
        )
    if earlier.outside == total:
        yield f"none of the finished runs in {source} lies in this space"
    elif earlier.outside:
        other = " other" if left_out else ""
        yield f"{used} of the {total - left_out}{other} runs in {source} lie in this space"
    for name, cell in earlier.unreadable.items():
        yield f"{source} has {show(cell)} as a value of {name}, which is not a plain number"
    if not used:
        return
    if lacking := [name for name in space.varied if not _values_of(space, earlier.trials, name)]:
        yield f"{source} has no values of {', '.join(lacking)}"
    first = earlier.trials[0]
    if names := _differing(space, first, space.values_of(first.params, space.varied)):
        yield f"{source} had other values of {', '.join(names)}, so only its own ranking counts"


def check_tables(space: Space, diagnostics: Diagnostics) -> None:
    path = ("warm_start",)
    for source in space.spec.warm_starts:
        if not isinstance(source, EarlierTrials):
            continue
        if source.table is None:
            advice = "send the spec with `depthsweep submit`, or give the CSV's text as `table`"
            diagnostics.refuse(path, f"the service opens no file or database of yours; {advice}")
            continue
        name = source.name or "the table"
        try:
            earlier = from_table(space, source.table)
        except ValueError as error:
            diagnostics.refuse(path, f"{name} {error}")
            continue
        dropped: Mapping[str, int] = source.left_out or {}
        earlier.contradicting.update({n: count for n, count in dropped.items() if n in space.axes})
        for notice in notices(space, name, earlier):
            diagnostics.warn(path, notice)
