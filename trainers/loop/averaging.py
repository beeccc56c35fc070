"""Weight averaging: a running mean of a replicate's weights, which is measured and kept.

Training never reads the mean, so it takes the same steps with averaging as without.
"""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from depthsweep.trainers.classifier import WEIGHT_AVERAGING
from depthsweep.trainers.interface import Params
from depthsweep.trainers.loop.optimizer import move_towards

_PREFIX = "average/"
"""In a replicate's state, this goes before the name of each tensor of the averaged model."""


def is_on(params: Params) -> bool:
    return bool(params.get(WEIGHT_AVERAGING))


def rates(params: Params, epoch: int, steps: int) -> Tensor:
    """How far the mean moves towards the weights at each of one epoch's steps. Epochs count from 0.

    The mean spans a fixed share of the steps so far. Unlike a fixed decay, that forgets the
    starting weights at once, and means the same for any number of epochs and any batch size.
    """
    steps_before = epoch * steps + torch.arange(steps, dtype=torch.float64)
    rate: Tensor = 1 / (1 + params.get(WEIGHT_AVERAGING, 0.0) * steps_before)
    return rate.float()


def averaged_model(state: dict[str, Tensor]) -> dict[str, Tensor]:
    """The state with its averaged tensors in place of the trained ones, if it has any."""
    means = {n.removeprefix(_PREFIX): mean for n, mean in state.items() if n.startswith(_PREFIX)}
    return state | means if means else state


class WeightAverage:
    """Its tensors never move, and all that differs between trials is in them, as a graph needs."""

    def __init__(self, model: nn.Module, steps: int, device: torch.device) -> None:
        self._weights = {name: w for name, w in model.named_parameters() if w.requires_grad}
        self._buffers = [name for name, _ in model.named_buffers()]
        self.state = {_PREFIX + name: torch.zeros_like(w) for name, w in self._weights.items()}
        self.rates = torch.zeros(steps, device=device)

    def completed(self, state: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """A state with no mean yet, as a pbt fork may inherit, starts one from its weights."""
        return {_PREFIX + name: state[name] for name in self._weights} | dict(state)

    def update(self, step: Tensor) -> None:
        move_towards(list(self.state.values()), list(self._weights.values()), self.rates[step][0])

    def statistics_in(self, state: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """The averaged model's buffers, to store beside the trained model's."""
        return {_PREFIX + name: state[name].clone() for name in self._buffers}
