"""Reads the files, folders and databases that `warm_start` names, on the machine that has them."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from depthsweep.service.submission.runs import sources
from depthsweep.sweeps.domain.objective import Objective
from depthsweep.sweeps.spec.diagnostics import spelling
from depthsweep.sweeps.spec.dimensions import Choice
from depthsweep.sweeps.spec.limits import MAX_EARLIER_TRIALS
from depthsweep.sweeps.spec.run_table import (
    Row,
    RunTable,
    as_text,
    contradicted,
    finished_rows,
    numbers,
)
from depthsweep.sweeps.spec.settings import read_parts
from depthsweep.sweeps.spec.warm_start import EarlierTrials


def as_overrides(raw: bytes, overrides: Sequence[str], folders: Sequence[Path]) -> list[str]:
    """One that puts their tables into the spec, which then reruns without them; or none."""
    if not (parts := read_parts(raw, overrides)):
        return []
    spec, named = parts[0], parts[0].warm_starts
    if all(isinstance(source, str) or source.table is not None for source in named):
        return []
    parameters = dict(_parameters(parts[1]))
    read = [
        source if isinstance(source, str) else _read(source, parameters, spec.objective, folders)
        for source in named
    ]
    return [f"warm_start={json.dumps(read)}"]


def _parameters(group: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each one's dotted name, and its entry as the spec gives it."""
    parameters = group.get("parameters")
    for name, entry in parameters.items() if isinstance(parameters, dict) else ():
        yield prefix + name, entry
        if isinstance(entry, dict):
            yield from _parameters(entry, f"{prefix}{name}.")


def _read(
    source: EarlierTrials,
    parameters: Mapping[str, Any],
    objective: Objective,
    folders: Sequence[Path],
) -> dict[str, Any]:
    if source.table is not None:
        return source.model_dump()
    given, part = (
        source.source or source.csv or source.optuna or "",
        source.study or source.experiment,
    )
    name, names = source.name or part or sources.name_of(given), [*parameters, *objective.needs]
    with sources.errors_of(name, "warm_start"):
        table = sources.read(given, names, part, folders)
        if table.directions:
            _match_goals(table, objective.goals)
        rows = finished_rows(table, names, list(objective.goals))
        if not rows:
            raise ValueError(f"has no finished run with a value of {objective.metric}")
    rows.sort(key=lambda row: objective.oriented(numbers(row)[objective.metric]))
    if len(rows) <= MAX_EARLIER_TRIALS:
        return {"name": name, "table": as_text(rows)}
    # Runs that the service would leave out must not take the places of those that it can use.
    fixed = dict(_fixed(parameters))
    reasons = [contradicted(row, fixed) for row in rows]
    usable = [row for row, reason in zip(rows, reasons, strict=True) if reason is None]
    left_out = Counter(filter(None, reasons)) if usable else None
    return {"name": name, "table": as_text(_sample(usable or rows)), "left_out": left_out or None}


def _match_goals(table: RunTable, goals: Mapping[str, str]) -> None:
    """Give a study's goals the titles of ours: by name if it has all of those, else in order."""
    titles = list(table.directions)
    is_unnamed = titles[0] in ("value", "values_0")
    names = [] if is_unnamed else [title.partition("_")[2] for title in titles]
    named = {spelling(name, goals): place for place, name in enumerate(names)}
    is_reordered = any(named.get(goal, place) != place for place, goal in enumerate(goals))
    if named.keys() >= goals.keys():
        titles = [titles[named[goal]] for goal in goals]
    elif names and (is_reordered or len(names) != len(goals)):
        raise ValueError(f"has the goals {', '.join(names)}, and this has {', '.join(goals)}")
    theirs = [table.directions[title] for title in titles]
    if theirs != (ours := list(goals.values())):
        raise ValueError(f"was to {' and '.join(theirs)}, and this is to {' and '.join(ours)}")
    # Under these titles, a user attribute that has a goal's name comes first.
    places = [table.titles.index(title) for title in titles]
    for k, place in enumerate(places):
        table.titles[place] = f"values_{k}" if len(goals) > 1 else "value"


def _fixed(parameters: Mapping[str, Any]) -> Iterator[tuple[str, Choice]]:
    """The parameters that plainly have one value. The service, which has the trainer, finds all."""
    for name, entry in parameters.items():
        if not isinstance(entry, dict | list):
            yield name, Choice([entry])
        elif isinstance(entry, dict) and entry.keys() == {"value"}:
            yield name, Choice([entry["value"]])


def _sample(best_first: list[Row]) -> list[Row]:
    """The best, and an even sample of the rest."""
    if len(best_first) <= MAX_EARLIER_TRIALS:
        return best_first
    best, rest = best_first[: MAX_EARLIER_TRIALS // 4], best_first[MAX_EARLIER_TRIALS // 4 :]
    room = MAX_EARLIER_TRIALS - len(best)
    return best + [rest[k * len(rest) // room] for k in range(room)]
