"""Where a network's layers go, and how large it is. Plain arithmetic, with no torch."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil

POOLS = 2
FULLY_CONNECTED = 2


@dataclass(frozen=True)
class Layout:
    """Depth counts the convolutions, the pools and the hidden fully connected layers."""

    depth: int
    pools: str = "even"

    @property
    def convolutions(self) -> int:
        return self.depth - POOLS - FULLY_CONNECTED

    @property
    def leading(self) -> bool:
        """Whether an odd convolution stands before the blocks."""
        return self.convolutions % 2 == 1

    @property
    def blocks(self) -> int:
        return self.convolutions // 2

    @property
    def input_shortcuts(self) -> int:
        """A block whose own input is x has no second shortcut from it."""
        return self.blocks if self.leading else self.blocks - 1

    @property
    def stages(self) -> tuple[int, int, int]:
        """How many blocks stand before, between and after the two pools."""
        early = self.pools == "early"
        first = min(self.blocks, 1 if early else max(1, self.blocks // 3))
        second = ceil((self.blocks - first) / (4 if early else 2))
        return first, second, self.blocks - first - second

    def widths(self, width: int, widen: float) -> list[int]:
        """The channels of H in each stage. Only a block can add to them."""
        widths = [width]
        for blocks in self.stages[1:]:
            widths.append(round(widths[-1] * widen) if blocks else widths[-1])
        return widths


def pixels(shape: Sequence[int], pools: int) -> int:
    """The area of an image after pooling. An odd row or column is kept."""
    return ceil(shape[1] / (1 << pools)) * ceil(shape[2] / (1 << pools))


@dataclass(frozen=True, kw_only=True)
class Size:
    """The parameters that a network's size depends on, and that size."""

    shape: Sequence[int]
    classes: int
    depth: int
    width: int
    kernel: int
    fc_units: int
    arch: str = "sresnet"
    pools: str = "even"
    widen: float = 1.0
    shortcut: str = "zero_pad"
    conv_bn: bool = False

    @property
    def weights(self) -> int:
        hidden = self._hidden() + FULLY_CONNECTED * 2 * self.fc_units
        return sum(self._by_stage()) + hidden + (self.fc_units + 1) * self.classes

    @property
    def products(self) -> int:
        """Roughly, the multiplications that one image takes."""
        stages = enumerate(self._by_stage())
        return sum(count * pixels(self.shape, pools) for pools, count in stages) + self._hidden()

    def _by_stage(self) -> list[int]:
        def convolution(inputs: int, outputs: int) -> int:
            return outputs * (inputs * self.kernel**2 + (2 if self.conv_bn else 1))

        def block(inputs: int, outputs: int) -> int:
            gate = (inputs + 1) * outputs if self.arch == "highway" else 0
            return convolution(inputs, outputs) + convolution(outputs, outputs) + gate

        layout = Layout(self.depth, self.pools)
        channels, counts = self.shape[0], [0] * (POOLS + 1)
        if layout.leading:
            counts[0], channels = convolution(channels, self.width), self.width
        for stage, width in enumerate(layout.widths(self.width, self.widen)):
            if blocks := layout.stages[stage]:
                counts[stage] += block(channels, width) + (blocks - 1) * block(width, width)
                if stage and width != channels and self.arch != "plain":
                    counts[stage] += channels * width * (self.shortcut == "projection")
                channels = width
        return counts

    def _hidden(self) -> int:
        width = Layout(self.depth, self.pools).widths(self.width, self.widen)[-1]
        return self.fc_units * (width * pixels(self.shape, POOLS) + self.fc_units)
