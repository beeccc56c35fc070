"""Small random turns, zooms and shifts, drawn on the device so that a graph can capture them."""

import math

import torch
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample

TURN = math.radians(10)
ZOOM = 0.1
SHIFT = 0.1
"""Of the image's side. Each is the most in either direction."""


def augment(images: Tensor) -> Tensor:
    """No mirror images: they would change a digit. The edge's pixels fill what moves in."""
    turn, zoom, right, down = torch.rand(4, len(images), device=images.device) * 2 - 1
    cos, sin = ((1 + ZOOM * zoom) * f(TURN * turn) for f in (torch.cos, torch.sin))
    # The grid runs from -1 to 1 on both sides, so a turn must allow for their ratio.
    ratio = images.shape[2] / images.shape[3]
    rows = cos, -sin * ratio, 2 * SHIFT * right, sin / ratio, cos, 2 * SHIFT * down
    grid = affine_grid(torch.stack(rows, 1).view(-1, 2, 3), list(images.shape), align_corners=False)
    return grid_sample(images, grid, padding_mode="border", align_corners=False)
