"""Stratified splits that depend on the data alone."""

import numpy as np
from numpy.typing import NDArray

from depthsweep.trainers.data.dataset import Dataset, Split
from depthsweep.trainers.data.errors import DataError


def hold_out(data: Dataset, share: float) -> tuple[Split, Split | None]:
    """The training and validation splits. The data's own validation split wins over `share`."""
    if data.val is not None or share == 0:
        return data.train, data.val
    if not 0 < share < 1:
        raise DataError(f"the validation share must be at least 0 and below 1, not {share}")
    train, val = stratified_split(data.train, share)
    if not len(val.labels):
        raise DataError(f"{data.info.name}: no class has a training image to spare for validation")
    return train, val


def fold_of(split: Split, number: int, folds: int) -> tuple[Split, Split]:
    """The rest, and one fold. Each class is dealt out to the folds in turn."""
    held = np.zeros(len(split.labels), dtype=bool)
    held[np.lexsort((_splitmix64(len(held)), split.labels))[number::folds]] = True
    return _parted(split, held)


def stratified_split(split: Split, share: float) -> tuple[Split, Split]:
    """The rest, and `share` of each class: at least one image of it, and never its last."""
    held = np.zeros(len(split.labels), dtype=bool)
    order = np.lexsort((_splitmix64(len(held)), split.labels))
    for members in np.split(order, np.flatnonzero(np.diff(split.labels[order])) + 1):
        count = min(max(int(share * len(members) + 0.5), 1), len(members) - 1)
        held[members[:count]] = True
    return _parted(split, held)


def _parted(split: Split, held: NDArray[np.bool_]) -> tuple[Split, Split]:
    return (
        Split(images=split.images[~held], labels=split.labels[~held]),
        Split(images=split.images[held], labels=split.labels[held]),
    )


def _splitmix64(count: int) -> NDArray[np.uint64]:
    """SplitMix64's first outputs. NumPy's own generators may change between its versions."""
    z: NDArray[np.uint64] = np.arange(1, count + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))
