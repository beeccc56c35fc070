"""Pairs arrays of images with arrays of labels, from NPZ, NPY, IDX, HDF5 and MATLAB files."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from depthsweep.trainers.data.canonical import Part, label_text
from depthsweep.trainers.data.errors import DataError, reading
from depthsweep.trainers.data.limits import check_size
from depthsweep.trainers.data.options import ReadOptions, listed
from depthsweep.trainers.data.readers import containers
from depthsweep.trainers.data.readers.idx import is_idx, read_idx
from depthsweep.trainers.data.readers.layout import to_nchw
from depthsweep.trainers.data.readers.own_splits import divide_by_arrays, unclear_splits
from depthsweep.trainers.data.readers.source import Note, Source
from depthsweep.trainers.data.readers.split_names import (
    is_split_column,
    split_in,
    split_named,
    split_of_mask,
    words,
)

_NPY = b"\x93NUMPY"
_SPLIT = "(?:train|test|val|valid)?"
_USUAL_NAMES = {
    "images": re.compile(f"{_SPLIT}(?:x|images?|imgs?|data|fea|features|inputs?|pixels){_SPLIT}"),
    "labels": re.compile(f"{_SPLIT}(?:y|labels?|lbls?|targets?|gnd|gt|class){_SPLIT}"),
}


@dataclass(frozen=True, eq=False)
class _Array:
    values: NDArray[Any]
    parent: tuple[str, ...]
    """The file or folder that it is in."""
    name: str
    split: str | None
    matlab: bool = False

    @property
    def place(self) -> str:
        return "/".join((*self.parent, self.name))

    @property
    def is_vector(self) -> bool:
        return self.values.size > 1 and self.values.size in self.values.shape

    @property
    def names_split(self) -> bool:
        return any(map(split_named, self.name.split("/")))

    def is_called(self, names: Sequence[str]) -> bool:
        return any(f"/{self.place.lower()}".endswith(f"/{name}") for name in names)

    def named_as(self, role: str) -> bool:
        return any(map(_USUAL_NAMES[role].fullmatch, words(self.name.rpartition("/")[2])))

    def can_be(self, role: str, options: ReadOptions) -> bool:
        if wanted := listed(getattr(options, role)):
            return self.is_called(wanted)
        table = self.values.ndim == 2 and self.values.size > 1
        one_hot = table and self.named_as("labels") and not self.named_as("images")
        if role == "labels":
            return self.is_vector or one_hot
        grid = self.values.ndim > 1 and self.values.size > 1 and not self.is_vector
        return grid and not one_hot and self.values.dtype.kind in "biuf"


def holds_arrays(head: bytes) -> bool:
    checks = (is_idx, containers.is_hdf5, containers.is_matlab)
    return head.startswith(_NPY) or any(check(head) for check in checks)


def read_arrays(
    sources: Sequence[Source], options: ReadOptions, scratch: Path, note: Note
) -> list[Part]:
    arrays = [array for source in sources for array in _load(source, scratch)]
    for name in (ignored := listed(options.ignore)):
        if not any(array.is_called([name]) for array in arrays):
            known = _listing(arrays)
            raise DataError(f"{sources[0].place}: the ignore option '{name}' is none of: {known}")
    arrays = [array for array in arrays if not array.is_called(ignored)]
    split_arrays = _split_arrays(arrays, options)
    arrays = [array for array in arrays if array not in split_arrays]
    pairs = [(split, *_pair(group, options)) for split, group in _groups(arrays, options)]
    if not pairs:
        raise DataError(f"{sources[0].place}: found no images among: {_listing(arrays)}")
    labels = [_labels(array, images) for _, images, array in pairs]
    axes = [_sample_axes(p[1], len(texts), options) for p, texts in zip(pairs, labels, strict=True)]
    parts = []
    all_images = [images for _, images, _ in pairs]
    for (split, images, array), texts, fitting in zip(pairs, labels, axes, strict=True):
        # 28 images of 28×28 leave the axis open, but the other splits may settle it.
        axis, *others = fitting if len(fitting) == 1 else set.intersection(*axes) or fitting
        if others:
            raise DataError(
                f"{images.place}: more than one axis has the labels' length of {len(texts)}; "
                "set the sample-axis option (0 is the first)"
            )
        by_column = images.matlab and images.values.ndim == 2
        pixels = to_nchw(np.moveaxis(images.values, axis, 0), options, images.place, by_column)
        order = ", pixels column by column as is usual in MATLAB" if by_column else ""
        note(f"{images.place}: labels from {array.name}{order}")
        part = Part(split or "", pixels, texts, images.place)
        if not options.splits and (mine := _split_arrays_of(images, split_arrays, all_images)):
            parts += divide_by_arrays(part, {a.place: a.values for a in mine}, mine[0].matlab, note)
        else:
            parts.append(part)
    return parts


def _split_arrays(arrays: list[_Array], options: ReadOptions) -> list[_Array]:
    """The arrays that divide the images into splits, unless the images' own names do."""
    images = [array for array in arrays if array.can_be("images", options)]
    images = [array for array in images if array.named_as("images")] or images
    parents = {array.parent for array in images if not array.names_split}
    if not parents:
        return []
    split_arrays = []
    for array in arrays:
        name = array.name.rpartition("/")[2]
        # Called just "test", it may as well be that split's images or labels.
        bare = split_of_mask(name) and len(words(name)) == 1 and split_named(name)
        beside = array.is_vector and array.parent in parents and not array.named_as("labels")
        chosen = array.is_called(listed(options.images) + listed(options.labels))
        repeats = array.values.ndim == 2 and re.search("idx|ind|split", name.lower())
        listing = array.is_vector or (repeats and array.values.size > 1)
        named = is_split_column(name) and listing and (beside or not bare)
        if not chosen and (named or (beside and _holds_split_names(array.values))):
            split_arrays.append(array)
    return split_arrays


