"""What a user can say about files that do not speak for themselves."""

import io
import math
import re
from dataclasses import dataclass

from depthsweep.trainers.data.canonical import SPLITS
from depthsweep.trainers.data.errors import DataError
from depthsweep.trainers.data.limits import check_size


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """Values are as typed on a command line or in a form. None means: find it in the files."""

    labels: str | None = None
    images: str | None = None
    ignore: str | None = None
    separator: str | None = None
    header: bool | None = None
    encoding: str | None = None
    shape: str | None = None
    sample_axis: int | None = None
    first_index: int | None = None
    transpose: bool = False
    range: str | None = None
    resize: str | None = None
    splits: str | None = None

    def __post_init__(self) -> None:
        _ = self.dims, self.size, self.pixel_range, self.delimiter
        if self.first_index not in (None, 0, 1):
            raise DataError(f"the first-index option must be 0 or 1, not {self.first_index}")
        if not set(listed(self.splits)) <= set(SPLITS):
            raise DataError(f"the splits option takes train, val and test, not '{self.splits}'")
        try:
            io.TextIOWrapper(io.BytesIO(), self.encoding or "utf-8")
        except (LookupError, ValueError):
            raise DataError(f"the encoding option '{self.encoding}' is unknown") from None

    @property
    def dims(self) -> tuple[int, ...] | None:
        return _sides(self.shape, "shape", (2, 3), "28x28, 32x32x3 or 3x32x32")

    @property
    def size(self) -> tuple[int, ...] | None:
        return _sides(self.resize, "resize", (2,), "32x32")

    @property
    def pixel_range(self) -> tuple[float, float] | None:
        if not self.range:
            return None
        try:
            low, high = map(float, self.range.split(","))
        except ValueError:
            low = high = 0
        if not 0 < high - low < math.inf:
            raise DataError(f"the range option must be LOW,HIGH, such as 0,255, not '{self.range}'")
        return low, high

    @property
    def delimiter(self) -> str | None:
        if not self.separator:
            return None
        words = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}
        mark = words.get(self.separator.lower(), self.separator)
        if len(mark) != 1 or mark in '"\r\n':
            raise DataError(f"the separator option takes one character, tab or space, not '{mark}'")
        return mark


def listed(option: str | None) -> list[str]:
    return [item.strip().lower() for item in option.split(",")] if option else []


def _sides(
    text: str | None, option: str, counts: tuple[int, ...], example: str
) -> tuple[int, ...] | None:
    if not text:
        return None
    sides = [side.strip() for side in re.split("[x×,]", text.lower())]
    if len(sides) not in counts or not all(re.fullmatch("[1-9][0-9]{0,8}", s) for s in sides):
        raise DataError(f"the {option} option must be like {example}, not '{text}'")
    check_size(1, math.prod(map(int, sides)), f"the {option} option")
    return tuple(map(int, sides))
