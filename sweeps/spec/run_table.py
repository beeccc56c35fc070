"""A table of another tool's runs: its cells as text, read from CSV as people save it."""

import ast
import csv
import io
import json
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from depthsweep.sweeps.spec.diagnostics import normalize_name, spelling
from depthsweep.sweeps.spec.dimensions import Dimension
from depthsweep.sweeps.spec.limits import MAX_TABLE_CELLS, MAX_TABLE_RUNS
from depthsweep.sweeps.spec.scalars import number, show
from depthsweep.sweeps.spec.space import ABSENT

Row = dict[str, str]
PREFIX = re.compile(r"^(params_|user_attrs_|params\.|metrics\.|config[./]|summary[./])")
FINISHED = {"complete", "completed", "finished", "done", "ok", "success", "succeeded", "terminated"}
UNCLEAR_NUMBER = re.compile(r"\(?[-+−$€£]?\d[\d.,'\u2019\s]*[%$€£]?\)?-?")
"""If it is no plain number, such a cell is `1,234` or `95%`, and must not pass for a blank."""

_DELIMITER_LINE = re.compile(r'"?sep=(.)"?[,;\t]*(\r\n?|\n)', re.IGNORECASE)
_DECIMAL_COMMA = re.compile(r"^([-+−]?\d+),(\d+([eE][-+]?\d+)?)$")
_NOT_FINITE = re.compile(r"(?<=: )(-?inf|nan)(?=[,}])")
_FOOTER = re.compile(r"(grand )?totals?:?|sum:?|average:?|mean:?", re.IGNORECASE)
_GROUPS = ("config", "summary", "params", "metrics")
"""Columns that may hold a mapping in each cell, as in the export that W&B's API gives."""
_MOST_TITLE_ROWS = 30
_WORDS = {"true": True, "false": False, "none": None, "null": None}


@dataclass
class RunTable:
    """What every source of runs is read into. Its errors end a sentence about the source."""

    titles: list[str] = field(default_factory=list)
    rows: list[list[str]] = field(default_factory=list)
    """A row lacks the columns that were added after it."""
    lines: list[int] = field(default_factory=list)
    """For a text file, the line that each row is on."""
    directions: dict[str, str] = field(default_factory=dict)
    """By title, `minimize` or `maximize`, where the source is a search that had these goals."""
    name: str | None = None
    """Of the study or the experiment."""
    _places: dict[str, int] = field(default_factory=dict)
    _texts: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._places = {title: place for place, title in enumerate(self.titles)}

    @classmethod
    def of(cls, records: Iterable[Mapping[str, Any]]) -> "RunTable":
        table = cls()
        for record in records:
            table.add_row()
            for title, value in record.items():
                table.put(-1, title, value)
        return table

    def add_row(self, cells: Iterable[str] = ()) -> None:
        # Most cells repeat, and sharing their text saves most of the memory.
        self.rows.append([self._texts.setdefault(cell, cell) for cell in cells])
        check_size(len(self.rows), len(self.titles))

    def put(self, row: int, title: str, value: Any) -> None:
        """A mapping gets a column for each of its keys."""
        if isinstance(value, dict):
            for key, inner in value.items():
                self.put(row, f"{title}.{key}", inner)
            return
        if (place := self._places.setdefault(title, len(self.titles))) == len(self.titles):
            self.titles.append(title)
            check_size(len(self.rows), len(self.titles))
        text = json.dumps(value, default=str) if isinstance(value, list) else str(value)
        cells = self.rows[row]
        cells += [""] * (place + 1 - len(cells))
        cells[place] = self._texts.setdefault(text, text)

    def column(self, place: int) -> list[str]:
        return [row[place] if place < len(row) else "" for row in self.rows]


def check_size(runs: int, columns: int = 1) -> None:
    if runs > MAX_TABLE_RUNS:
        raise ValueError(f"has more than the limit of {MAX_TABLE_RUNS:,} runs; export a part")
    if runs * columns > MAX_TABLE_CELLS:
        raise ValueError(f"has more than the limit of {MAX_TABLE_CELLS:,} cells; export a part")


