"""Divides images by the columns or arrays that say which split each is in."""

from collections.abc import Mapping, Sequence
from typing import Any

from numpy.typing import NDArray

from depthsweep.trainers.data.canonical import Part, label_text
from depthsweep.trainers.data.errors import DataError, reading
from depthsweep.trainers.data.readers.source import Note
from depthsweep.trainers.data.readers.split_names import split_in, split_of_mask, words

Assignment = tuple[str, list[int]]
"""A split, and the rows of the images that are said to be in it."""

_YES, _NO = {"1", "true", "yes", "y", "t"}, {"0", "false", "no", "n", "f"}


def read_assignments(name: str, cells: Sequence[str], place: str) -> list[Assignment] | None:
    """What one cell for each image says; None unless they are names of splits or plain flags."""
    named = {cell: split_in(cell) for cell in set(cells)}
    if all(named.values()):
        splits = sorted(filter(None, set(named.values())))
        return [(s, [row for row, cell in enumerate(cells) if named[cell] == s]) for s in splits]
    if not (split := split_of_mask(name)):
        return [] if len(named) == 1 else None  # one value splits nothing
    flags = {cell: label_text(cell).lower() for cell in named}
    if not set(flags.values()) <= _YES | _NO:
        return None
    if words(name) in (["valid"], ["is", "valid"]):
        raise unclear_splits(place, "valid may mean sound, or for validation")
    return [(split, [row for row, cell in enumerate(cells) if flags[cell] in _YES])]


def divide_by_arrays(
    part: Part, arrays: Mapping[str, NDArray[Any]], matlab: bool, note: Note
) -> list[Part]:
    """Each array, keyed by its place, holds names of splits, a mask or indices."""
    count, assignments, indices = len(part.labels), list[Assignment](), list[Assignment]()
    for place, values in arrays.items():
        if values.size > count or (values.size and values.size not in values.shape):
            raise unclear_splits(place, f"it is no single list for {count} images")
        with reading(place, "UTF-8 text"):
            cells = [label_text(value) for value in values.ravel()]
        name = place.rpartition("/")[2]
        split = split_of_mask(name)
        if len(cells) == count and (own := read_assignments(name, cells, place)) is not None:
            assignments += own
        elif not split or not all(cell.isascii() and cell.isdigit() for cell in cells):
            raise unclear_splits(place, "its values are neither split names, a mask nor indices")
        elif {"id", "ids"} & set(words(name)):
            raise unclear_splits(place, "ids need not be positions")
        else:
            indices.append((split, [int(cell[:18]) for cell in cells]))
    places = " and ".join(list(arrays)[:6])
    seen = {index for _, rows in indices for index in rows}
    first = int(0 not in seen and (matlab or count in seen))
    if seen and max(seen) >= count + first:
        raise unclear_splits(places, f"index {max(seen)} is past the {count} images")
    assignments += [(split, [index - first for index in rows]) for split, rows in indices]
    note(f"splits from {places}" + (f", counted from {first}" if seen else ""))
    return divide(part, assignments, places)


def divide(part: Part, assignments: Sequence[Assignment], place: str) -> list[Part]:
    """One part for each split. Images that nothing assigns stay in the part's own split."""
    named = {split for split, _ in assignments}
    # Beside a test split, eval is for validation. Alone, it must never be selected on.
    aliases = {"eval": "val" if "test" in named else "test"}
    splits = [""] * len(part.labels)
    for name, rows in assignments:
        split = aliases.get(name, name)
        for row in rows:
            if splits[row] not in ("", split):
                raise unclear_splits(place, f"image {row + 1} is in both {splits[row]} and {split}")
            splits[row] = split
    if "" in splits and "train" in named and len(named) > 1:
        raise unclear_splits(place, f"image {splits.index('') + 1} is in no split")
    rest = "test" if "train" in named else "train" if "test" in splits else ""
    members: dict[str, list[int]] = {}
    for row, split in enumerate(splits):
        members.setdefault(split or rest, []).append(row)
    return [
        Part(split or part.split, part.pixels[rows], [part.labels[i] for i in rows], part.place)
        for split, rows in members.items()
    ]


def unclear_splits(place: str, why: str) -> DataError:
    return DataError(
        f"{place}: seems to give the splits, but {why}; write train, val or test for each image, "
        "or name it in the ignore option to have new splits cut"
    )
