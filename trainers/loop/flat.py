"""Many tensors in one block of memory, so that they cross to or from a GPU in one copy."""

from collections import Counter
from collections.abc import Mapping

import torch
from torch import Tensor

_ALIGNMENT = 64
"""In elements. cuDNN and the fused optimisers pick their kernels by a tensor's alignment."""


class FlatTensors:
    """Moves the tensors into a block for each dtype, and zeroes them. Their layouts stay.

    Copies are only queued, on the current stream. Wait for them before `read` or `write`.
    """

    def __init__(self, tensors: Mapping[str, Tensor], device: torch.device) -> None:
        self._places = {}
        sizes: Counter[torch.dtype] = Counter()
        for name, tensor in tensors.items():
            strides = torch.empty_like(tensor, device="meta").stride()
            self._places[name] = tensor.dtype, (tensor.shape, strides, sizes[tensor.dtype])
            sizes[tensor.dtype] += -(-tensor.numel() // _ALIGNMENT) * _ALIGNMENT
        self._on_device = self._on_host = {
            dtype: torch.zeros(size, dtype=dtype, device=device) for dtype, size in sizes.items()
        }
        if device.type == "cuda":
            self._on_host = {
                dtype: torch.zeros(size, dtype=dtype, pin_memory=True)
                for dtype, size in sizes.items()
            }
        for name, view in self._views(self._on_device).items():
            tensors[name].data = view

    def _views(self, blocks: Mapping[torch.dtype, Tensor]) -> dict[str, Tensor]:
        return {name: blocks[dtype].as_strided(*at) for name, (dtype, at) in self._places.items()}

    def write(self, values: Mapping[str, Tensor]) -> None:
        """A tensor with no value is zeroed."""
        for block in self._on_host.values():
            block.zero_()
        for name, view in self._views(self._on_host).items():
            if name in values:
                view.copy_(values[name])
        for dtype, block in self._on_device.items():
            block.copy_(self._on_host[dtype], non_blocking=True)

    def fetch(self) -> None:
        for dtype, block in self._on_host.items():
            block.copy_(self._on_device[dtype], non_blocking=True)

    def read(self) -> dict[str, Tensor]:
        """A copy of what was last fetched."""
        return self._views({dtype: block.clone() for dtype, block in self._on_host.items()})
