"""Which test images a replicate got wrong, as text that is short enough for a trial's details."""

import base64
import zlib

import numpy as np
from numpy.typing import ArrayLike, NDArray

MOST_IMAGES = 30_000
"""A larger test set's are not kept: every list of trials would carry over 5 kB for each seed."""


def encode(is_wrong: ArrayLike) -> str:
    """The number of images, a colon, and a bit for each image, compressed and in Base64."""
    bits = np.asarray(is_wrong, dtype=bool)
    return f"{len(bits)}:{base64.b64encode(zlib.compress(np.packbits(bits).tobytes(), 9)).decode()}"


def decode(text: str) -> NDArray[np.bool_]:
    """Whether each image was wrong, in the order of the test set."""
    count, _, packed = text.partition(":")
    octets = np.frombuffer(zlib.decompress(base64.b64decode(packed)), dtype=np.uint8)
    return np.unpackbits(octets, count=int(count)).astype(bool)
