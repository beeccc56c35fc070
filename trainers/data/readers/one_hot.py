"""A table whose labels are several columns, of which one is 1 in each row."""

import re
from collections.abc import Iterator, Sequence

from depthsweep.trainers.data.errors import DataError
from depthsweep.trainers.data.options import ReadOptions
from depthsweep.trainers.data.readers.layout import is_image_size
from depthsweep.trainers.data.readers.rows import Grid, Row, to_number

_MOST_CLASSES = 1000


def named_columns(grid: Grid, options: ReadOptions) -> range | None:
    """Those that the labels option gives as `17-19`, unless a column has that name."""
    span = re.fullmatch(r"\s*([0-9]{1,9})-([0-9]{1,9})\s*", options.labels or "")
    if span is None or span[0].strip() in (grid.header or ()):
        return None
    return range(int(span[1]) - 1 - grid.skipped, int(span[2]) - grid.skipped)


def with_label_column(grid: Grid, columns: range, place: str) -> Grid:
    """The first of the columns holds the class in place of its 0 or 1."""

    def rows() -> Iterator[Row]:
        for line, cells in grid.rows:
            if not 0 <= columns.start < columns.stop - 1 < len(cells):
                raise DataError(
                    f"{place}: the labels option is no range of its {len(cells)} columns"
                )
            if (hot := _hot(cells, columns)) is None:
                raise DataError(
                    f"{place}, line {line}: the label columns should hold one 1, and otherwise 0"
                )
            cells[columns.start] = grid.header[columns[hot]] if grid.header else str(hot)
            yield line, cells

    return Grid(grid.header, rows(), grid.skipped)


def advice(sample: Sequence[list[str]], skipped: int, options: ReadOptions) -> str:
    """The option to give, if the first or last columns of these rows look like such labels."""
    width = len(sample[0]) if len(sample) > 1 and not options.labels else 0
    for count in range(2, min(width, _MOST_CLASSES + 1)):
        for columns in (range(width - count, width), range(count)):
            if is_image_size(width - count, options) and all(
                _hot(row, columns) is not None for row in sample
            ):
                span = f"{columns.start + skipped + 1}-{columns.stop + skipped}"
                return f"if columns {span} are one-hot labels, set the labels option to {span}"
    return ""


def _hot(cells: list[str], columns: range) -> int | None:
    values = [to_number(cells[column]) for column in columns]
    return values.index(1) if values.count(1) == 1 == len(values) - values.count(0) else None
