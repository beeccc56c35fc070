"""LIBSVM's text format: `label index:value …` on each line, with zeros left out.

scikit-learn's loader takes no text labels and names no line in its errors.
"""

import itertools
import math
import re
from array import array
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from depthsweep.trainers.data.canonical import Part, label_text
from depthsweep.trainers.data.errors import DataError
from depthsweep.trainers.data.limits import MAX_IMAGE_VALUES, check_size
from depthsweep.trainers.data.options import ReadOptions
from depthsweep.trainers.data.readers.layout import is_image_size, to_nchw
from depthsweep.trainers.data.readers.source import Note, Source

_LINE = re.compile(r"\s*[^\s#:]+(?:\s+\d+:[-+.\w]+)+\s*(?:#.*)?", re.DOTALL)


class _Row(NamedTuple):
    label: str
    indices: "array[int]"
    values: "array[float]"


def is_libsvm(source: Source, options: ReadOptions) -> bool:
    lines = itertools.islice(source.lines(options.encoding), 20)
    starts = [" ".join(line[:400].split()[:4]) for line in lines if line.strip()]
    return 2 * sum(bool(_LINE.fullmatch(s)) for s in starts) > sum(s[:1] != "#" for s in starts)


def read_libsvm(sources: Sequence[Source], options: ReadOptions, note: Note) -> list[Part]:
    """One part for each file. The files are sized together, as any may lack the last pixel."""
    files, place = [_parse(source, options) for source in sources], sources[0].place
    lowest = min(row.indices[0] for rows in files for row in rows if row.indices)
    highest = max(row.indices[-1] for rows in files for row in rows if row.indices)
    first = min(lowest, 1) if options.first_index is None else options.first_index
    used = highest - first + 1
    width = math.prod(options.dims) if options.dims else used
    if lowest < first or used > width:
        raise DataError(
            f"{place}: indices run from {lowest} to {highest}, "
            f"which does not fit {width} pixels numbered from {first}"
        )
    if options.first_index is None and first == 1 and is_image_size(used + 1, options):
        raise DataError(
            f"{place}: indices run from {lowest} to {highest}, so pixels may be numbered from 0 or "
            "from 1; set the first-index option (scikit-learn writes 0), and shape if it is 1"
        )
    if not is_image_size(width, options):
        side = math.isqrt(used) + 1
        raise DataError(
            f"{place}: the highest index, {highest}, does not give the image's size; "
            f"set the shape option, perhaps to {side}x{side}"
        )
    check_size(sum(map(len, files)), width, place)
    parts = []
    for source, rows in zip(sources, files, strict=True):
        flat, labels = np.zeros((len(rows), width), np.float32), [row.label for row in rows]
        for pixels, row in zip(flat, rows, strict=True):
            pixels[np.asarray(row.indices) - first] = row.values
        note(f"{source.place}: LIBSVM, with pixels numbered from {first}")
        parts.append(Part("", to_nchw(flat, options, source.place), labels, source.place))
    return parts


def _parse(source: Source, options: ReadOptions) -> list[_Row]:
    rows, shortest = list[_Row](), math.inf
    for number, line in enumerate(source.lines(options.encoding), 1):
        if not (cells := line.partition("#")[0].split()):
            continue
        place, last = f"{source.place}, line {number}", -1
        if ":" in cells[0] or "," in cells[0]:
            raise DataError(f"{place}: must start with one label, not '{cells[0][:40]}'")
        rows.append(row := _Row(label_text(cells[0]), array("i"), array("f")))
        for cell in cells[1:]:
            before, _, after = cell.partition(":")
            try:
                index, value = int(before), float(after)
            except ValueError:
                raise DataError(f"{place}: '{cell[:40]}' is not index:value") from None
            if not last < index <= MAX_IMAGE_VALUES:
                raise DataError(
                    f"{place}: index {index} is out of order, "
                    f"or past the limit of {MAX_IMAGE_VALUES:,}"
                )
            if not math.isfinite(value):
                raise DataError(f"{place}: pixel {index} is NaN or infinite")
            row.indices.append(last := index)
            row.values.append(value)
        if not line.endswith("\n") and last < shortest < math.inf:
            raise DataError(f"{place}: looks truncated; if the row is whole, end it with a newline")
        shortest = min(shortest, last)
        check_size(len(rows), 1, source.place)
    if not any(row.indices for row in rows):
        raise DataError(f"{source.place}: holds no images")
    return rows
