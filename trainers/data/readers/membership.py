"""Columns and arrays that say which split each image is in."""

import re
from collections.abc import Iterable, Sequence

from depthsweep.trainers.data.canonical import label_text
from depthsweep.trainers.data.errors import DataError
from depthsweep.trainers.data.readers.source import split_named, words

Claim = tuple[str, Iterable[int]]
"""A split, and the images that are said to be in it."""

_NAMING = re.compile(
    r"((data(set)?|train(val)?test)?splits?|sets?|subset|partition|usage|phase)(name|id|type)?"
    r"|train(val|or)?test"
)
_MARKING = re.compile(
    r"(?:is|in|for|idx|ind|index|indices|mask)?"
    r"(?:(?P<train>train|training|trn|tr)|(?P<val>val|valid|validation|dev)"
    r"|(?P<test>test|testing|tst|te|holdout|heldout)|(?P<eval>eval|evaluation))"
    r"(?:ing)?(?:set|split|image|img)?(?:idxs?|ix|inds?|index|indexes|indices|ids?|rows|mask|flag)?"
)
_YES, _NO = {"1", "true", "yes", "y", "t"}, {"0", "false", "no", "n", "f"}


def marked_split(name: str) -> str | None:
    """The split that a flag or a list of indices is named for: `is_test`, `trainIdx`."""
    found = _MARKING.fullmatch("".join(words(name)))
    return found.lastgroup if found else None


def tells_splits(name: str) -> bool:
    return bool(marked_split(name) or _NAMING.fullmatch("".join(words(name))))


def split_in(cell: str) -> str | None:
    """The split that a cell names. What `eval` is depends on the others."""
    return split_named(cell) or marked_split(cell)


def claims_of(name: str, cells: Sequence[str], place: str) -> list[Claim] | None:
    """What one cell for each image says; None unless they are names of splits or plain flags."""
    named = {cell: split_in(cell) for cell in set(cells)}
    if all(named.values()):
        splits = sorted(filter(None, set(named.values())))
        return [(s, [row for row, cell in enumerate(cells) if named[cell] == s]) for s in splits]
    if not (split := marked_split(name)):
        return [] if len(named) == 1 else None  # one value splits nothing
    said = {cell: label_text(cell).lower() for cell in named}
    if not set(said.values()) <= _YES | _NO:
        return None
    if words(name) in (["valid"], ["is", "valid"]):
        raise unclear(place, "valid may mean sound, or for validation")
    return [(split, [row for row, cell in enumerate(cells) if said[cell] in _YES])]


def members(claims: Sequence[Claim], count: int, place: str) -> dict[str, list[int]]:
    """Each split's images. Those under the empty name are left to the file's own name."""
    said = {split for split, _ in claims}
    # Beside a test split, eval is for validation. Alone, it must never be selected on.
    meant = {"eval": "val" if "test" in said else "test"}
    splits: list[str | None] = [None] * count
    for name, rows in claims:
        split = meant.get(name, name)
        for row in rows:
            if splits[row] not in (None, split):
                raise unclear(place, f"image {row + 1} is in both {splits[row]} and {split}")
            splits[row] = split
    if None in splits and "train" in said and len(said) > 1:
        raise unclear(place, f"image {splits.index(None) + 1} is in no split")
    rest = "test" if "train" in said else "train" if "test" in splits else ""
    found: dict[str, list[int]] = {}
    for row, own in enumerate(splits):
        found.setdefault(own or rest, []).append(row)
    return found


def unclear(place: str, why: str) -> DataError:
    return DataError(
        f"{place}: seems to give the splits, but {why}; write train, val or test for each image, "
        "or name it in the ignore option to have new splits cut"
    )
