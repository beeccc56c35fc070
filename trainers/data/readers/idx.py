"""The IDX format, which MNIST comes in."""

import math
import struct
from typing import Any

import numpy as np
from numpy.typing import NDArray

from depthsweep.trainers.data.errors import DataError, reading
from depthsweep.trainers.data.readers.source import Source

TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def is_idx(head: bytes) -> bool:
    return len(head) >= 4 and head[:2] == b"\0\0" and head[2] in TYPES and 1 <= head[3] <= 4


def read_idx(source: Source) -> NDArray[Any]:
    with reading(source.place, "an IDX file"), source.path.open("rb") as file:
        code, ndim = struct.unpack("xxBB", file.read(4))
        shape, content = struct.unpack(f">{ndim}I", file.read(4 * ndim)), file.read()
        size, found = math.prod(shape) * np.dtype(TYPES[code]).itemsize, len(content)
        if size != found:
            fault = f"{source.place}: {'truncated' if found < size else 'too long'}"
            raise DataError(f"{fault}: its header promises {size:,} bytes, not {found:,}")
        return np.frombuffer(content, TYPES[code]).reshape(shape)
