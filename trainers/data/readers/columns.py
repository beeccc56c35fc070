"""Decides which columns of a table hold the label, the split, an index and the pixels."""

import functools
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from depthsweep.trainers.data.errors import DataError
from depthsweep.trainers.data.options import ReadOptions, listed
from depthsweep.trainers.data.readers.layout import is_image_size
from depthsweep.trainers.data.readers.rows import to_number
from depthsweep.trainers.data.readers.split_names import is_split_column, split_in

MAX_METADATA = 32
_LABEL = re.compile(r"(labels?|class(es)?|targets?|y|digit|category|character|gnd)(name|id)?")
_INDEX = re.compile(r"|unnamed\d*|index|idx|no|nr|(image|img|row|sample)?(id)?|(file)?(name|path)?")
_FOLD = re.compile(r"(k|cv)?fold(id|no)?")


@dataclass(frozen=True)
class Roles:
    label: int
    splits: list[int]
    ignored: list[int]


class Columns:
    """Built from the header and the first row; decides once the whole table is read."""

    def __init__(
        self, header: list[str] | None, row: list[str], skipped: int, options: ReadOptions, at: str
    ) -> None:
        self._header, self._width, self._skipped = header, len(row), skipped
        self._options, self._place = options, at
        self._keys = [re.sub(r"[\W_]", "", name.lower()) for name in header or ()]
        self._label = self._find(options.labels, "labels") if options.labels else None
        self._ignored = {self._find(name, "ignore") for name in listed(options.ignore)}
        self._metadata = self._metadata_columns()
        text = [i for i, cell in enumerate(row) if cell.strip() and to_number(cell) is None]
        edges = [i for i in range(len(row)) if i not in self._ignored]
        single = [i for i, key in enumerate(self._keys) if key.isalpha() or i in self._metadata]
        self._splits = [i for i in single if header and is_split_column(header[i])][:MAX_METADATA]
        self.as_text = {*edges[:2], *edges[-2:], *text[:MAX_METADATA], *self._splits}
        """The columns that may hold something other than pixels, and so are kept as text."""
        self.as_text |= self._metadata | self._ignored
        if self._label is not None:
            self.as_text.add(self._label)

    def name(self, column: int) -> str:
        title = f" ('{self._header[column][:40]}')" if self._header and self._header[column] else ""
        return f"column {self._skipped + column + 1}{title}"

    def roles(self, cells: Mapping[int, list[str]], low: float, high: float) -> Roles:
        """`cells` are the columns kept as text; the others' values run from `low` to `high`."""
        free = [i for i in sorted(cells) if i not in self._ignored and i != self._label]
        splits = [i for i in free if i in self._splits or _names_splits(cells[i])]
        free = [i for i in free if i not in splits]
        others = [i for i in free if i in self._metadata]
        indexes = {i for i in others if self._is_index(i)}
        if self._label is None and not any(_LABEL.fullmatch(self._keys[i]) for i in others):
            # A few values that repeat may be the classes, whatever their column is called.
            indexes = {i for i in indexes if not 1 < len(set(cells[i])) <= len(cells[i]) / 2}
        ignored = self._ignored | indexes
        free = [i for i in free if i not in ignored]
        label = self._label if self._label is not None else self._label_by_name(free)
        pixels = self._width - len(ignored - {label}) - 1 - len(splits)
        unused = [i for i in free if i in self._metadata and i != label]
        is_image = functools.partial(is_image_size, options=self._options)
        if label is not None and unused and is_image(pixels - len(unused)):
            ignored.update(unused)
        elif (
            free[:1] == [0] != [label]
            and not is_image(pixels)
            and is_image(pixels - 1)
            and len(set(cells[0])) == len(cells[0])
        ):
            ignored.add(free.pop(0))
        elif label is None and not is_image(pixels) and is_image(pixels + 1):
            hint = f"; if it is {self.name(splits[0])}, set the labels option" if splits else ""
            raise DataError(
                f"{self._place}: has {pixels + 1} pixels a row and no label column{hint}"
            )
        if label is None:
            label = self._label_by_values(free, cells, low, high)
        return Roles(label, splits, sorted(ignored - {label}))

    def in_order(self, pixels: list[int]) -> list[int]:
        """Numbered columns go by their numbers: a sort by name puts pixel10 before pixel2."""
        names = [re.fullmatch(r"(\D*)(\d{1,9})", self._keys[i]) for i in pixels if self._keys]
        numbers = [int(name[2]) for name in names if name]
        if len(set(numbers)) != len(pixels) or len({name[1] for name in names if name}) != 1:
            return pixels
        return [column for _, column in sorted(zip(numbers, pixels, strict=True))]

    def _find(self, wanted: str, option: str) -> int:
        """By number before name: a header of numbers would make `1` mean two things."""
        wanted = wanted.strip().lower()
        if re.fullmatch("[0-9]{1,9}", wanted):
            found = [int(wanted) - 1 - self._skipped]
        else:
            found = [i for i, name in enumerate(self._header or ()) if name.lower() == wanted]
            found = found or {"first": [0], "last": [self._width - 1]}.get(wanted, [])
        if len(found) != 1 or not 0 <= found[0] < self._width:
            raise DataError(
                f"{self._place}: the {option} option '{wanted}' matches no single column; "
                "give a name from the header, a number from 1, first or last"
            )
        return found[0]

    def _metadata_columns(self) -> set[int]:
        """Columns not named like the run of `pixel0, pixel1, …` or `0, 1, …`."""
        stems = [re.sub(r"\d+", "#", key) for key in self._keys]
        counts = Counter(stems)
        others = {i for i, stem in enumerate(stems) if counts[stem] < 4}
        if len(others) <= min(MAX_METADATA, len(stems) / 2):
            return others
        named = {i for i, key in enumerate(self._keys) if _LABEL.fullmatch(key)}
        return named | ({0} if self._keys and self._is_index(0) else set())

    def _is_index(self, column: int) -> bool:
        return bool(_INDEX.fullmatch(self._keys[column]))

    def _label_by_name(self, free: list[int]) -> int | None:
        others = [i for i in free if i in self._metadata]
        found = [i for i in others if _LABEL.fullmatch(self._keys[i])] or others
        if len(found) > 1 or any(_FOLD.fullmatch(self._keys[i]) for i in found):
            raise self._unclear_label(found)
        return found[0] if found else None

    def _label_by_values(
        self, free: list[int], cells: Mapping[int, list[str]], low: float, high: float
    ) -> int:
        texts = [i for i in free if _is_text(cells[i])]
        if len(texts) == 1:
            return texts[0]
        ends = sorted({*free[:1], *free[-1:]})
        if texts or not ends:
            raise self._unclear_label(texts)
        rows = len(cells[ends[0]])
        counts = {i: Counter(map(to_number, cells[i])) for i in ends}
        whole = {
            i: {int(v): n for v, n in of_column.items() if v is not None and v.is_integer()}
            for i, of_column in counts.items()
        }
        # A stray cell must not hand the label's role to the other end, so a few are allowed.
        found = [i for i in ends if len(whole[i]) > 1 and sum(whole[i].values()) > rows / 2]
        if len(found) == 2:
            pairs = (ends, ends[::-1])
            found = [a for a, b in pairs if _more_like_labels(whole[a], whole[b], low, high)]
        if len(found) != 1 or len(whole[found[0]]) > max(rows / 2, 9):
            raise self._unclear_label(ends)
        return found[0]

    def _unclear_label(self, columns: list[int]) -> DataError:
        names = " or ".join(map(self.name, columns[:6])) or "any column"
        return DataError(
            f"{self._place}: cannot tell whether {names} holds the labels; set the labels option"
        )


def _is_text(cells: list[str]) -> bool:
    return 2 * sum(to_number(cell) is None and bool(cell.strip()) for cell in cells) > len(cells)


def _names_splits(cells: list[str]) -> bool:
    """Most cells are enough: the rest are then refused by line."""
    counts = Counter(cells)
    named = {cell: split_in(cell) for cell, _ in counts.most_common(9)}
    share = sum(counts[cell] for cell, split in named.items() if split) / len(cells)
    return share > 0.9 and "train" in named.values()


def _more_like_labels(
    ours: dict[int, int], theirs: dict[int, int], low: float, high: float
) -> bool:
    """Whether one column of whole numbers is plainly the label, and the other a corner pixel."""
    if min(theirs) < low or max(theirs) > high:
        return False
    if min(ours) < low or max(ours) > high:
        return True
    rows = sum(ours.values())
    numbered = min(ours) in (0, 1) and max(ours) - min(ours) == len(ours) - 1
    mostly_background = max(theirs.values()) > 0.75 * rows >= 1.25 * max(ours.values())
    return numbered and (mostly_background or 2 * len(ours) < len(theirs))
