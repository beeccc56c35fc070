"""A spec's `warm_start`: earlier sweeps by their ids, and other tools' trials as a table."""

import csv
import io
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Annotated, Any, Self

from pydantic import (
    SerializerFunctionWrapHandler,
    TypeAdapter,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    model_serializer,
    model_validator,
)

from depthsweep.sweeps.spec.fields import Line
from depthsweep.sweeps.spec.findings import spelling
from depthsweep.sweeps.spec.parameter import Section
from depthsweep.sweeps.spec.scalars import number

Row = dict[str, str]
_PREFIX = re.compile(r"^(params_|user_attrs_|params\.|metrics\.|config[./]|summary[./])")
_MOST_SOURCES = 20


class EarlierTrials(Section):
    """Results from another tool. The client reads a file or a study, and sends it as `table`."""

    csv: str | None = None
    """A file with a row for each run, and a column for each parameter and metric."""
    optuna: str | None = None
    """An Optuna storage: a SQLite file, or a database's URL."""
    study: Line | None = None
    """Its study, if it has several."""
    table: str | None = None
    """The text of such a CSV file."""
    name: Line | None = None
    """What messages call the table."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if [self.csv, self.optuna, self.table].count(None) != 2:
            raise ValueError("give one of csv, optuna and table")
        return self

    @model_serializer(mode="wrap")
    def _compact(self, handler: SerializerFunctionWrapHandler) -> Any:
        return {key: value for key, value in handler(self).items() if value is not None}


Source = Line | EarlierTrials
_ID = TypeAdapter(Line)


def _source(given: Any) -> Source:
    if isinstance(given, str) and given.lower().endswith((".csv", ".tsv")):
        return EarlierTrials(csv=given)
    if isinstance(given, str) and re.search(r"://|\.(db|sqlite3?)$", given):
        return EarlierTrials(optuna=given)
    if isinstance(given, dict | EarlierTrials):
        return EarlierTrials.model_validate(given)
    return _ID.validate_python(given)


def _sources(given: Any, handler: ValidatorFunctionWrapHandler) -> Any:
    """So that a mistake is told for the form that was meant, and not for each."""
    if isinstance(given, list) and len(given) > _MOST_SOURCES:
        raise ValueError(f"more than {_MOST_SOURCES} entries")
    return list(map(_source, given)) if isinstance(given, list) else _source(given)


WarmStart = Annotated[Source | list[Source], WrapValidator(_sources)]


def finished_rows(text: str, names: Collection[str], goals: Sequence[str]) -> list[Row]:
    """The columns of these parameters and metrics. Raises `ValueError` if a goal has none."""
    if not (text := text.removeprefix("\ufeff").strip()):
        raise ValueError("is empty")
    delimiter = max(",;\t", key=text.partition("\n")[0].count)
    try:
        titles, *lines = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter)
    except csv.Error as error:
        raise ValueError(f"cannot be read as CSV: {error}") from None
    states = {"state", "status"} - {*names}
    columns = _columns([title.strip() for title in titles], {*names, *goals, *states}, goals)
    if missing := [goal for goal in goals if goal not in columns]:
        raise ValueError(f"has no column {missing[0]}; it has {', '.join(titles)[:300]}")
    rows = []
    for line in lines:
        row = {name: line[k].strip() for name, k in columns.items() if k < len(line)}
        if delimiter != ",":  # As a spreadsheet saves it where decimals have a comma.
            row = {k: re.sub(r"^(-?\d+),(\d+([eE].+)?)$", r"\1.\2", v) for k, v in row.items()}
        ends = {row.pop(name, "complete").lower() for name in states}
        if ends <= {"complete", "completed", "finished"} and numbers(row).keys() >= {*goals}:
            rows.append(row)
    return rows


def _columns(titles: list[str], names: Collection[str], goals: Sequence[str]) -> dict[str, int]:
    found: dict[str, int] = {}
    for bare in (titles, [_PREFIX.sub("", title) for title in titles]):
        named = {spelling(title, names): k for k, title in reversed(list(enumerate(bare)))}
        found = {name: k for name, k in named.items() if name} | found
    # Optuna has no names for its goals.
    for place, goal in enumerate(goals):
        if (title := f"values_{place}" if goals[1:] else "value") in titles:
            found.setdefault(goal, titles.index(title))
    return dict(sorted(found.items(), key=lambda pair: pair[1]))


def numbers(row: Mapping[str, str]) -> dict[str, float]:
    return {name: float(v) for name, cell in row.items() for v in _as_number(cell)}


def _as_number(cell: str) -> Iterator[float]:
    with suppress(ValueError):
        yield number(cell)


def as_text(rows: Sequence[Row]) -> str:
    text = io.StringIO()
    writer = csv.DictWriter(text, list({name: 0 for row in rows for name in row}))
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()
