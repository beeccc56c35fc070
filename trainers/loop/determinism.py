"""Finds the operations of a step whose GPU kernels add in no fixed order."""

import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from depthsweep.trainers.loop.randomness import EXCLUSIVE

_WARNING = re.compile(r"(\S+?)(?:_out)?(?:_cuda\w*)? does not have a deterministic implementation")
_UNANNOUNCED = {
    "Gather": "gather",
    "IndexAdd": "index_add",
    "IndexSelect": "index_select",
    "ScatterAdd": "scatter_add",
    "ScatterReduce": "scatter_reduce",
    "ReflectionPad2D": "reflection_pad2d",
    "ReplicationPad2D": "replication_pad2d",
    "UpsampleBilinear2D": "upsample_bilinear2d",
    "ScaledDotProductCudnnAttention": "scaled_dot_product_attention",
    "ScaledDotProductEfficientAttention": "scaled_dot_product_attention",
    "ScaledDotProductFlashAttention": "scaled_dot_product_attention",
}
"""By their names in autograd, those for which torch's warning is missing or comes only once."""


def nondeterministic_operations(forward: Callable[[], Tensor]) -> list[str]:
    """Those that `forward`, which gives a loss, uses on the way there and back."""
    found = {_UNANNOUNCED[name] for name in _operations(forward()) if name in _UNANNOUNCED}
    with EXCLUSIVE, _torch_warning(), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        forward().backward()
    matches = (_WARNING.match(str(warning.message)) for warning in caught)
    return sorted(found | {match[1].removesuffix("_backward") for match in matches if match})


def _operations(loss: Tensor) -> set[str]:
    seen, waiting = set(), [loss.grad_fn]
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            waiting += [earlier for earlier, _ in node.next_functions]
    return {node.name().partition("Backward")[0] for node in seen}


@contextmanager
def _torch_warning() -> Iterator[None]:
    """Not `use_deterministic_algorithms`, which imports the compiler."""
    mode = torch.get_deterministic_debug_mode()
    torch.set_deterministic_debug_mode("warn")
    try:
        yield
    finally:
        torch.set_deterministic_debug_mode(mode)
