"""A labelled image data set in memory, and the facts about one."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, kw_only=True)
class Split:
    images: NDArray[np.uint8] | NDArray[np.float32]
    """N × channels × height × width: bytes, or floats in [0, 1]."""
    labels: NDArray[np.int64]
    """Indices into the data set's classes."""


@dataclass(frozen=True, kw_only=True)
class DataInfo:
    """Plain JSON values only, so that it is stored as it stands."""

    name: str
    shape: list[int]
    """Channels, height, width."""
    classes: list[str]
    sizes: dict[str, int]
    """Images in `train` and `test`, and in `val` when the data brings its own."""
    fingerprint: str | None
    """None for a named set that has not been fetched yet."""


@dataclass(frozen=True, kw_only=True)
class Dataset:
    info: DataInfo
    train: Split
    test: Split
    val: Split | None = None