def chosen_part(kind: str, asked: str | None, stored: Sequence[str]) -> str:
    """The study or experiment to read, which needs no naming if it is the only one."""
    if asked in stored or (not asked and len(stored) == 1):
        return asked or stored[0]
    if not stored:
        raise ValueError(f"has no {kind} with runs")
    raise ValueError(f"needs `{kind}` to be one of those stored: {', '.join(stored)[:300]}")


def read_csv(text: str, names: Collection[str]) -> RunTable:
    """The header is the line near the top that has the most of `names`, so titles may precede it.

    Raises `ValueError`, with the end of a sentence about the table.
    """
    text, delimiters, first_line = text.removeprefix("\ufeff").rstrip("\x1a"), ",;\t|", 1
    if declared := _DELIMITER_LINE.match(text):  # Excel's first line, such as `sep=;`.
        delimiters, text, first_line = declared[1], text[declared.end() :], 2
    if not text.strip():
        raise ValueError("is empty")
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))  # For a long note in a cell.
    known = [*names, "state", "status", "seed", "value", *_GROUPS]

    def fit(line: tuple[str, int, list[str]]) -> tuple[int, int, int]:
        _, start, cells = line
        words = [cell for cell in cells if cell and not list(_as_number(cell))]
        return len(columns_named(words, known, ())), len(words), -start

    top = text[: 2**20]
    delimiter, start, titles = max(
        (
            (delimiter, *line)
            for delimiter in delimiters
            for line in islice(_lines(top, delimiter), _MOST_TITLE_ROWS)
        ),
        key=fit,
        default=("", 0, []),
    )
    if not titles:
        raise ValueError("is empty")
    table = RunTable(titles)
    for line, cells in _lines(text, delimiter):
        if line <= start or cells == titles or _is_remark(cells, len(titles)):
            continue
        if len(cells) < len(titles) and "\n" in cells[-1]:
            raise ValueError(f"has a quote that is left open on line {line + first_line}")
        if any(cells[len(titles) :]):
            raise ValueError(
                f"has {len(cells)} cells on line {line + first_line}, and {len(titles)} in its "
                "header; put quotes around any cell that holds the delimiter"
            )
        if delimiter != ",":  # As a spreadsheet saves it where decimals have a comma.
            cells = [_DECIMAL_COMMA.sub(r"\1.\2", c) if "," in c else c for c in cells]
        table.add_row(cells[: len(titles)])
        table.lines.append(line + first_line)
    while table.rows[1:] and _ends_with_a_footer(table):
        del table.rows[-1], table.lines[-1]
    _spread_groups(table)
    return table


