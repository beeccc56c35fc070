"""Reads whatever a user brings: tells each file's format by its content, and its split."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from depthsweep.trainers.data.canonical import Part
from depthsweep.trainers.data.errors import DataError
from depthsweep.trainers.data.limits import check_size
from depthsweep.trainers.data.options import ReadOptions, listed
from depthsweep.trainers.data.readers.arrays import holds_arrays, read_arrays
from depthsweep.trainers.data.readers.libsvm import is_libsvm, read_libsvm
from depthsweep.trainers.data.readers.pictures import is_picture, read_pictures
from depthsweep.trainers.data.readers.source import Note, Source, bom_encoding
from depthsweep.trainers.data.readers.table import read_table
from depthsweep.trainers.data.readers.unpack import unpack

_DOCS = re.compile(r"(readme|licen[cs]e|copying)\b.*|.*\.(md|pdf|html|json|names|py|ya?ml)", re.I)
_FORMATS_OF_OPTION = {
    "labels": {"table", "arrays"},
    "images": {"arrays"},
    "ignore": {"table", "arrays"},
    "separator": {"table"},
    "header": {"table"},
    "shape": {"table", "arrays", "libsvm"},
    "sample_axis": {"arrays"},
    "first_index": {"libsvm"},
    "resize": {"pictures"},
}


def read_files(
    paths: Sequence[Path],
    known_as: Sequence[str],
    options: ReadOptions,
    scratch: Path,
    note: Note = lambda _: None,
) -> list[Part]:
    """Everything in or under `paths`. The parts may be views of files in `scratch`."""
    sources = unpack(paths, known_as, listed(options.splits), scratch)
    formats = _by_format(sources, options, note)
    if not formats:
        raise DataError(f"{sources[0].place}: is no data file, and neither are the others")
    for option, applies in _FORMATS_OF_OPTION.items():
        if getattr(options, option) not in (None, "") and not applies & set(formats):
            place = next(iter(formats.values()))[0].place
            raise DataError(f"{place}: the {option.replace('_', '-')} option does not apply to it")
    parts = []
    if of_format := formats.get("pictures"):
        parts += read_pictures(of_format, options)
    if of_format := formats.get("arrays"):
        parts += read_arrays(of_format, options, scratch, note)
    if of_format := formats.get("libsvm"):
        parts += map(_with_file_split, read_libsvm(of_format, options, note), of_format)
    for source in formats.get("table", ()):
        parts += [_with_file_split(part, source) for part in read_table(source, options, note)]
    check_size(sum(len(p.pixels) for p in parts), parts[0].pixels[:1].size, parts[0].place)
    if options.transpose:
        parts = [replace(part, pixels=part.pixels.swapaxes(2, 3)) for part in parts]
    return _fill_in_splits(parts, bool(options.splits), note)


def _by_format(
    sources: Sequence[Source], options: ReadOptions, note: Note
) -> dict[str, list[Source]]:
    pictures, others = [], []
    for source in sources:
        if is_picture(source):
            pictures.append(source)
        elif len(sources) == 1 or not _DOCS.fullmatch(source.name[-1]):
            others.append(source)
    by_class = len({source.name[:-1] for source in pictures}) > 1 or (pictures and not others)
    if unused := others if by_class else pictures:
        more = f" and {len(unused) - 1:,} more files" if len(unused) > 1 else ""
        if len(unused) > len(pictures if by_class else others) + 9:
            raise DataError(f"{unused[0].place}{more}: images must be in one folder for each class")
        note(f"skipped {unused[0].place}{more}")
    if by_class:
        return {"pictures": pictures}
    formats = defaultdict(list)
    for source in others:
        formats[_format(source, options)].append(source)
    return formats


def _format(source: Source, options: ReadOptions) -> str:
    head = source.head()
    if not head:
        raise DataError(f"{source.place}: is empty")
    if holds_arrays(head):
        return "arrays"
    if re.match(rb"\x80[\x02-\x05]", head):
        raise DataError(
            f"{source.place}: is pickled, and could run code when loaded; save it with numpy.savez"
        )
    if b"\0" in head and not (bom_encoding(head) or options.encoding):
        raise DataError(
            f"{source.place}: not IDX, NPZ, HDF5, MATLAB, an archive of images or UTF-8 text "
            "(for other text, set the encoding option)"
        )
    return "libsvm" if is_libsvm(source, options) else "table"


def _with_file_split(part: Part, source: Source) -> Part:
    return replace(part, split=source.split or part.split or source.split_of(source.name) or "")


def _fill_in_splits(parts: list[Part], given: bool, note: Note) -> list[Part]:
    """Parts that name no split are for training. So is a lone split, whatever it is called."""
    splits = {part.split for part in parts}
    if {"", "train"} <= splits:
        place = next(part.place for part in parts if not part.split)
        raise DataError(
            f"{place}: cannot tell its split; put train, val or test in its name, "
            "or set the splits option"
        )
    lone = len(splits) == 1 and not given
    parts = [replace(part, split="train") if lone or not part.split else part for part in parts]
    if len(parts) > 1:
        for part in parts:
            note(f"{part.place}: {len(part.labels):,} images for {part.split}")
    if "test" not in {part.split for part in parts}:
        note("no test split is given, so a fifth of each class is set aside as one")
    return parts
