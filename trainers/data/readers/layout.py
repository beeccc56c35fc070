"""Brings rows of pixels, or arrays with their axes in any order, to N × C × H × W."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from depthsweep.trainers.data.errors import DataError
from depthsweep.trainers.data.limits import check_size
from depthsweep.trainers.data.options import ReadOptions


def is_image_size(values: int, options: ReadOptions) -> bool:
    """Whether a row of this many values is an image: as told, or square, in grey or colour."""
    if options.dims:
        return values == math.prod(options.dims)
    return bool(_side(values) or _side(values / 3))


def to_nchw(
    samples: NDArray[Any], options: ReadOptions, place: str, by_column: bool = False
) -> NDArray[Any]:
    """`samples` has one image along its first axis. MATLAB flattens images `by_column`."""
    count, given = len(samples), samples.shape[1:]
    check_size(count, math.prod(given), place)
    dims = options.dims or (_square(given[0], place) if len(given) == 1 else given)
    # Reshaping an image that has axes of its own would scramble it.
    if math.prod(dims) != math.prod(given) or (
        len(_squeezed(given)) > 1 and _squeezed(given) != _squeezed(dims)
    ):
        raise DataError(
            f"{place}: each image has {'×'.join(map(str, given))} values, "
            f"which does not fit the shape option {options.shape}"
        )
    images = samples.reshape((count, *dims), order="F" if by_column else "C")
    if len(dims) == 2:
        return images[:, None]
    if len(dims) == 3:
        for channels in ((1, 3), (2, 4)):
            first, last = dims[0] in channels, dims[2] in channels
            if first != last:
                return images if first else np.moveaxis(images, 3, 1)
    raise DataError(
        f"{place}: cannot tell height, width and 1 to 4 channels in {'×'.join(map(str, dims))}"
    )


def _squeezed(dims: tuple[int, ...]) -> list[int]:
    return [side for side in dims if side != 1]


def _side(values: float) -> int | None:
    side = math.isqrt(max(0, int(values)))
    return side if side > 1 and side * side == values else None


def _square(values: int, place: str) -> tuple[int, ...]:
    if side := _side(values):
        return side, side
    if side := _side(values / 3):
        raise DataError(
            f"{place}: {values} values make a colour image in two ways; set the shape option to "
            f"{side}x{side}x3 (each pixel's colours together) or 3x{side}x{side} (plane by plane)"
        )
    raise DataError(
        f"{place}: {values} pixels do not make a square image; set the shape option to HEIGHTxWIDTH"
    )
