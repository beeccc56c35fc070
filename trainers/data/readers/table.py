"""CSV and other delimited text: one image a row, with its label."""

import functools
import itertools
import re
from array import array
from dataclasses import replace

import numpy as np

from depthsweep.trainers.data.canonical import Part, label_text
from depthsweep.trainers.data.errors import DataError
from depthsweep.trainers.data.limits import MAX_CLASSES, check_size
from depthsweep.trainers.data.options import ReadOptions, listed
from depthsweep.trainers.data.readers import one_hot
from depthsweep.trainers.data.readers.columns import Columns
from depthsweep.trainers.data.readers.layout import to_nchw
from depthsweep.trainers.data.readers.own_splits import divide, read_assignments, unclear_splits
from depthsweep.trainers.data.readers.rows import Grid, read_grid, to_number
from depthsweep.trainers.data.readers.source import Note, Source
from depthsweep.trainers.data.readers.split_names import split_in

# Pixels repeat a few values, and looking one up is quicker than parsing it.
_cached_float = functools.lru_cache(2**12)(float)
_HEAD_ROWS = 8
_THOUSANDS = re.compile(r"\s*-?[1-9]\d{0,2},\d{3}\s*")
_MISSING = re.compile(r"|NA|NULL|\?|(?i:n/a|-?inf)|#N/A|#[A-Z/0]+[!?]")


def read_table(source: Source, options: ReadOptions, note: Note) -> list[Part]:
    """One part, or one for each split when a column names them."""
    grid = read_grid(source, options, note)
    if (columns := one_hot.named_columns(grid, options)) is not None:
        grid = one_hot.with_label_column(grid, columns, source.place)
        note(f"{source.place}: labels from the one-hot columns {options.labels}")
        label, *spare = (str(grid.skipped + column + 1) for column in columns[:MAX_CLASSES] or [0])
        options = replace(options, labels=label, ignore=",".join([*listed(options.ignore), *spare]))
    head = list(itertools.islice(grid.rows, _HEAD_ROWS))
    sample = [list(cells) for _, cells in head]
    try:
        return _parts(
            replace(grid, rows=itertools.chain(head, grid.rows)),
            source,
            options,
            note if columns is None else lambda _: None,
        )
    except DataError as error:
        if advice := one_hot.advice(sample, grid.skipped, options):
            raise DataError(f"{error}; {advice}") from None
        raise


def _parts(grid: Grid, source: Source, options: ReadOptions, note: Note) -> list[Part]:
    if (first := next(grid.rows, None)) is None:
        raise DataError(f"{source.place}: has a header but no rows")
    columns = Columns(grid.header, first[1], grid.skipped, options, source.place)

    def place(line: int, column: int) -> str:
        return f"{source.place}, line {line}, {columns.name(column)}"

    commas: dict[str, str] = {}  # the first cell with each kind of comma

    def number(cell: str, line: int, column: int) -> float:
        if (value := to_number(cell)) is None:
            fault = f"'{cell[:40]}' is not a number" if cell.strip() else "the pixel is missing"
            raise DataError(f"{place(line, column)}: {fault}")
        if "," in cell and "decimal" not in commas:
            kind = "unclear" if _THOUSANDS.fullmatch(cell) else "decimal"
            commas.setdefault(kind, f"{place(line, column)}: '{cell}'")
        return value

    width, lines, values = len(first[1]), [], array("f")
    texts: dict[int, list[str]] = {column: [] for column in columns.as_text}
    for line, cells in itertools.chain([first], grid.rows):
        lines.append(line)
        check_size(len(lines), width - len(texts), source.place)
        for column, kept in texts.items():
            kept.append(cells[column])
            cells[column] = "0"
        try:
            values.fromlist(list(map(_cached_float, cells)))
        except ValueError:
            values.fromlist([number(cell, line, i) for i, cell in enumerate(cells)])
    table = np.frombuffer(values, np.float32).reshape(len(lines), width)

    roles = columns.roles(texts, float(table.min()), float(table.max()))
    others = {roles.label, *roles.splits, *roles.ignored}
    for column in sorted(set(texts) - others):
        table[:, column] = array("f", map(number, texts[column], lines, itertools.repeat(column)))
    if set(commas) == {"unclear"}:
        raise DataError(
            f"{commas['unclear']} may be a decimal or a number of thousands; "
            "write numbers with a decimal point and no grouping"
        )
    if not (np.isfinite(table.min()) and np.isfinite(table.max())):
        row, column = divmod(int(np.isfinite(table).argmin()), width)
        raise DataError(f"{place(lines[row], column)}: the pixel is NaN or infinite")

    labels = [_label(cell) for cell in texts[roles.label]]
    if "" in labels:
        raise DataError(f"{place(lines[labels.index('')], roles.label)}: the label is missing")
    ignored = "".join(f", {columns.name(column)} ignored" for column in roles.ignored)
    note(f"{source.place}: labels from {columns.name(roles.label)}{ignored}")
    features = columns.in_order([column for column in range(width) if column not in others])
    # If the columns lie side by side, a view saves a copy.
    side_by_side = features and features == list(range(features[0], features[-1] + 1))
    flat = table[:, features[0] : features[-1] + 1] if side_by_side else table[:, features]
    part = Part("", to_nchw(flat, options, source.place), labels, source.place)
    if not roles.splits:
        return [part]

    assignments = []
    for column in roles.splits:
        cells, where = texts[column], f"{source.place}, {columns.name(column)}"
        found = read_assignments(grid.header[column] if grid.header else "", cells, where)
        if found is None:
            if not any(map(split_in, set(cells))):
                raise unclear_splits(where, "its values do not say which split is which")
            odd = next(i for i, cell in enumerate(cells) if not split_in(cell))
            why = f"'{cells[odd][:40]}' is not train, val or test"
            raise unclear_splits(place(lines[odd], column), why)
        assignments += found
    where = f"{source.place}, {' and '.join(map(columns.name, roles.splits[:6]))}"
    return divide(part, assignments, where)


def _label(cell: str) -> str:
    if _MISSING.fullmatch(cell.strip()):
        return ""
    whole = re.fullmatch(r"\s*'?([-−]?\d+)(?:,0+)?'?\s*", cell)  # as a spreadsheet writes one
    return label_text(whole[1].replace("−", "-") if whole else cell)
