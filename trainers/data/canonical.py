"""The one form that all data is brought to, whatever file it came from, and its fingerprint.

Stored fingerprints rest on every rule here: the scale, the grey levels, the order, the test split.
"""

import hashlib
import json
import math
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from depthsweep.trainers.data.dataset import DataInfo, Dataset, Split
from depthsweep.trainers.data.errors import DataError
from depthsweep.trainers.data.limits import MAX_CLASSES, MAX_LABEL
from depthsweep.trainers.data.splits import stratified_split

SPLITS = ("train", "val", "test")
TEST_SHARE = 0.2
# 255 × 16 holds bytes exactly, and no four-digit decimal falls halfway between two levels, so
# text, float32 and float64 copies of an image round alike.
LEVELS = 4080


@dataclass(frozen=True)
class Part:
    """Labelled images as a file gave them."""

    split: str
    """Empty until the readers have found it."""
    pixels: NDArray[Any]
    """N × channels × height × width, on any scale."""
    labels: Sequence[str]
    place: str
    """Where they came from, for messages."""


def label_text(value: object) -> str:
    """A label's one spelling: 6, 6.0000 and "6" are the same class. Empty when it is missing."""
    text = value.decode() if isinstance(value, bytes) else str(value)
    text = unicodedata.normalize("NFC", " ".join(text.split()))
    number = _number(text)
    if number is None:
        return "" if text.lower() == "nan" else text
    # Without its sign and point, 1e5 is more likely a code (or a character in hex) than a number.
    whole = number.is_integer() and abs(number) < 2**53 and not re.fullmatch(r"\d+[eE]\d+", text)
    return str(int(number)) if whole else text


def build(
    name: str, parts: Sequence[Part], pixel_range: tuple[float, float] | None = None
) -> Dataset:
    """Check the parts, bring them to the canonical form, and cut a test split if none is given."""
    _check_parts(parts)
    low, high = _scale(parts, pixel_range)
    classes = _classes(parts)
    as_bytes = all(not (block % 16).any() for p in parts for block in _levels(p.pixels, low, high))
    splits = {
        split: _merge(of_split, classes, low, high, as_bytes)
        for split in SPLITS
        if (of_split := [p for p in parts if p.split == split])
    }
    _check_class_sizes(splits, classes, parts[0].place)
    if "test" not in splits:
        splits["train"], splits["test"] = stratified_split(splits["train"], TEST_SHARE)
    shape = list(parts[0].pixels.shape[1:])
    sizes = {split: len(splits[split].labels) for split in SPLITS if split in splits}
    digest = hashlib.sha256(json.dumps([shape, classes, sizes, as_bytes]).encode())
    for split in sizes:
        digest.update(splits[split].labels.astype("<i8").data)
        digest.update(splits[split].images.data)
    info = DataInfo(
        name=name, shape=shape, classes=classes, sizes=sizes, fingerprint=digest.hexdigest()[:32]
    )
    return Dataset(info=info, **splits)


def _number(text: str) -> float | None:
    try:
        number = float(text)
    except ValueError:
        return None
    return number if math.isfinite(number) and "_" not in text else None


