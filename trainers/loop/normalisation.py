"""Batch normalisation's statistics, measured anew for the weights that are about to be judged.

The running ones are a mean over the last steps. While the weights still move, that lags behind
them, and a network can look several times worse than it is. Training never reads them.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from depthsweep.trainers.networks.layers import Adjustable
from depthsweep.trainers.networks.residual import Block

_REMEMBERED_STEPS = 20
"""At torch's momentum of 0.1, these make up nine tenths of the running statistics."""
_SETTLED_RATE = 0.02
"""Below this share of `lr`, the weights hardly move."""
_NOISY = (Adjustable, Block, nn.Dropout, nn.Dropout1d, nn.Dropout2d, nn.AlphaDropout)
"""Their training mode only draws masks. Another layer's might change what it has learnt."""


def statistics_lag(rates: Tensor, lr: float) -> bool:
    """Whether they do after an epoch with these learning rates."""
    return bool(rates[-_REMEMBERED_STEPS:].max() > _SETTLED_RATE * lr)


def images_to_use(training_images: int) -> int:
    """At most. That is enough for a mean and a variance, and adds little to an epoch's time."""
    return max(256, training_images // 4)


def has_statistics(layer: nn.Module) -> bool:
    return bool(getattr(layer, "track_running_stats", False))


def layers_to_switch(model: nn.Module, *, with_masks: bool) -> list[nn.Module]:
    """Those of a model in training mode that `estimate_statistics` puts back into that mode.

    A layer that the network holds in evaluation mode is frozen, and is left so.
    """
    return [
        layer
        for layer in model.modules()
        if layer.training and (has_statistics(layer) or (with_masks and isinstance(layer, _NOISY)))
    ]


@torch.no_grad()
def estimate_statistics(
    model: nn.Module, layers: Sequence[nn.Module], batches: Sequence[Tensor]
) -> None:
    """Set the statistics to those of these batches, which are about equal in size.

    The model is in evaluation mode before and after.
    """
    momenta = {layer: layer.momentum for layer in layers if has_statistics(layer)}
    try:
        for layer in layers:
            layer.training = True  # `train()` would switch the layers inside it too.
        for count, images in enumerate(batches if momenta else (), 1):
            for layer in momenta:
                # This gives a plain mean. So does a momentum of None, but it waits for the GPU.
                layer.momentum = 1 / count  # type: ignore[assignment]
            model(images)
    finally:
        for layer in layers:
            layer.training = False
        for layer, momentum in momenta.items():
            layer.momentum = momentum
