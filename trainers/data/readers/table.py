"""CSV and other delimited text: one image a row, with its label."""

import itertools
import re
from array import array
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from depthsweep.trainers.data.canonical import Part, label_text
from depthsweep.trainers.data.errors import DataError
from depthsweep.trainers.data.limits import check_size
from depthsweep.trainers.data.options import ReadOptions
from depthsweep.trainers.data.readers import membership
from depthsweep.trainers.data.readers.columns import Columns
from depthsweep.trainers.data.readers.layout import arrange
from depthsweep.trainers.data.readers.rows import read_grid, to_number
from depthsweep.trainers.data.readers.source import Note, Source

_PACKED = {f"{n}{end}": array("f", [n]).tobytes() for n in range(256) for end in ("", ".0")}
_THOUSANDS = re.compile(r"\s*-?[1-9]\d{0,2},\d{3}\s*")
_MISSING = re.compile(r"|NA|NULL|\?|(?i:n/a|-?inf)|#N/A|#[A-Z/0]+[!?]")


class _Numbers:
    """Reads cells as numbers, and watches for commas that may mean thousands."""

    def __init__(self, place: Callable[[int, int], str]) -> None:
        self._place = place
        self._doubt: str | None = None
        self._decimal_comma = False

    def read_row(self, cells: list[str], line: int) -> "array[float]":
        """Tries the quickest way first."""
        with suppress(KeyError):
            return array("f", b"".join([_PACKED[cell] for cell in cells]))
        with suppress(ValueError):
            return array("f", list(map(float, cells)))
        return array("f", [self.read(cell, line, i) for i, cell in enumerate(cells)])

    def read(self, cell: str, line: int, column: int) -> float:
        number = to_number(cell)
        if number is None:
            fault = f"'{cell[:40]}' is not a number" if cell.strip() else "the pixel is missing"
            raise DataError(f"{self._place(line, column)}: {fault}")
        if "," in cell and not self._decimal_comma:
            self._decimal_comma = not _THOUSANDS.fullmatch(cell)
            self._doubt = self._doubt or f"{self._place(line, column)}: '{cell}'"
        return number

    def check(self) -> None:
        if self._doubt and not self._decimal_comma:
            raise DataError(
                f"{self._doubt} may be a decimal or a number of thousands; "
                "write numbers with a decimal point and no grouping"
            )


def read_table(source: Source, options: ReadOptions, note: Note) -> list[Part]:
    """One part, or one for each split when a column names them."""
    grid = read_grid(source, options, note)
    if (first := next(grid.rows, None)) is None:
        raise DataError(f"{source.place}: has a header but no rows")
    columns = Columns(grid.header, first[1], grid.skipped, options, source.place)

    def place(line: int, column: int) -> str:
        return f"{source.place}, line {line}, {columns.name(column)}"

    width, numbers, lines, values = len(first[1]), _Numbers(place), [], array("f")
    texts: dict[int, list[str]] = {column: [] for column in columns.doubtful}
    for line, cells in itertools.chain([first], grid.rows):
        lines.append(line)
        check_size(len(lines), width - len(texts), source.place)
        for column, kept in texts.items():
            kept.append(cells[column])
            cells[column] = "0"
        values.extend(numbers.read_row(cells, line))
    table = np.frombuffer(values, np.float32).reshape(len(lines), width)

    roles = columns.roles(texts, float(table.min()), float(table.max()))
    others = {roles.label, *roles.splits, *roles.ignored}
    for column in sorted(set(texts) - others):
        cells_and_lines = zip(texts[column], lines, strict=True)
        table[:, column] = array("f", [numbers.read(c, n, column) for c, n in cells_and_lines])
    numbers.check()
    if not (np.isfinite(table.min()) and np.isfinite(table.max())):
        row, column = divmod(int(np.isfinite(table).argmin()), width)
        raise DataError(f"{place(lines[row], column)}: the pixel is NaN or infinite")

    labels = [_label(cell) for cell in texts[roles.label]]
    if "" in labels:
        raise DataError(f"{place(lines[labels.index('')], roles.label)}: the label is missing")
    ignored = "".join(f", {columns.name(column)} ignored" for column in roles.ignored)
    note(f"{source.place}: labels from {columns.name(roles.label)}{ignored}")
    own = columns.in_order([column for column in range(width) if column not in others])
    side_by_side = own and own == list(range(own[0], own[-1] + 1))  # then a view saves a copy
    flat = table[:, own[0] : own[-1] + 1] if side_by_side else table[:, own]
    pixels = arrange(flat, options, source.place)
    if not roles.splits:
        return [Part("", pixels, labels, source.place)]

    claims = []
    for column in roles.splits:
        cells, where = texts[column], f"{source.place}, {columns.name(column)}"
        said = membership.claims_of(grid.header[column] if grid.header else "", cells, where)
        if said is None:
            odd = next(i for i, cell in enumerate(cells) if not membership.split_in(cell))
            why = f"'{cells[odd][:40]}' is not train, val or test"
            if any(map(membership.split_in, set(cells))):
                raise membership.unclear(place(lines[odd], column), why)
            raise membership.unclear(where, "its values do not say which split is which")
        claims += said
    where = f"{source.place}, {' and '.join(map(columns.name, roles.splits[:6]))}"
    return [
        Part(split, pixels[rows], [labels[i] for i in rows], source.place)
        for split, rows in membership.members(claims, len(labels), where).items()
    ]


def _label(cell: str) -> str:
    if _MISSING.fullmatch(cell.strip()):
        return ""
    whole = re.fullmatch(r"\s*'?([-−]?\d+)(?:,0+)?'?\s*", cell)  # as a spreadsheet writes one
    return label_text(whole[1].replace("−", "-") if whole else cell)
