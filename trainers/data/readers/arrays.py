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
from depthsweep.trainers.data.readers.layout import arrange
from depthsweep.trainers.data.readers.source import Note, Source, words

_NPY = b"\x93NUMPY"
_SPLIT = "(?:train|test|val|valid)?"
_USUAL = {
    "images": re.compile(f"{_SPLIT}(?:x|images?|imgs?|data|fea|features|inputs?|pixels){_SPLIT}"),
    "labels": re.compile(f"{_SPLIT}(?:y|labels?|lbls?|targets?|gnd|gt|class){_SPLIT}"),
}


@dataclass(frozen=True, eq=False)
class _Array:
    values: NDArray[Any]
    holder: tuple[str, ...]
    """The file or folder that it is in."""
    name: str
    split: str | None
    matlab: bool = False

    @property
    def place(self) -> str:
        return "/".join((*self.holder, self.name))

    @property
    def is_list(self) -> bool:
        return self.values.size > 1 and self.values.size in self.values.shape

    def named_as(self, role: str) -> bool:
        return any(map(_USUAL[role].fullmatch, words(self.name.rpartition("/")[2])))

    def can_be(self, role: str, options: ReadOptions) -> bool:
        if wanted := listed(getattr(options, role)):
            return any(f"/{self.place.lower()}".endswith(f"/{name}") for name in wanted)
        table = self.values.ndim == 2 and self.values.size > 1
        one_hot = table and self.named_as("labels") and not self.named_as("images")
        if role == "labels":
            return self.is_list or one_hot
        grid = self.values.ndim > 1 and self.values.size > 1 and not self.is_list
        return grid and not one_hot and self.values.dtype.kind in "biuf"


def holds_arrays(head: bytes) -> bool:
    checks = (is_idx, containers.is_hdf5, containers.is_matlab)
    return head.startswith(_NPY) or any(check(head) for check in checks)


def read_arrays(
    sources: Sequence[Source], options: ReadOptions, scratch: Path, note: Note
) -> list[Part]:
    arrays = [array for source in sources for array in _load(source, scratch)]
    pairs = [
        (split, _choose("images", group, options), _choose("labels", group, options))
        for split, group in _groups(arrays, options)
    ]
    if not pairs:
        raise DataError(f"{sources[0].place}: found no images among: {_listing(arrays)}")
    labels = [_labels(array, images) for _, images, array in pairs]
    axes = [_sample_axes(p[1], len(own), options) for p, own in zip(pairs, labels, strict=True)]
    parts = []
    for (split, images, array), texts, own in zip(pairs, labels, axes, strict=True):
        # 28 images of 28×28 leave the axis open, but the other splits may settle it.
        axis, *others = own if len(own) == 1 else set.intersection(*axes) or own
        if others:
            raise DataError(
                f"{images.place}: more than one axis has the labels' length of {len(texts)}; "
                "set the sample-axis option (0 is the first)"
            )
        by_column = images.matlab and images.values.ndim == 2
        pixels = arrange(np.moveaxis(images.values, axis, 0), options, images.place, by_column)
        order = ", pixels column by column as is usual in MATLAB" if by_column else ""
        note(f"{images.place}: labels from {array.name}{order}")
        parts.append(Part(split or "", pixels, texts, images.place))
    return parts


def _load(source: Source, scratch: Path) -> list[_Array]:
    head, holder, name = source.head(), source.name[:-1], source.name[-1]
    if is_idx(head):
        with reading(source.place, "an IDX file"):
            values = read_idx(source.path.read_bytes(), source.place)
        return [_Array(values, holder, name, source.split_of(source.name))]
    if head.startswith(_NPY):
        if re.search(rb"'\|O\d?'", head.partition(b"\n")[0]):
            raise DataError(
                f"{source.place}: is a pickled array, which could run code when loaded; "
                "save it with a numeric or string dtype"
            )
        values = _npy(source.path, source.place)
        return [_Array(values, holder, name.removesuffix(".npy"), source.split_of(source.name))]
    arrays, matlab = [], containers.is_matlab(head)
    for key, path in containers.extract(source, scratch).items():
        split = source.split_of((*source.name, *key.split("/")))
        arrays.append(_Array(_npy(path, source.place), source.name, key, split, matlab))
    return arrays


def _npy(path: Path, place: str) -> NDArray[Any]:
    with reading(place, "a NumPy array"):
        return np.asarray(np.load(path, mmap_mode="r", allow_pickle=False))


def _groups(arrays: list[_Array], options: ReadOptions) -> list[tuple[str | None, list[_Array]]]:
    """Arrays of one file and one split belong together. What is left is pooled by split."""
    by_file = defaultdict(list)
    pooled: dict[str | None, list[_Array]] = defaultdict(list)
    for array in arrays:
        by_file[array.holder, array.split].append(array)
    groups = []
    for (_, split), group in by_file.items():
        if all(any(array.can_be(role, options) for array in group) for role in _USUAL):
            groups.append((split, group))
        else:
            pooled[split] += group
    for split, group in pooled.items():
        # Half a pair is a fault to report. Class names or a mean image can be passed over.
        kept = any(a.can_be("images", options) and (split or a.named_as("images")) for a in group)
        if kept or not groups or (split and any(a.named_as("labels") for a in group)):
            groups.append((split, group))
    return groups


def _choose(role: str, group: list[_Array], options: ReadOptions) -> _Array:
    found = [array for array in group if array.can_be(role, options)]
    if len(found) > 1:
        found = [array for array in found if array.named_as(role)] or found
    if len(found) == 1:
        return found[0]
    where = "/".join(group[0].holder) or group[0].name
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
    if not array.is_list and values.size > 1:
        axes = (1, 0) if values.ndim == 2 and values.dtype.kind in "biuf" else ()
        for axis in axes:
            one_hot = np.isin(values, (0, 1)).all() and (values.sum(axis) == 1).all()
            if one_hot and values.shape[1 - axis] in images.values.shape:
                values = values.argmax(axis)
                break
        else:
            raise DataError(f"{array.place}: needs one label, or one one-hot row, for each image")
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