def _lines(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """The rows that are not blank, each with the number of lines before it."""
    lines = (found[0] for found in re.finditer(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+", text))
    reader, line = csv.reader(lines, delimiter=delimiter, skipinitialspace=delimiter != " "), 0
    try:
        for cells in reader:
            if any(cells := [cell.strip() for cell in cells]):
                yield line, cells
            line = reader.line_num
    except csv.Error as error:
        raise ValueError(f"cannot be read as CSV: {error}") from None


def _is_remark(cells: list[str], width: int) -> bool:
    return cells[0].startswith(("#", "```")) and (len(cells) < width or not any(cells[1:]))


def _ends_with_a_footer(table: RunTable) -> bool:
    """`mean` and `sum` may be values, too, but not among numbers or in a row of blanks."""
    before, last = table.rows[-2:]
    place = next(k for k, cell in enumerate(last) if cell)
    if not _FOOTER.fullmatch(word := last[place]) or word in table.column(place)[:-1]:
        return False
    is_among_numbers = any(list(_as_number(cell)) for cell in before[place : place + 1])
    has_blanks = sum(map(bool, last)) < min(sum(map(bool, row)) for row in table.rows[:-1])
    return "total" in word.lower() or is_among_numbers or has_blanks


def _spread_groups(table: RunTable) -> None:
    for place, title in enumerate(table.titles.copy()):
        cells = table.column(place) if title in _GROUPS else []
        for row, cell in enumerate(cells):
            if cell.startswith("{") and isinstance(group := structure_in(cell), dict):
                table.rows[row][place] = ""
                table.put(row, title, group)


def finished_rows(
    table: RunTable, names: Collection[str], goals: Sequence[str], *, strict: bool = True
) -> list[Row]:
    """The columns of these parameters and metrics, for the runs that have a value of each goal.

    Raises `ValueError`, with the end of a sentence about the table. A goal that is an unclear
    number is such an error if `strict`, and otherwise only costs its row.
    """
    states = {"state", "status"} - {*names}
    columns = columns_named(table.titles, {*names, *goals, *states}, goals)
    if missing := [goal for goal in goals if goal not in columns]:
        raise ValueError(f"has no column {missing[0]}; it has {', '.join(table.titles)[:300]}")
    rows = []
    for line in table.rows:
        row = {name: line[k] for name, k in columns.items() if k < len(line)}
        ends = {normalize_name(row.pop(name, "complete")) for name in states}
        if ends <= FINISHED and _has_goals(row, goals, strict):
            rows.append(row)
    return rows


def columns_named(
    titles: list[str], names: Collection[str], goals: Sequence[str]
) -> dict[str, int]:
    """The places of those of the names that are there, under any tool's spelling."""
    forms = [titles, [PREFIX.sub("", title) for title in titles]]
    if any(title.startswith("params_") for title in titles):
        # Only in Optuna's table is `value_loss` the goal `loss`, and no metric of its own.
        forms.append([re.sub("^values?_", "", title) for title in titles])
    found: dict[str, int] = {}
    for bare in forms:
        named = {spelling(title, names): k for k, title in reversed(list(enumerate(bare)))}
        found = {name: k for name, k in named.items() if name} | found
    # Optuna numbers the goals that were given no names.
    for place, goal in enumerate(goals):
        if (title := f"values_{place}" if goals[1:] else "value") in titles:
            found.setdefault(goal, titles.index(title))
    return dict(sorted(found.items(), key=lambda pair: pair[1]))


def _has_goals(row: Row, goals: Sequence[str], strict: bool) -> bool:
    """A cell such as `NaN` or `n/a` holds no result. One such as `1,234` holds an unclear one."""
    missing = {*goals} - numbers(row).keys()
    for goal in sorted(missing) if strict else ():
        if UNCLEAR_NUMBER.fullmatch(cell := row.get(goal, "")):
            raise ValueError(
                f"has {show(cell)} as a value of {goal}; write it as a plain number, such as 1234.5"
            )
    return not missing


def numbers(row: Mapping[str, str]) -> dict[str, float]:
    return {name: float(v) for name, cell in row.items() for v in _as_number(cell)}


def _as_number(cell: str) -> Iterator[int | float]:
    with suppress(ValueError):
        yield number(cell)


def value_in(cell: str, dimension: Dimension) -> Any:
    """A table has no types, so a cell is whichever reading the parameter can take, or `ABSENT`."""
    return next((v for v in readings(cell) if dimension.position(v) is not None), ABSENT)


def readings(cell: str) -> Iterator[Any]:
    """The values that the text may stand for, the likeliest first."""
    yield from _as_number(cell)
    if cell.lower() in _WORDS:
        yield _WORDS[cell.lower()]
    if cell.startswith(("[", "{", "(")) and (structure := structure_in(cell)) is not None:
        yield structure
    yield cell


def structure_in(cell: str) -> Any:
    """A list or a mapping, as JSON or as Python prints it; else None."""
    with suppress(ValueError, RecursionError):
        return json.loads(cell, parse_constant=str)
    with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        value = ast.literal_eval(_NOT_FINITE.sub(r"'\1'", cell))
        return json.loads(json.dumps(value), parse_constant=str)
    return None


def contradicted(row: Row, fixed: Mapping[str, Dimension]) -> str | None:
    """The first of these fixed parameters for which the row has another value."""
    given = ((name, dimension) for name, dimension in fixed.items() if row.get(name))
    return next((name for name, one in given if value_in(row[name], one) is ABSENT), None)


def as_text(rows: Sequence[Row]) -> str:
    text = io.StringIO()
    writer = csv.DictWriter(text, list({name: 0 for row in rows for name in row}))
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()
