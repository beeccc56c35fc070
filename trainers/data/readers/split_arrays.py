"""Reads an array of split names, a mask, or a list of indices."""

from collections.abc import Mapping
from typing import Any

from numpy.typing import NDArray

from depthsweep.trainers.data.canonical import label_text
from depthsweep.trainers.data.errors import reading
from depthsweep.trainers.data.readers import membership
from depthsweep.trainers.data.readers.membership import Claim, unclear
from depthsweep.trainers.data.readers.source import Note, words


def read_splits(
    arrays: Mapping[str, NDArray[Any]], count: int, matlab: bool, note: Note
) -> dict[str, list[int]]:
    """Each split's images, as the arrays at these places give them."""
    claims: list[Claim] = []
    indices = []
    for place, values in arrays.items():
        if values.size > count or (values.size and values.size not in values.shape):
            raise unclear(place, f"it is no single list for {count} images")
        with reading(place, "UTF-8 text"):
            cells = [label_text(value) for value in values.ravel()]
        name = place.rpartition("/")[2]
        split = membership.marked_split(name)
        if len(cells) == count and (own := membership.claims_of(name, cells, place)) is not None:
            claims += own
        elif not split or not all(cell.isascii() and cell.isdigit() for cell in cells):
            raise unclear(place, "its values are neither names of splits, a mask nor indices")
        elif {"id", "ids"} & set(words(name)):
            raise unclear(place, "ids need not be positions")
        else:
            indices.append((split, [int(cell[:18]) for cell in cells]))
    places = " and ".join(list(arrays)[:6])
    seen = {index for _, own in indices for index in own}
    first = int(0 not in seen and (matlab or count in seen))
    if seen and max(seen) >= count + first:
        raise unclear(places, f"index {max(seen)} is past the {count} images")
    claims += [(split, [index - first for index in own]) for split, own in indices]
    note(f"splits from {places}" + (f", counted from {first}" if seen else ""))
    return membership.members(claims, count, places)
