"""Reads whatever a user brings: tells each file's form by its content, and settles the splits."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from depthsweep.trainers.data.canonical import Part
from depthsweep.trainers.data.errors import DataError
from depthsweep.trainers.data.limits import check_size
from depthsweep.trainers.data.options import ReadOptions
from depthsweep.trainers.data.readers.arrays import holds_arrays, read_arrays
from depthsweep.trainers.data.readers.libsvm import is_libsvm, read_libsvm
from depthsweep.trainers.data.readers.pictures import is_picture, read_pictures
from depthsweep.trainers.data.readers.source import Note, Source, marked_encoding
from depthsweep.trainers.data.readers.table import read_table

_PAPERS = re.compile(r"(readme|licen[cs]e|copying)\b.*|.*\.(md|pdf|html|json|names|py|ya?ml)", re.I)
_APPLIES = {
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
    sources: Sequence[Source], options: ReadOptions, scratch: Path, note: Note
) -> list[Part]:
    """The parts may be views of files in `scratch`."""
    forms = _by_form(sources, options, note)
    if not forms:
        raise DataError(f"{sources[0].place}: is no data file, and neither are the others")
    for option, applies in _APPLIES.items():
        if getattr(options, option) not in (None, "") and not applies & set(forms):
            place = next(iter(forms.values()))[0].place
            raise DataError(f"{place}: the {option.replace('_', '-')} option does not apply to it")
    parts = []
    if own := forms.get("pictures"):
        parts += read_pictures(own, options)
    if own := forms.get("arrays"):
        parts += read_arrays(own, options, scratch, note)
    if own := forms.get("libsvm"):
        parts += map(_named, read_libsvm(own, options, note), own)
    for source in forms.get("table", ()):
        parts += [_named(part, source) for part in read_table(source, options, note)]
    check_size(sum(len(p.pixels) for p in parts), parts[0].pixels[:1].size, parts[0].place)
    if options.transpose:
        parts = [replace(part, pixels=part.pixels.swapaxes(2, 3)) for part in parts]
    return _settle_splits(parts, bool(options.splits), note)


def _by_form(
    sources: Sequence[Source], options: ReadOptions, note: Note
) -> dict[str, list[Source]]:
    pictures, others = [], []
    for source in sources:
        if is_picture(source, source.head()):
            pictures.append(source)
        elif len(sources) == 1 or not _PAPERS.fullmatch(source.name[-1]):
            others.append(source)
    by_class = len({source.name[:-1] for source in pictures}) > 1 or (pictures and not others)
    if passed := others if by_class else pictures:
        more = f" and {len(passed) - 1:,} more files" if len(passed) > 1 else ""
        if len(passed) > len(pictures if by_class else others) + 9:
            raise DataError(f"{passed[0].place}{more}: images must be in one folder for each class")
        note(f"passed over {passed[0].place}{more}")
    if by_class:
        return {"pictures": pictures}
    forms = defaultdict(list)
    for source in others:
        forms[_form(source, options)].append(source)
    return forms


def _form(source: Source, options: ReadOptions) -> str:
    head = source.head()
    if not head:
        raise DataError(f"{source.place}: is empty")
    if holds_arrays(head):
        return "arrays"
    if re.match(rb"\x80[\x02-\x05]", head):
        raise DataError(
            f"{source.place}: is pickled, and could run code when loaded; save it with numpy.savez"
        )
    if b"\0" in head and not (marked_encoding(head) or options.encoding):
        raise DataError(
            f"{source.place}: not IDX, NPZ, HDF5, MATLAB, an archive of images or UTF-8 text "
            "(for other text, set the encoding option)"
        )
    return "libsvm" if is_libsvm(source, options) else "table"


def _named(part: Part, source: Source) -> Part:
    return replace(part, split=source.split or part.split or source.split_of(source.name) or "")


def _settle_splits(parts: list[Part], given: bool, note: Note) -> list[Part]:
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
