"""A data set as tensors. A reused worker prepares its last one only once."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from weakref import WeakValueDictionary

import numpy as np
import torch
from torch import Tensor

from depthsweep.trainers.data.dataset import Dataset, Split
from depthsweep.trainers.data.splits import fold_of, hold_out
from depthsweep.trainers.interface import Fold
from depthsweep.trainers.loop.randomness import EXCLUSIVE

TRAIN_SAMPLE = 1000
"""How many training images each epoch's `train_error` is measured on."""


@dataclass(frozen=True)
class Examples:
    images: Tensor
    """As stored: bytes take a quarter of the memory, and converting one batch costs little."""
    labels: Tensor

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, index: Tensor | slice) -> tuple[Tensor, Tensor]:
        """Float images in [0, 1], and their labels."""
        images = self.images[index]
        return images / 255 if images.dtype == torch.uint8 else images, self.labels[index]


@dataclass(frozen=True, kw_only=True)
class Tensors:
    splits: dict[str, Examples]
    """`train`, its fixed `sample`, `test`, and `val` unless nothing is held out."""
    mean: list[float]
    std: list[float]
    """Of each channel of the training images."""
    _copies: WeakValueDictionary[torch.device, Tensors] = field(default_factory=WeakValueDictionary)

    def to(self, device: torch.device) -> Tensors:
        """Trials that run at the same time share one copy."""
        with EXCLUSIVE:
            if (copy := self._copies.get(device)) is None:
                moved = {
                    name: Examples(split.images.to(device), split.labels.to(device))
                    for name, split in self.splits.items()
                }
                copy = self._copies[device] = replace(self, splits=moved)
            return copy


_last: dict[tuple[str | None, float | Fold], Tensors] = {}


def prepare(data: Dataset, validation: float | Fold) -> Tensors:
    """The tensors are cached in host memory, so that an idle worker holds none of a GPU's."""
    key = (data.info.fingerprint, validation)
    with EXCLUSIVE:
        if key not in _last or data.info.fingerprint is None:
            _last.clear()
            _last[key] = _convert(data, validation)
        return _last[key]


def _convert(data: Dataset, validation: float | Fold) -> Tensors:
    train, val = (
        fold_of(data.train, *validation)
        if isinstance(validation, Fold)
        else hold_out(data, validation)
    )
    chosen = np.random.RandomState(0).permutation(len(train.labels))[:TRAIN_SAMPLE]
    sample = Split(images=train.images[chosen], labels=train.labels[chosen])
    splits = {"train": train, "sample": sample, "val": val, "test": data.test}
    mean, std = _moments(train)
    return Tensors(
        # torch.tensor copies, which read-only arrays in shared memory need.
        splits={
            name: Examples(torch.tensor(split.images), torch.tensor(split.labels))
            for name, split in splits.items()
            if split is not None
        },
        mean=mean,
        std=std,
    )


def _moments(split: Split) -> tuple[list[float], list[float]]:
    images = split.images
    scale = 255 if images.dtype == np.uint8 else 1
    count = images.size // images.shape[1]
    # Both sums run in float64 without a float64 copy of the data.
    mean = np.einsum("nchw->c", images, dtype=np.float64) / count / scale
    square = np.einsum("nchw,nchw->c", images, images, dtype=np.float64) / count / scale**2
    std = np.sqrt(np.maximum(square - mean**2, 0))
    return mean.tolist(), np.where(std > 1e-6, std, 1.0).tolist()
