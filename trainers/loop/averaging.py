"""Weight averaging: a running mean of a replicate's weights, which is measured and kept.

Training never reads the mean, so it takes the same steps with averaging as without.
"""

from collections.abc import Mapping, Sequence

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
        # A layer that the network holds in evaluation mode is frozen, and keeps its statistics.
        self._norms = [
            layer
            for layer in model.train().modules()
            if layer.training and getattr(layer, "track_running_stats", False)
        ]
        self._model = model.eval()

    def completed(self, state: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """A state with no mean yet, as a pbt fork may inherit, starts one from its weights."""
        return {_PREFIX + name: state[name] for name in self._weights} | dict(state)

    def update(self, step: Tensor) -> None:
        move_towards(list(self.state.values()), list(self._weights.values()), self.rates[step][0])

    @torch.no_grad()
    def estimate_statistics(self, batches: Sequence[Tensor]) -> None:
        """Set batch normalisation's statistics to those of these batches, which are about equal.

        The running ones belong to the trained weights, and fit no mean of them. All other layers
        stay in evaluation mode, so the statistics are of just the network that is then measured.
        """
        momenta = [layer.momentum for layer in self._norms]
        try:
            for count, images in enumerate(batches if self._norms else (), 1):
                for layer in self._norms:
                    # This gives a plain mean. So does a momentum of None, but it waits for the GPU.
                    layer.train().momentum = 1 / count  # type: ignore[assignment]
                self._model(images)
        finally:
            for layer, momentum in zip(self._norms, momenta, strict=True):
                layer.eval().momentum = momentum

    def statistics_in(self, state: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """The averaged model's buffers, to store beside the trained model's."""
        return {_PREFIX + name: state[name].clone() for name in self._buffers}
