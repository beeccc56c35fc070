"""A stage of residual blocks with 2×2 filters, as matrix products: the same sums, for one CPU core.

On small, narrow maps the library's convolutions spend most of their time on setting up and on
edges. Here the images lie end to end, a row of channels for each pixel, with a frame of zeros above
and to the left of each. Every pixel's neighbours are then the same few rows further on, so each of
a filter's four taps is one product with a shifted view, and nothing is copied between blocks.
"""

from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from depthsweep.trainers.networks import residual
from depthsweep.trainers.networks.residual import Block, Masks, SResNet

MOST_CHANNELS = 32
MOST_PIXELS = 8192
"""In a whole batch. Past either limit the library's convolutions are as fast, or faster."""


def matmul_is_faster() -> bool:
    """MKL has quick small products for Intel's processors alone, and threads do not help them."""
    return _is_intel() and torch.backends.mkl.is_available() and torch.get_num_threads() == 1


@cache
def _is_intel() -> bool:
    with suppress(OSError):
        return "GenuineIntel" in Path("/proc/cpuinfo").read_text()
    return False


def adopt(network: nn.Module) -> None:
    """For training only: a network that is handed out must stay one that torch can trace."""
    if type(network) is SResNet:
        network.stage = stage


def stage(blocks: Sequence[Block], H: Tensor, x: Tensor, masks: Masks) -> Tensor:
    """As `residual.stage`, to which it leaves what it cannot do, or not faster."""
    width = x.shape[1]
    small = H.shape[1] <= width <= MOST_CHANNELS and x.numel() <= MOST_PIXELS * width
    if not (small and all(map(_is_ordinary, blocks))):
        return residual.stage(blocks, H, x, masks)
    weights = [w for b in blocks for c in (b.first, b.second) for w in (c.weight, c.bias)]
    if blocks[0].on_image:  # Its filters take the image's channels, and none of their repeats.
        weights[0] = pad(blocks[0].first.get_parameter("weight"), (0,) * 5 + (width - H.shape[1],))
        H = x
    keep = torch.is_grad_enabled()  # Inside a Function's forward it is always off.
    out: Tensor = _Stage.apply(H, x, masks, keep, *weights)  # type: ignore[no-untyped-call]
    return out


def _is_ordinary(block: Block) -> bool:
    convolutions = block.first, block.second
    return (
        block.arch in ("resnet", "sresnet")
        and block.relu_after
        and block.shortcut is None
        and all(type(layer) is nn.Conv2d and layer.kernel_size == (2, 2) for layer in convolutions)
        # A hook waits for a call that would not come.
        and not any(
            layer._forward_hooks or layer._forward_pre_hooks for layer in (block, *convolutions)
        )
    )


class _Frames:
    """The layout of N × C × H × W maps. Zeros follow the last image, as the next frame would."""

    def __init__(self, shape: Sequence[int]) -> None:
        count, self.channels, height, width = shape
        self.grid = count, height + 1, width + 1, self.channels
        self.pixels = count * (height + 1) * (width + 1)
        self.steps = 0, 1, width + 1, width + 2
        """From a pixel's row to those that the four taps meet, in reading order."""

    def rows(self, maps: Tensor) -> Tensor:
        rows = maps.new_zeros(self.pixels + self.steps[-1], self.channels)
        self.images(rows)[:, 1:, 1:] = maps.permute(0, 2, 3, 1)
        return rows

    def maps(self, rows: Tensor) -> Tensor:
        inside = self.images(rows)[:, 1:, 1:].permute(0, 3, 1, 2)
        return inside.clone(memory_format=torch.channels_last)

    def images(self, rows: Tensor) -> Tensor:
        return rows[: self.pixels].view(self.grid)

    def shifts(self, rows: Tensor) -> list[Tensor]:
        count = rows.shape[0] - self.steps[-1]
        return [rows[step : step + count] for step in self.steps]

    def add_shrunk(self, rows: Tensor, grown: Tensor, taps: Sequence[Tensor]) -> None:
        """Add a convolution with no padding. It spills into the frames."""
        _add_products(rows[self.steps[-1] : self.pixels], self.shifts(grown), taps)


def _add_products(total: Tensor, shifts: Sequence[Tensor], taps: Sequence[Tensor]) -> Tensor:
    for shift, tap in zip(shifts, taps, strict=True):
        total.addmm_(shift, tap)
    return total


def _taps(W: Tensor) -> list[tuple[Tensor, ...]]:
    """Each convolution's four matrices."""
    matrices = W.view(-1, *W.shape[3:]).unbind()
    return [matrices[first : first + 4] for first in range(0, len(matrices), 4)]


def _through_relu(gradient: Tensor, output: Tensor) -> None:
    torch.ops.aten.threshold_backward.grad_input(gradient, output, 0, grad_input=gradient)


class _Stage(torch.autograd.Function):
    """H ← relu(second(relu(first(H))) + H + D·x) for each block. x and D get no gradient."""

    @staticmethod
    def forward(
        ctx: Any, H: Tensor, x: Tensor, masks: Masks, keep: bool, *weights: Tensor
    ) -> Tensor:
        frames = ctx.frames = _Frames(H.shape)
        H, x = frames.rows(H), frames.images(frames.rows(x))
        # Convolution, the tap's line and column, input channel, output channel.
        W = torch.stack(weights[::2]).permute(0, 3, 4, 2, 1).contiguous()
        taps, biases, kept = _taps(W), weights[1::2], [H]
        for first, D in zip(range(0, len(taps), 2), masks, strict=True):
            shifts = frames.shifts(H)
            A = torch.addmm(biases[first], shifts[0], taps[first][0])
            _add_products(A, shifts[1:], taps[first][1:]).relu_()
            H = H + biases[first + 1]
            frames.add_shrunk(H, A, taps[first + 1])
            images = frames.images(H)
            if D is not None:
                images.addcmul_(D, x)
            for frame in images.select(1, 0), images.select(2, 0), H[frames.pixels :]:
                frame.zero_()
            H.relu_()
            if keep:
                kept += A, H
        ctx.save_for_backward(W, *kept)
        return frames.maps(H)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        """The way back through a convolution is another, with the filter turned and transposed."""
        frames, (W, *kept) = ctx.frames, ctx.saved_tensors
        G, dW = frames.rows(gradient), torch.empty_like(W)
        db: list[Tensor] = []
        turned, d_taps = _taps(W.flip(1, 2).mT.contiguous()), _taps(dW)
        later = frames.shifts(G)  # G changes in place, so these serve every block.
        for first in reversed(range(0, len(turned), 2)):
            before, A, after = kept[first : first + 3]
            _through_relu(G, after)  # This also clears the frames, where `after` is zero.
            for tap, shift in zip(d_taps[first + 1], reversed(later), strict=True):
                torch.mm(A.t(), shift, out=tap)
            dA = _add_products(later[0] @ turned[first + 1][0], later[1:], turned[first + 1][1:])
            _through_relu(dA, A)
            for tap, shift in zip(d_taps[first], frames.shifts(before), strict=True):
                torch.mm(shift.t(), dA, out=tap)
            db += G.sum(0), dA.sum(0)
            if first or ctx.needs_input_grad[0]:
                frames.add_shrunk(G, dA, turned[first])
        dH = frames.maps(G) if ctx.needs_input_grad[0] else None
        filters = dW.permute(0, 4, 1, 2, 3).contiguous().permute(0, 1, 4, 2, 3)  # channels-last
        return dH, None, None, None, *chain.from_iterable(zip(filters, reversed(db), strict=True))