def _holds_split_names(values: NDArray[Any]) -> bool:
    if values.dtype.kind not in "SU" or len(names := np.unique(values)) > 9:
        return False
    splits = {split_in(n.decode("latin-1") if isinstance(n, bytes) else str(n)) for n in names}
    return len(splits) > 1 and None not in splits


def _split_arrays_of(
    images: _Array, split_arrays: list[_Array], all_images: list[_Array]
) -> list[_Array]:
    """Those in its own file, and those in a file that has no images."""
    if images.names_split:
        return []
    parents = {array.parent for array in all_images}
    elsewhere = [] if images.split else [a for a in split_arrays if a.parent not in parents]
    if elsewhere and len(all_images) > 1:
        raise unclear_splits(elsewhere[0].place, "there are several arrays of images")
    return [a for a in split_arrays if a.parent == images.parent] + elsewhere


def _load(source: Source, scratch: Path) -> list[_Array]:
    head, parent, name = source.head(), source.name[:-1], source.name[-1]
    if is_idx(head):
        return [_Array(read_idx(source), parent, name, source.split_of(source.name))]
    if head.startswith(_NPY):
        if re.search(rb"'\|O\d?'", head.partition(b"\n")[0]):
            raise DataError(
                f"{source.place}: is a pickled array, which could run code when loaded; "
                "save it with a numeric or string dtype"
            )
        with reading(source.place, "a NumPy array"):
            values = np.asarray(np.load(source.path, mmap_mode="r", allow_pickle=False))
        return [_Array(values, parent, name.removesuffix(".npy"), source.split_of(source.name))]
    matlab = containers.is_matlab(head)
    return [
        _Array(values, source.name, key, source.split_of((*source.name, *key.split("/"))), matlab)
        for key, values in containers.extract(source, scratch).items()
    ]


def _groups(arrays: list[_Array], options: ReadOptions) -> list[tuple[str | None, list[_Array]]]:
    """Arrays of one file and one split belong together. What is left is pooled by split."""
    by_file = defaultdict(list)
    pooled: dict[str | None, list[_Array]] = defaultdict(list)
    for array in arrays:
        by_file[array.parent, array.split].append(array)
    groups = []
    for (_, split), group in by_file.items():
        if all(any(array.can_be(role, options) for array in group) for role in _USUAL_NAMES):
            groups.append((split, group))
        else:
            pooled[split] += group
    for split, group in pooled.items():
        # Half a pair is a fault to report. Class names or a mean image can be skipped.
        kept = any(a.can_be("images", options) and (split or a.named_as("images")) for a in group)
        if kept or not groups or (split and any(a.named_as("labels") for a in group)):
            groups.append((split, group))
    return groups


def _pair(group: list[_Array], options: ReadOptions) -> tuple[_Array, _Array]:
    images = _choose("images", group, options)
    one_hot = [a for a in group if not options.labels and a is not images and _class_axes(a.values)]
    return images, _choose("labels", group, options, one_hot)


def _class_axes(values: NDArray[Any]) -> list[int]:
    """The axes along which a matrix is one-hot."""
    if values.ndim != 2 or values.size < 4 or values.dtype.kind not in "biuf":
        return []
    ones = np.count_nonzero(values)
    return [a for a in (1, 0) if ones == values.shape[1 - a] and (values.sum(a) == 1).all()]


def _choose(
    role: str, group: list[_Array], options: ReadOptions, also: Sequence[_Array] = ()
) -> _Array:
    found = [array for array in group if array.can_be(role, options) or array in also]
    if len(found) > 1:
        found = [array for array in found if array.named_as(role)] or found
    if len(found) == 1:
        return found[0]
    where = "/".join(group[0].parent) or group[0].name
    if found:
        raise DataError(f"{where}: set the {role} option to one of: {_listing(found)}")
    wanted = f" named '{getattr(options, role)}'" if getattr(options, role) else ""
    raise DataError(f"{where}: found no {role}{wanted} among: {_listing(group)}")


def _listing(arrays: list[_Array]) -> str:
    shown = [f"{a.name[:80]} ({'×'.join(map(str, a.values.shape))})" for a in arrays[:12]]
    return ", ".join(shown) or "no arrays of numbers"


def _labels(array: _Array, images: _Array) -> list[str]:
    values = array.values
    check_size(max(values.shape, default=1), 1, array.place)
    if values.dtype.kind not in "biufSU":
        raise DataError(f"{array.place}: labels must be numbers or text, not {values.dtype}")
    if not array.is_vector and values.size > 1:
        axes = [a for a in _class_axes(values) if values.shape[1 - a] in images.values.shape]
        if not axes:
            raise DataError(f"{array.place}: needs one label, or one one-hot row, for each image")
        values = values.argmax(axes[0])
    with reading(array.place, "UTF-8 labels"):
        return [label_text(value) for value in values.ravel()]


def _sample_axes(images: _Array, count: int, options: ReadOptions) -> set[int]:
    shape = images.values.shape
    if images.values.dtype.kind not in "biuf" or len(shape) < 2 or 0 in shape:
        raise DataError(f"{images.place}: is not an array of images")
    axes = {axis for axis in (0, len(shape) - 1) if shape[axis] == count}
    if (given := options.sample_axis) is not None:
        if not -len(shape) <= given < len(shape):
            raise DataError(f"{images.place}: has no axis {given} for the sample-axis option")
        axes = {given % len(shape)} if shape[given] == count else set()
    if not axes:
        sides = "×".join(map(str, shape))
        raise DataError(f"{images.place}: its shape {sides} does not match the {count} labels")
    return axes
