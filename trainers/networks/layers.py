"""The layers that the networks are made of, and how their weights start."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import dropout, max_pool2d, pad


@dataclass(frozen=True, kw_only=True)
class Convolutions:
    """Makes a network's convolutions, all of one kind."""

    kernel: int
    init: str
    normalised: bool

    def make(self, inputs: int, outputs: int, *, padding: int, scale: float = 1.0) -> nn.Module:
        """`scale` shrinks its output at the start. Only the `scaled` initialisation has one."""
        layer = nn.Conv2d(inputs, outputs, self.kernel, padding=padding, bias=not self.normalised)
        fan_in, fan_out = inputs * self.kernel**2, outputs * self.kernel**2
        if self.init in ("scaled", "he"):
            # Normalisation would undo smaller filters, so there the scale goes on its own factor.
            gain = 1.0 if self.normalised else scale
            nn.init.normal_(layer.weight, std=gain * (2 / fan_in) ** 0.5)
        else:
            bound = (6 / (fan_in + fan_out) if self.init == "glorot" else 1 / fan_in) ** 0.5
            nn.init.uniform_(layer.weight, -bound, bound)
        if layer.bias is not None:
            nn.init.zeros_(layer.bias)
            return layer
        norm = nn.BatchNorm2d(outputs)
        nn.init.constant_(norm.weight, scale)
        return nn.Sequential(layer, norm)


def widening(shortcut: str, inputs: int, outputs: int) -> nn.Module:
    """The shortcut where channels widen: a 1×1 projection, or zeros for the new ones."""
    if shortcut == "zero_pad":
        return _ZeroChannels(outputs - inputs)
    projection = nn.Conv2d(inputs, outputs, 1, bias=False)
    nn.init.normal_(projection.weight, std=inputs**-0.5)
    return projection


class _ZeroChannels(nn.Module):
    def __init__(self, count: int) -> None:
        super().__init__()
        self.count = count

    def forward(self, H: Tensor) -> Tensor:
        return pad(H, (0, 0, 0, 0, 0, self.count))


def repeat_channels(x: Tensor, width: int) -> Tensor:
    """Repeat x's channels, cyclically, up to H's."""
    repeats = -(-width // x.shape[1])
    copies = x.permute(0, 2, 3, 1).unsqueeze(3).expand(-1, -1, -1, repeats, -1).contiguous()
    return copies.flatten(3)[..., :width].permute(0, 3, 1, 2)


def pool(H: Tensor) -> Tensor:
    return max_pool2d(H, 2, ceil_mode=True)


def bernoulli(chance: float | Tensor, like: Tensor, *leading: int) -> Tensor:
    """A 0 or a 1 for each sample, shaped to multiply its feature maps."""
    size = (*leading, like.shape[0], 1, 1, 1)
    return torch.rand(size, dtype=like.dtype, device=like.device).lt_(chance)


class Adjustable(nn.Module):
    """A layer with one number that may be replaced by a tensor. One CUDA graph then serves any."""

    adjustable: str
    """The name of that attribute, and of the trial's parameter."""


def adjustable_layers(model: nn.Module) -> list[Adjustable]:
    return [layer for layer in model.modules() if isinstance(layer, Adjustable)]


class Dropout(Adjustable):
    """torch's own takes no tensor."""

    adjustable = "p_h"

    def __init__(self, p_h: float) -> None:
        super().__init__()
        self.p_h: float | Tensor = p_h

    def forward(self, H: Tensor) -> Tensor:
        if not self.training:
            return H
        if not isinstance(self.p_h, Tensor):
            return dropout(H, self.p_h)
        kept = 1 - self.p_h
        return H * torch.rand_like(H).lt_(kept).div_(kept)


def fully_connected(inputs: int, units: int, p_h: float) -> list[nn.Module]:
    return [
        nn.Linear(inputs, units, bias=False),
        nn.BatchNorm1d(units),
        nn.ReLU(inplace=True),
        Dropout(p_h),
    ]
