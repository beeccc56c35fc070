"""The IDX format, which MNIST comes in."""

import math
import struct
from typing import Any

import numpy as np
from numpy.typing import NDArray

from depthsweep.trainers.data.errors import DataError

TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def is_idx(head: bytes) -> bool:
    return len(head) >= 4 and head[:2] == b"\0\0" and head[2] in TYPES and 1 <= head[3] <= 4


def read_idx(content: bytes, place: str) -> NDArray[Any]:
    if not is_idx(content):
        raise DataError(f"{place}: not an IDX file")
    start = 4 + 4 * content[3]
    if len(content) < start:
        raise DataError(f"{place}: truncated inside its header")
    dtype, shape = np.dtype(TYPES[content[2]]), struct.unpack(f">{content[3]}I", content[4:start])
    promised, found = math.prod(shape) * dtype.itemsize, len(content) - start
    if promised != found:
        fault = "truncated" if found < promised else "too long"
        raise DataError(f"{place}: {fault}: its header promises {promised:,} bytes, not {found:,}")
    return np.frombuffer(content, dtype, offset=start).reshape(shape)
