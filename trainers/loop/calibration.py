"""A loss that does not reward mere confidence."""

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

_LOG_SCALES = (-5.0, 3.0)
"""Of the logits' spread, in natural logarithms. The top keeps a flawless network's loss above 0."""
_HALVINGS = 12


def calibrated_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """The cross-entropy at the temperature that suits these logits best.

    Multiplying all logits by one positive number does not change it. It never waits for the GPU,
    so a graph can capture it.
    """
    logits = logits.double()
    centred = logits - logits.mean(1, keepdim=True)
    unit = centred / centred.square().mean().sqrt().clamp_min(1e-300)
    of_label = unit.gather(1, labels[:, None]).sum()
    low, high = _LOG_SCALES
    log_scale, step = unit.new_full((), (low + high) / 2), (high - low) / 4
    for _ in range(_HALVINGS):  # The loss is convex in the scale, so its slope tells the way.
        slope = (torch.softmax(unit * log_scale.exp(), 1) * unit).sum() - of_label
        log_scale, step = log_scale - step * slope.sign(), step / 2
    return cross_entropy(unit * log_scale.exp(), labels)
