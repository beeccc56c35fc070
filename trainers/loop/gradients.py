"""How much of the loss's gradient reaches each of a network's `blocks`."""

import math
from contextlib import ExitStack

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from depthsweep.trainers.model.preprocessing import Standardised

IMAGES = 128


def block_norms(model: Standardised, images: Tensor, labels: Tensor) -> Tensor:
    """For each block, the norm of one image's ∂loss/∂H_l, as a root mean square over the images.

    The weights' own gradients are left alone.
    """
    outputs: list[Tensor] = []
    with ExitStack() as hooks, torch.enable_grad():
        for block in model.network.get_submodule("blocks").children():
            hooks.enter_context(block.register_forward_hook(lambda _, __, H: outputs.append(H)))
        loss = cross_entropy(model(images), labels, reduction="sum")
        gradients = torch.autograd.grad(loss, outputs)
    # In float64, since the squares of a vanishing gradient are too small for float32.
    return torch.stack([g.double().norm() for g in gradients]) / math.sqrt(len(images))
