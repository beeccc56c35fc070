"""A network together with its preprocessing: what is trained, and what is kept."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from depthsweep.trainers.data.dataset import DataInfo


class Standardised(nn.Module):
    """Maps float32 N × C × H × W images in [0, 1] to logits."""

    mean: Tensor
    std: Tensor

    def __init__(self, network: nn.Module, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.network = network
        self.register_buffer("mean", torch.tensor(mean, dtype=torch.float32).view(-1, 1, 1))
        self.register_buffer("std", torch.tensor(std, dtype=torch.float32).view(-1, 1, 1))

    def forward(self, images: Tensor) -> Tensor:
        logits: Tensor = self.network((images - self.mean) / self.std)
        return logits

    def tensors(self) -> dict[str, Tensor]:
        """Unlike `state_dict`, this has every buffer, and a tied weight only once."""
        named = (*self.named_parameters(), *self.named_buffers())
        return {name: tensor.detach() for name, tensor in named}


def standardise(
    network: object, data: DataInfo, mean: Sequence[float], std: Sequence[float]
) -> Standardised:
    """Wrap what a trainer built, and try it once, which also gives lazy layers their weights."""
    if not isinstance(network, nn.Module):
        raise TypeError(f"`build` must return an nn.Module, not {type(network).__name__}")
    model = Standardised(network, mean, std).eval()
    with torch.no_grad():
        logits = model(torch.zeros(2, *data.shape))
    found = tuple(logits.shape) if isinstance(logits, Tensor) else type(logits).__name__
    if found != (2, len(data.classes)):
        raise ValueError(
            f"the network must map 2 images to logits of shape {(2, len(data.classes))}, "
            f"one for each class of {data.name}, but it gave {found}"
        )
    return model
