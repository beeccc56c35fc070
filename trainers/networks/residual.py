"""S-ResNet and its two baselines (Oyedotun, Shabayek, Aouada and Ottersten, ICONIP 2017).

plain      H_l = F_l(H_{l-1})
resnet     H_l = F_l(H_{l-1}) + H_{l-1}
sresnet    H_l = F_l(H_{l-1}) + H_{l-1} + D·x,    D ~ Bernoulli(p_s),    H_0 = x

A ReLU follows each sum.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import max_pool2d

from depthsweep.trainers.networks.layout import POOLS, Layout, pixels


class Block(nn.Module):
    """F_l: convolution, ReLU, convolution."""

    def __init__(self, channels: int, width: int, kernel: int, scale: float) -> None:
        super().__init__()
        # An even filter grows the image by one, then shrinks it back, so nothing is copied to pad.
        self.first = _convolution(channels, width, kernel, padding=kernel // 2)
        self.second = _convolution(width, width, kernel, padding=(kernel - 1) // 2, scale=scale)

    def forward(self, H: Tensor) -> Tensor:
        F: Tensor = self.second(self.first(H).relu_())
        return F


class SResNet(nn.Module):
    """Maps N × C × H × W images to logits."""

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
    ) -> None:
        super().__init__()
        layout = Layout(depth)
        self.width = width
        self.p_s = p_s
        self.residual = arch != "plain"
        self.input_shortcuts = layout.input_shortcuts if arch == "sresnet" else 0
        self.D_at_test = p_s if eval_shortcuts == "expected" else 1.0

        self.leading = None
        if layout.leading:
            self.leading = nn.Sequential(
                nn.ZeroPad2d(((kernel - 1) // 2, kernel // 2) * 2),
                _convolution(shape[0], width, kernel, padding=0),
                nn.ReLU(inplace=True),
            )
        # Small residuals keep a deep sum from growing. With no shortcut they would kill the signal.
        scale = 1 / max(1, layout.blocks) if self.residual else 1.0
        self.stages = layout.stages
        self.blocks = nn.ModuleList(
            Block(width if index or layout.leading else shape[0], width, kernel, scale)
            for index in range(layout.blocks)
        )
        self.head = nn.Sequential(
            nn.Flatten(),
            *_fully_connected(width * pixels(shape, POOLS), fc_units, p_h),
            *_fully_connected(fc_units, fc_units, p_h),
            nn.Linear(fc_units, classes),
        )
        # Convolutions follow their filters' layout, and this one spares them a transposition.
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, x: Tensor) -> Tensor:
        logits: Tensor = self.head(self.features(x, self.draw_D(x)))
        return logits

    def draw_D(self, x: Tensor) -> Tensor:
        """Equation 6: whether each input shortcut is kept, for each sample."""
        size = (self.input_shortcuts, x.shape[0], 1, 1, 1)
        if not self.training:
            return x.new_full(size, self.D_at_test)
        return torch.rand(size, dtype=x.dtype, device=x.device).lt_(self.p_s)

    def features(self, x: Tensor, D: Tensor) -> Tensor:
        """Equation 4, block after block. The sums are in place: F's output is not needed again."""
        H: Tensor = x if self.leading is None else self.leading(x)
        without_input_shortcut = len(self.blocks) - self.input_shortcuts
        blocks = iter(enumerate(self.blocks))
        for stage, count in enumerate(self.stages):
            if stage:
                H, x = _pool(H), _pool(x)
            x_wide = self._widen(x) if self.residual and count else x
            for _ in range(count):
                index, F = next(blocks)
                total = F(H)
                if self.residual:
                    total += x_wide if H is x else H
                if index >= without_input_shortcut:
                    total.addcmul_(D[index - without_input_shortcut], x_wide)
                H = total.relu_()
        return H

    def _widen(self, x: Tensor) -> Tensor:
        """Repeat x's channels, cyclically, up to H's."""
        repeats = -(-self.width // x.shape[1])
        return x.permute(0, 2, 3, 1).repeat(1, 1, 1, repeats)[..., : self.width].permute(0, 3, 1, 2)


def _pool(H: Tensor) -> Tensor:
    return max_pool2d(H, 2, ceil_mode=True)


def _convolution(
    channels: int, width: int, kernel: int, *, padding: int, scale: float = 1.0
) -> nn.Conv2d:
    """He's initialisation, times `scale`."""
    layer = nn.Conv2d(channels, width, kernel, padding=padding)
    assert layer.bias is not None
    nn.init.normal_(layer.weight, std=scale * (2 / (channels * kernel**2)) ** 0.5)
    nn.init.zeros_(layer.bias)
    return layer


def _fully_connected(inputs: int, units: int, p_h: float) -> list[nn.Module]:
    return [
        nn.Linear(inputs, units, bias=False),
        nn.BatchNorm1d(units),
        nn.ReLU(inplace=True),
        nn.Dropout(p_h),
    ]
