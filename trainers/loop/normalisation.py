"""Batch normalisation's statistics, measured anew for the weights that are about to be judged.

The running ones are a mean over the last steps. While the weights still move, that lags behind
them, and a network can look several times worse than it is. Training never reads them.
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import ExitStack

import torch
from torch import Tensor, nn

from depthsweep.trainers.loop.tensors import TRAIN_SAMPLE

_REMEMBERED_STEPS = 20
"""At torch's momentum of 0.1, these make up nine tenths of the running statistics."""
_SETTLED_RATE = 0.02
"""Below this share of `lr`, the weights hardly move."""


def statistics_lag(rates: Tensor, lr: float) -> bool:
    """Whether they do after an epoch with these learning rates."""
    return bool(rates[-_REMEMBERED_STEPS:].max() > _SETTLED_RATE * lr)


def sample_batches(training_images: int, batch: int) -> Tensor:
    """Indices into the training sample, a row for each batch.

    They are enough for a mean and a variance, and add little to an epoch's time. The batches have
    the training's size, on which a network may rely.
    """
    sample = min(training_images, TRAIN_SAMPLE)
    wanted = min(sample, max(256, training_images // 4))
    return (torch.arange(math.ceil(wanted / batch) * batch) % sample).view(-1, batch)


def has_statistics(layer: nn.Module) -> bool:
    """A layer with a `forward` of its own might read them in training, so it does not count."""
    is_torchs = type(layer).forward is nn.BatchNorm1d.forward  # That of 2d and 3d is the same.
    return bool(is_torchs and layer.track_running_stats and layer.momentum != 0)


def layers_to_switch(model: nn.Module, *, as_in_training: bool) -> list[nn.Module]:
    """Those of a model in training mode that `estimate_statistics` puts back into that mode.

    A layer that the network holds in evaluation mode is frozen, and is left so.
    """
    training = (layer for layer in model.modules() if layer.training)
    return [layer for layer in training if as_in_training or has_statistics(layer)]


@torch.no_grad()
def estimate_statistics(
    model: nn.Module, layers: Sequence[nn.Module], batches: Iterable[Tensor]
) -> None:
    """Set the statistics to those of these batches. The model is in evaluation mode."""
    calls = Counter[nn.Module]()

    def weigh_equally(norm: nn.Module, _: object) -> None:
        # This gives a plain mean. So does a momentum of None, but it waits for the GPU.
        calls[norm] += 1
        norm.momentum = 1 / calls[norm]  # type: ignore[assignment]

    if not (norms := list(filter(has_statistics, layers))):
        return
    with ExitStack() as undo:
        for layer in layers:
            undo.callback(setattr, layer, "training", layer.training)
            layer.training = True  # `train()` would switch the layers inside it too.
        for norm in norms:
            undo.callback(setattr, norm, "momentum", norm.momentum)
            undo.enter_context(norm.register_forward_pre_hook(weigh_equally))
        for images in batches:
            model(images)
