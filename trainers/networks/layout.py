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
        """How many blocks stand before, between and after the two pools: a third each."""
        first = min(self.blocks, max(1, self.blocks // 3))
        last = (self.blocks - first) // 2
        return first, self.blocks - first - last, last


def pixels(shape: Sequence[int], pools: int) -> int:
    """The area of an image after pooling. An odd row or column is kept."""
    return ceil(shape[1] / (1 << pools)) * ceil(shape[2] / (1 << pools))


def count_weights(
    *, depth: int, width: int, kernel: int, fc_units: int, shape: Sequence[int], classes: int
) -> int:
    convolutions = Layout(depth).convolutions
    filters = kernel**2 * width * (shape[0] + (convolutions - 1) * width) + convolutions * width
    hidden = fc_units * (width * pixels(shape, POOLS) + fc_units)
    norms = FULLY_CONNECTED * 2 * fc_units
    return filters + hidden + norms + (fc_units + 1) * classes


def count_products(
    *, depth: int, width: int, kernel: int, fc_units: int, shape: Sequence[int]
) -> int:
    """Roughly, the multiplications that one image takes."""
    layout = Layout(depth)
    area = sum(2 * blocks * pixels(shape, pools) for pools, blocks in enumerate(layout.stages))
    area += layout.leading * pixels(shape, 0)
    return area * (kernel * width) ** 2 + fc_units * (width * pixels(shape, POOLS) + fc_units)
