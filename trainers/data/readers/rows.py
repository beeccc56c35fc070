"""Cuts delimited text into a header and rows of equal length, past titles and empty space."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from depthsweep.trainers.data.errors import DataError
from depthsweep.trainers.data.limits import check_size
from depthsweep.trainers.data.options import ReadOptions
from depthsweep.trainers.data.readers.source import Note, Source

Row = tuple[int, list[str]]
"""A line's number, and its cells."""

SAMPLE_LINES = 60
NARROWEST = 4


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
    spans = Counter(_span(cells) for _, cells in sample if _filled(cells) >= NARROWEST)
    if not spans:
        raise DataError(
            f"{source.place}: found no rows of pixels; if it is a table, set the separator option"
        )
    left, right = max(spans, key=lambda span: (spans[span], span[1] - span[0]))
    while _is_title(sample[0][1], right - left):
        note(f"{source.place}: passed over the title on line {sample.pop(0)[0]}")
    header = sample[0][1]
    if not (_is_header(header) if options.header is None else options.header):
        left = min(left, _span(header)[0])
        return Grid(None, _even(itertools.chain(sample, rows), left, right, None, source), left)
    line, _ = sample.pop(0)
    note(f"{source.place}: line {line} is the header")
    if len(header) == right - 1 and left == 0:  # R names no column for its row names
        header = ["", *header]
    if sample and len(sample[0][1]) >= _span(header)[1]:  # a named column may be empty
        right = max(right, _span(header)[1])
    if _span(header)[1] > right or len(header) < right:
        raise DataError(
            f"{source.place}, line {line}: the header has {_span(header)[1]} cells, "
            f"but the rows have {right}"
        )
    left = min(left, _span(header)[0])
    body = _even(itertools.chain(sample, rows), left, right, header, source)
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
    lines = sorted(itertools.islice(filled, SAMPLE_LINES), key=len)
    typical = lines[len(lines) * 3 // 4] if lines else ""
    # The comma comes late, as it may be a decimal comma.
    return next((mark for mark in "\t;|," if typical.count(mark) >= NARROWEST - 1), " ")


def _rows(source: Source, separator: str, options: ReadOptions) -> Iterator[Row]:
    lines = enumerate(source.lines(options.encoding), 1)
    for number, line in lines:
        if '"' not in line:  # splitting is faster than the csv module
            cells = line.split() if separator == " " else line.rstrip("\n").split(separator)
        else:
            first = " ".join(line.split()) if separator == " " else line
            text = itertools.chain([first], (more for _, more in lines))
            try:
                cells = next(csv.reader(text, delimiter=separator, skipinitialspace=True))
            except csv.Error as error:
                raise DataError(
                    f"{source.place}, line {number}: {error}; is a quote left open?"
                ) from error
        if any(cell.strip(" \t\xa0\x1a") for cell in cells):
            yield number, cells


def _filled(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _span(cells: list[str]) -> tuple[int, int]:
    filled = [i for i, cell in enumerate(cells) if cell.strip()]
    return filled[0], filled[-1] + 1


def _is_title(cells: list[str], width: int) -> bool:
    """A short row of numbers is no title: it is a ragged row, and is refused as one."""
    filled, numbers = _filled(cells), sum(to_number(cell) is not None for cell in cells)
    narrow = filled < NARROWEST or len(cells) < width - 1
    return narrow and (2 * numbers <= filled or filled == 1)


def _is_header(cells: list[str]) -> bool:
    numbers = [number for number in map(to_number, cells) if number is not None]
    if 2 * len(numbers) < _filled(cells):
        return True
    # pandas numbers the columns that have no names, from 0 again for each joined frame.
    steps = [b - a for a, b in itertools.pairwise(numbers)]
    return steps.count(1) >= max(3, len(steps) - 1) and min(numbers) in (0, 1)


def _even(
    rows: Iterator[Row], left: int, right: int, header: list[str] | None, source: Source
) -> Iterator[Row]:
    for line, cells in rows:
        if cells == header:  # files joined end to end
            continue
        if len(cells) < right or "".join(cells[:left] + cells[right:]).strip():
            if re.match(r"#\s", cells[0] + " "):
                continue
            found = len(cells) if len(cells) < right else _span(cells)[1]
            fault = "a cell outside the table" if found == right else f"{found} cells"
            raise DataError(
                f"{source.place}, line {line}: ragged or truncated: "
                f"{fault}, where other rows have {right}"
            )
        yield line, cells[left:right]
