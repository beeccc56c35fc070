"""Splits delimited text into a header and rows of equal length, past titles and empty space."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from depthsweep.trainers.data.errors import DataError
from depthsweep.trainers.data.limits import check_size
from depthsweep.trainers.data.options import ReadOptions
from depthsweep.trainers.data.readers.source import MAX_LINE, Note, Source

Row = tuple[int, list[str]]
"""A line's number, and its cells."""

SAMPLE_LINES = 60
MIN_COLUMNS = 4


@dataclass(frozen=True)
class Grid:
    header: list[str] | None
    rows: Iterator[Row]
    skipped: int
    """Empty columns left of the table."""


def to_number(cell: str) -> float | None:
    """Reads a decimal comma and a typographic minus too."""
    try:
        return float(cell.replace(",", ".").replace("−", "-").strip(" '\""))
    except ValueError:
        return None


def read_grid(source: Source, options: ReadOptions, note: Note) -> Grid:
    rows = _rows(source, options.delimiter or _separator(source, options), options)
    sample = _sample(rows, source)
    if (packed := _cell_of_pixels(sample[-1][1] if sample else [])) is not None:
        note(f"{source.place}: column {packed + 1} holds all of an image's pixels")
        model = sample[-1][1]
        rows = (_unpacked(row, packed, model) for row in itertools.chain(sample, rows))
        sample = _sample(rows, source)
    ranges = Counter(
        _filled_range(cells) for _, cells in sample if _count_filled(cells) >= MIN_COLUMNS
    )
    if not ranges:
        raise DataError(
            f"{source.place}: found no rows of pixels; if it is a table, set the separator option"
        )
    left, right = max(ranges, key=lambda span: (ranges[span], span[1] - span[0]))
    while _is_title(sample[0][1], right - left):
        note(f"{source.place}: skipped the title on line {sample.pop(0)[0]}")
    header = sample[0][1]
    if not (_is_header(header) if options.header is None else options.header):
        left = min(left, _filled_range(header)[0])
        return Grid(None, _body(itertools.chain(sample, rows), left, right, None, source), left)
    line, _ = sample.pop(0)
    note(f"{source.place}: line {line} is the header")
    if len(header) == right - 1 and left == 0:  # R names no column for its row names
        header = ["", *header]
    start, end = _filled_range(header)
    if sample and len(sample[0][1]) >= end:  # a named column may be empty
        right = max(right, end)
    if end > right or len(header) < right:
        place = f"{source.place}, line {line}"
        raise DataError(f"{place}: the header has {end} cells, but the rows have {right}")
    left = min(left, start)
    body = _body(itertools.chain(sample, rows), left, right, header, source)
    return Grid([cell.strip("#'\" \t\xa0") for cell in header[left:right]], body, left)


def _sample(rows: Iterator[Row], source: Source) -> list[Row]:
    """The first rows; fewer when they are very wide."""
    sample: list[Row] = []
    for row in rows:
        check_size(1, len(row[1]) - 1, source.place)
        sample.append(row)
        if len(sample) == SAMPLE_LINES or sum(len(cells) for _, cells in sample[2:]) > 2**20:
            break
    return sample


def _separator(source: Source, options: ReadOptions) -> str:
    filled = (line[: 2**16] for line in source.lines(options.encoding) if line.strip())
    lines = list(itertools.islice(filled, SAMPLE_LINES))
    typical = sorted(lines, key=len)[len(lines) * 3 // 4] if lines else ""
    for mark in "\t;|,":
        cells, *first = (
            next(csv.reader([line.strip()], delimiter=mark)) for line in (typical, *lines[:10])
        )
        headers = (row for row in first if len(row) == len(cells) and _cell_of_pixels(row) is None)
        if _cell_of_pixels(cells) is not None and any(
            set(map(to_number, row)) == {None} for row in headers
        ):
            return mark
    # The comma comes late, as it may be a decimal comma.
    return next((mark for mark in "\t;|," if typical.count(mark) >= MIN_COLUMNS - 1), " ")


def _rows(source: Source, separator: str, options: ReadOptions) -> Iterator[Row]:
    lines = source.lines(options.encoding)
    if separator == " ":  # any run of white space
        lines = (" ".join(line.split()) for line in lines)
    csv.field_size_limit(MAX_LINE)  # the default would refuse a long cell in an ignored column
    reader, line = csv.reader(lines, delimiter=separator, skipinitialspace=True), 1
    try:
        for cells in reader:
            if any(cell.strip(" \t\xa0\x1a") for cell in cells):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise DataError(f"{source.place}, line {line}: {error}; is a quote left open?") from error


def _pixels_in(cell: str) -> list[str]:
    return cell.strip("[] ").replace(", ", " ").split()


def _cell_of_pixels(cells: list[str]) -> int | None:
    """The one that holds a row of numbers, where the others are too few to be an image."""
    spaced = [i for i, cell in enumerate(cells) if " " in cell.strip()]
    packed = [
        i
        for i in spaced
        if sum(to_number(v) is not None for v in _pixels_in(cells[i])) >= MIN_COLUMNS
    ]
    numbers = sum(to_number(cell) is not None for cell in cells)
    return packed[0] if len(packed) == 1 < len(cells) and numbers < MIN_COLUMNS else None


def _unpacked(row: Row, column: int, model: list[str]) -> Row:
    line, cells = row
    if len(cells) != len(model):  # a title, or a ragged row
        return row
    pixels = _pixels_in(cells[column])
    if pixels and to_number(pixels[0]) is None and len(pixels) < MIN_COLUMNS:  # the header
        pixels = [f"pixel{index}" for index in range(len(_pixels_in(model[column])))]
    return line, [*cells[:column], *pixels, *cells[column + 1 :]]


def _count_filled(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _filled_range(cells: list[str]) -> tuple[int, int]:
    filled = [i for i, cell in enumerate(cells) if cell.strip()]
    return filled[0], filled[-1] + 1


def _is_title(cells: list[str], width: int) -> bool:
    """A short row of numbers is no title: it is a ragged row, and is refused as one."""
    filled, numbers = _count_filled(cells), sum(to_number(cell) is not None for cell in cells)
    narrow = filled < MIN_COLUMNS or len(cells) < width - 1
    return narrow and (2 * numbers <= filled or filled == 1)


def _is_header(cells: list[str]) -> bool:
    numbers = [number for number in map(to_number, cells) if number is not None]
    if 2 * len(numbers) < _count_filled(cells):
        return True
    # pandas numbers the columns that have no names, from 0 again for each joined frame.
    steps = [b - a for a, b in itertools.pairwise(numbers)]
    return steps.count(1) >= max(3, len(steps) - 1) and min(numbers) in (0, 1)


def _body(
    rows: Iterator[Row], left: int, right: int, header: list[str] | None, source: Source
) -> Iterator[Row]:
    for line, cells in rows:
        if cells == header:  # files joined end to end
            continue
        if len(cells) < right or "".join(cells[:left] + cells[right:]).strip():
            if re.match(r"#\s", cells[0] + " "):
                continue
            found = len(cells) if len(cells) < right else _filled_range(cells)[1]
            fault = "a cell outside the table" if found == right else f"{found} cells"
            hint = "; is a quote left open?" if "\n" in cells[-1] else ""
            raise DataError(
                f"{source.place}, line {line}: ragged or truncated: "
                f"{fault}, where other rows have {right}{hint}"
            )
        yield line, cells[left:right]
