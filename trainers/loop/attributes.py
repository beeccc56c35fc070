"""What a network holds besides its parameters and buffers. A CUDA graph freezes all of that."""

import pickle
from io import BytesIO
from itertools import chain

from torch import Tensor, nn

from depthsweep.trainers.networks.layers import Adjustable

Attributes = dict[str, bytes | None]
"""By dotted name, something to compare. None for a value that cannot be compared."""


def attributes(model: nn.Module, *, by_address: bool = False) -> Attributes:
    """Two models with equal attributes, none of them None, do the same work on their tensors.

    `by_address` lets its address stand for a tensor on a GPU, to compare a model with itself.
    """
    tensors = chain(model.named_parameters(), model.named_buffers())
    known: dict[int, object] = {
        id(tensor): (name, tuple(tensor.shape), str(tensor.dtype), tensor.requires_grad)
        for name, tensor in tensors
    }
    known |= {id(module): name for name, module in model.named_modules()}
    found = {}
    for path, module in model.named_modules():
        values = vars(module) | {"__class__": type(module)}
        del values["training"]
        if isinstance(module, Adjustable):
            del values[module.adjustable]
        for name, value in values.items():
            if not (isinstance(value, dict | set) and not value):  # Most are empty tables of hooks.
                found[f"{path}.{name}"] = _pickled(value, known, by_address)
    return found


def _pickled(value: object, known: dict[int, object], by_address: bool) -> bytes | None:
    """Pickling reaches the whole of a value, such as the state of a network's own generator."""
    try:
        _Pickler(file := BytesIO(), known, by_address).dump(value)
    except Exception:  # A plug-in's objects can refuse in any way.
        return None
    return file.getvalue()


class _Pickler(pickle.Pickler):
    def __init__(self, file: BytesIO, known: dict[int, object], by_address: bool) -> None:
        super().__init__(file)
        self._known, self._by_address = known, by_address

    def persistent_id(self, value: object) -> object:
        if id(value) in self._known or not isinstance(value, Tensor):
            return self._known.get(id(value))
        if value.is_cpu:
            return str(value.dtype), value.tolist()
        if self._by_address:
            return value.data_ptr()
        raise pickle.PicklingError("reading it would wait for the GPU")
