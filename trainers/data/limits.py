"""How much one data set may hold. Each limit is checked before the memory is spent."""

from depthsweep.trainers.data.errors import DataError

MAX_BYTES = 4 * 2**30
MAX_FILES = 500_000
MAX_NESTING = 4
MAX_IMAGES = 2_000_000
MAX_IMAGE_VALUES = 2**22
MAX_VALUES = 2**30
MAX_CLASSES = 10_000
MAX_LABEL = 200
# Real images shrink less than 100-fold. This stops a bomb long before it reaches MAX_BYTES.
MAX_RATIO = 500
RATIO_FROM = 32 * 2**20


def check_size(images: int, values_each: int, place: str) -> None:
    for found, limit, what in (
        (images, MAX_IMAGES, "images"),
        (values_each, MAX_IMAGE_VALUES, "pixel values in one image"),
        (images * values_each, MAX_VALUES, "pixel values in all"),
    ):
        if found > limit:
            raise DataError(f"{place}: past the limit of {limit:,} {what}")


def check_unpacked(size: int, packed: int, place: str) -> None:
    if size > MAX_BYTES:
        raise DataError(f"{place}: unpacks past the limit of {MAX_BYTES:,} bytes")
    if size > max(RATIO_FROM, MAX_RATIO * packed):
        raise DataError(f"{place}: unpacks past the limit of {MAX_RATIO} times its own size")