def _check_parts(parts: Sequence[Part]) -> None:
    first = parts[0]
    for part in parts:
        pixels, place = part.pixels, part.place
        if not pixels.size:
            raise DataError(f"{place}: holds no images")
        if pixels.shape[1:] != first.pixels.shape[1:]:
            ours, theirs = ("×".join(map(str, p.pixels.shape[1:])) for p in (part, first))
            raise DataError(f"{place}: images are {ours}, but those of {first.place} are {theirs}")
        if not (np.isfinite(pixels.min()) and np.isfinite(pixels.max())):
            bad = np.isfinite(pixels).all(axis=(1, 2, 3)).argmin()
            raise DataError(f"{place}: image {bad + 1} has a NaN or infinite pixel")
        if "" in part.labels:
            raise DataError(f"{place}: image {part.labels.index('') + 1} has no label")
        for label in dict.fromkeys(part.labels):
            if len(label) > MAX_LABEL or re.search(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", label):
                raise DataError(
                    f"{place}: the label of image {part.labels.index(label) + 1}, '{label[:40]}', "
                    f"is unprintable or past the limit of {MAX_LABEL} characters"
                )
    if all(part.split != "train" for part in parts):
        raise DataError(f"{first.place}: there is a {first.split} split but no training split")


def _scale(parts: Sequence[Part], given: tuple[float, float] | None) -> tuple[float, float]:
    """The values that stand for black and white."""
    ranges = [(float(p.pixels.min()), float(p.pixels.max())) for p in parts]
    low, high = min(r[0] for r in ranges), max(r[1] for r in ranges)
    if low == high or not math.isfinite(high - low):
        raise DataError(f"{parts[0].place}: these are no images: pixels run from {low} to {high}")
    if given:
        if low < given[0] or high > given[1]:
            raise DataError(
                f"{parts[0].place}: pixels run from {low:g} to {high:g}, "
                f"outside the range option's {given[0]:g} to {given[1]:g}"
            )
        return given
    for part, (own_low, own_high) in zip(parts, ranges, strict=True):
        if (own_high <= 1 and high > 16) or (own_low >= 0 and low <= -0.9 and high <= 1):
            raise DataError(
                f"{part.place}: pixels run from {own_low:g} to {own_high:g}, but from {low:g} to "
                f"{high:g} in the other files; bring them to one scale, or set the range option"
            )
    if low >= -1 and high <= 1:
        return (0 if low >= 0 else -1), 1
    if low >= 0 and high <= 255:
        whole = all((b == np.rint(b)).all() for p in parts for b in _blocks(p.pixels))
        if whole or high > 128:
            return 0, (16 if high <= 16 else 255)
    return low, high


def _blocks(pixels: NDArray[Any]) -> Iterator[NDArray[np.float64]]:
    """A few megabytes at a time, so that no float copy of the whole is ever made."""
    step = max(1, 2**19 // pixels[0].size)
    for start in range(0, len(pixels), step):
        yield pixels[start : start + step].astype(np.float64, order="C")


def _levels(pixels: NDArray[Any], low: float, high: float) -> Iterator[NDArray[np.uint16]]:
    for block in _blocks(pixels):
        yield np.rint((block - low) / (high - low) * LEVELS).astype(np.uint16)


def _classes(parts: Sequence[Part]) -> list[str]:
    classes = sorted({label for part in parts for label in part.labels})
    if not 2 <= len(classes) <= MAX_CLASSES:
        raise DataError(
            f"{parts[0].place}: needs 2 to {MAX_CLASSES:,} classes, "
            f"but has {len(classes):,} ({_first_few(classes)})"
        )
    spellings: dict[str, str] = {}
    for label in classes:
        # In a set of letters, a and A are two classes.
        if len(label) > 2 and (other := spellings.setdefault(label.casefold(), label)) != label:
            raise DataError(
                f"{parts[0].place}: the labels '{other}' and '{label}' differ only in case; "
                "spell them alike if they are one class, or rename one"
            )
    if all(_number(label) is not None for label in classes):
        classes.sort(key=float)
    return classes


def _merge(
    parts: Sequence[Part], classes: list[str], low: float, high: float, as_bytes: bool
) -> Split:
    """One split, ordered by each image's hash, so that the order in the files has no effect."""
    index = {label: i for i, label in enumerate(classes)}
    labels = np.array([index[label] for p in parts for label in p.labels], dtype=np.int64)
    images: NDArray[Any] = np.empty(
        (len(labels), *parts[0].pixels.shape[1:]), np.uint8 if as_bytes else np.float32
    )
    start = 0
    for part in parts:
        for block in _levels(part.pixels, low, high):
            images[start : start + len(block)] = block // 16 if as_bytes else block / LEVELS
            start += len(block)
    keys = np.array([hashlib.sha256(image.data).digest() for image in images])
    order = np.lexsort((labels, keys))
    return Split(images=images[order], labels=labels[order])


def _check_class_sizes(splits: Mapping[str, Split], classes: list[str], place: str) -> None:
    needed = 1 + len(SPLITS) - len(splits)  # one to train on, and one for each split to be cut
    counts = np.bincount(splits["train"].labels, minlength=len(classes))
    if small := [f"'{classes[i][:40]}' has {counts[i]}" for i in np.flatnonzero(counts < needed)]:
        raise DataError(
            f"{place}: too small to split: each class needs {needed} or more training images, "
            f"but {_first_few(small)}"
        )


def _first_few(items: Iterable[str]) -> str:
    listed = [item[:60] for item in items]
    return ", ".join(listed[:5]) + (f" and {len(listed) - 5:,} more" if len(listed) > 5 else "")
