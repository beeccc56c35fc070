"""S-ResNet (Oyedotun, Shabayek, Aouada and Ottersten, ICONIP 2017), its baselines and its rivals.

plain             H_l = F_l(H_{l-1})
resnet            H_l = F_l(H_{l-1}) + H_{l-1}
sresnet           H_l = F_l(H_{l-1}) + H_{l-1} + D·x,       D ~ Bernoulli(p_s),  H_0 = x
highway           H_l = T·F_l(H_{l-1}) + (1 - T)·H_{l-1},   T = sigmoid(W_l H_{l-1} + b_l)
stochastic_depth  H_l = B·F_l(H_{l-1}) + H_{l-1},           B ~ Bernoulli(p_l)

A ReLU follows each sum. With pre-activation it leads F instead, and the sums are left alone.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from depthsweep.trainers.networks import layers
from depthsweep.trainers.networks.layout import POOLS, Layout, pixels

GATE_BIAS = -2.0
"""A highway block starts by mostly carrying its input."""
Masks = Sequence[Tensor | None]
"""Each block's D, or None if it has no input shortcut."""


class Block(nn.Module):
    """From H_{l-1} to H_l."""

    def __init__(
        self,
        convolutions: layers.Convolutions,
        inputs: int,
        width: int,
        *,
        arch: str,
        scale: float,
        shortcut: nn.Module | None,
        on_image: bool,
        pre_activation: bool,
        p_l: float,
    ) -> None:
        super().__init__()
        self.arch, self.p_l, self.shortcut, self.on_image = arch, p_l, shortcut, on_image
        self.relu_before, self.relu_after = pre_activation and not on_image, not pre_activation
        kernel = convolutions.kernel
        # An even filter grows the image by one, then shrinks it back, so nothing is copied to pad.
        self.first = convolutions.make(inputs, width, padding=kernel // 2)
        self.second = convolutions.make(width, width, padding=(kernel - 1) // 2, scale=scale)
        if arch == "highway":
            self.gate = nn.Conv2d(inputs, width, 1)
            assert self.gate.bias is not None
            nn.init.constant_(self.gate.bias, GATE_BIAS)

    def F(self, H: Tensor) -> Tensor:
        residual: Tensor = self.second(self.first(H.relu() if self.relu_before else H).relu_())
        return residual

    def forward(self, H: Tensor, x: Tensor, D: Tensor | None) -> Tensor:
        """x comes repeated across channels. The sums are in place: F is not needed again."""
        total = self.F(H)
        carried = x if self.on_image else H
        if self.shortcut is not None:
            carried = self.shortcut(carried)
        if self.arch == "highway":
            total = torch.lerp(carried, total, self.gate(H).sigmoid_())
        elif self.arch == "stochastic_depth":
            B = layers.bernoulli(self.p_l, H) if self.training else self.p_l
            total = (B * total).add_(carried)
        elif self.arch != "plain":
            total += carried
        if D is not None:
            total.addcmul_(D, x)
        return total.relu_() if self.relu_after else total


def stage(blocks: Sequence[Block], H: Tensor, x: Tensor, masks: Masks) -> Tensor:
    """The blocks between two pools."""
    for block, D in zip(blocks, masks, strict=True):
        H = block(H, x, D)
    return H


class SResNet(layers.Adjustable):
    """Maps N × C × H × W images to logits."""

    adjustable = "p_s"
    p_s: float | Tensor

    def __init__(
        self,
        *,
        shape: Sequence[int],
        classes: int,
        depth: int,
        width: int,
        kernel: int,
        fc_units: int,
        p_h: float,
        arch: str = "sresnet",
        p_s: float = 1.0,
        eval_shortcuts: str = "all",
        survival: float = 1.0,
        pools: str = "even",
        widen: float = 1.0,
        shortcut: str = "zero_pad",
        block: str = "post_activation",
        init: str = "scaled",
        conv_bn: bool = False,
    ) -> None:
        super().__init__()
        layout = Layout(depth, pools)
        self.stages, self.widths = layout.stages, layout.widths(width, widen)
        self.p_s, self.stage = p_s, stage
        self.input_shortcuts = layout.input_shortcuts if arch == "sresnet" else 0
        self.evaluates_expected_D = eval_shortcuts == "expected"
        self.pre_activation = block == "pre_activation"

        convolutions = layers.Convolutions(kernel=kernel, init=init, normalised=conv_bn)
        self.leading, channels = None, shape[0]
        if layout.leading:
            self.leading = nn.Sequential(
                nn.ZeroPad2d(((kernel - 1) // 2, kernel // 2) * 2),
                convolutions.make(channels, width, padding=0),
                nn.Identity() if self.pre_activation else nn.ReLU(inplace=True),
            )
            channels = width
        # Small residuals keep a deep sum from growing. Where F replaces H they would kill it.
        scaled = init == "scaled" and arch not in ("plain", "highway")
        self.blocks = nn.ModuleList()
        for count, wide in zip(self.stages, self.widths, strict=True):
            for _ in range(count):
                on_image = not (self.blocks or layout.leading)
                widens = wide != channels and not on_image and arch != "plain"
                self.blocks.append(
                    Block(
                        convolutions,
                        channels,
                        wide,
                        arch=arch,
                        scale=1 / layout.blocks if scaled else 1.0,
                        shortcut=layers.widening(shortcut, channels, wide) if widens else None,
                        on_image=on_image,
                        pre_activation=self.pre_activation,
                        p_l=1 - (1 - survival) * (len(self.blocks) + 1) / layout.blocks,
                    )
                )
                channels = wide
        self.head = nn.Sequential(
            nn.Flatten(),
            *layers.fully_connected(channels * pixels(shape, POOLS), fc_units, p_h),
            *layers.fully_connected(fc_units, fc_units, p_h),
            nn.Linear(fc_units, classes),
        )
        # Convolutions follow their filters' layout, and this one spares them a transposition.
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, x: Tensor) -> Tensor:
        H = self.features(x, self.draw_D(x))
        logits: Tensor = self.head(H.relu() if self.pre_activation else H)
        return logits

    def draw_D(self, x: Tensor) -> Tensor:
        """Equation 6: whether each input shortcut is kept, for each sample."""
        if self.training:
            return layers.bernoulli(self.p_s, x, self.input_shortcuts)
        D = x.new_ones(self.input_shortcuts, x.shape[0], 1, 1, 1)
        return D * self.p_s if self.evaluates_expected_D else D

    def features(self, x: Tensor, D: Tensor) -> Tensor:
        """Equation 4, block after block."""
        H: Tensor = x if self.leading is None else self.leading(x)
        masks: list[Tensor | None] = [None] * (len(self.blocks) - self.input_shortcuts)
        if self.input_shortcuts:  # torch.export cannot load the parts of an empty tensor.
            masks += D.unbind()
        blocks: list[Any] = list(self.blocks)
        for pools, (count, width) in enumerate(zip(self.stages, self.widths, strict=True)):
            if pools:
                H, x = layers.pool(H), layers.pool(x)
            if count:
                H = self.stage(blocks[:count], H, layers.repeat_channels(x, width), masks[:count])
                del blocks[:count], masks[:count]
        return H
