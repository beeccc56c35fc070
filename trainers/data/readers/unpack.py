"""Turns folders, archives and compressed files into a flat list of plain files.

Members are written under serial numbers, so no name in an archive ever becomes a path.
"""

import bz2
import filecmp
import gzip
import itertools
import lzma
import os
import re
import stat
import tarfile
import zipfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

from depthsweep.trainers.data import limits
from depthsweep.trainers.data.errors import DataError, reading
from depthsweep.trainers.data.readers.source import Source, shared_depth

_COMPRESSORS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9]1AY": bz2.open,
    rb"\xfd7zXZ\x00": lzma.open,
}
_SYSTEM_FILES = re.compile(r"\..+|__macosx|thumbs\.db|desktop\.ini", re.IGNORECASE)


def unpack(
    paths: Sequence[Path], known_as: Sequence[str], splits: Sequence[str], scratch: Path
) -> list[Source]:
    """Every file in or under `paths`, once each."""
    if not paths:
        raise DataError("give at least one file or folder")
    if splits and len(splits) != len(paths):
        raise DataError(f"the splits option names {len(splits)} splits for {len(paths)} paths")
    full = [Path(os.path.normpath(path.absolute())) for path in paths]
    base = os.path.commonpath([path.parent for path in full])
    names = known_as or [str(path.relative_to(base)) for path in full]
    unpacker = _Unpacker(scratch)
    by_name: dict[tuple[str, ...], list[Source]] = {}
    for path, name, split in itertools.zip_longest(paths, names, splits):
        if not os.path.lexists(path):
            raise DataError(f"{path}: no such file or folder")
        for source in unpacker.expand(Source(path, tuple(name.split("/")), split), 0):
            # Folders often hold a file beside its own .gz. Both would put each image in twice.
            same_name = by_name.setdefault(source.name, [])
            if not any(
                filecmp.cmp(source.path, other.path, shallow=False) for other in same_name[:9]
            ):
                same_name.append(source)
    if not by_name:
        raise DataError(f"{names[0]}: holds no data files")
    shared = shared_depth(list(by_name))
    return [replace(source, shared=shared) for name in sorted(by_name) for source in by_name[name]]


class _Unpacker:
    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self._serial = itertools.count()
        self._files = self._bytes = 0

    def expand(self, source: Source, depth: int) -> Iterator[Source]:
        self._files += 1
        self._check_count(self._files, source)
        with reading(source.place, "a file or folder"):
            status = source.path.stat()
            children = sorted(source.path.iterdir()) if stat.S_ISDIR(status.st_mode) else None
        if children is not None:
            for child in children:
                if not _SYSTEM_FILES.fullmatch(child.name):
                    name = (*source.name, child.name)
                    yield from self.expand(replace(source, path=child, name=name), depth)
            return
        if not stat.S_ISREG(status.st_mode):
            raise DataError(f"{source.place}: not a regular file")
        members = self._members(source, status.st_size)
        if members is None:
            self._bytes += 0 if depth else status.st_size
            if self._bytes > limits.MAX_BYTES:
                raise DataError(f"{source.place}: past the limit of {limits.MAX_BYTES:,} bytes")
            yield source
            return
        if depth >= limits.MAX_NESTING:
            raise DataError(f"{source.place}: past the limit of {depth} nested archives")
        with reading(source.place, "an archive"):
            unpacked = list(members)
        for member in unpacked:
            yield from self.expand(member, depth + 1)

    def _members(self, source: Source, size: int) -> Iterator[Source] | None:
        head = source.head()
        if head.startswith((b"PK\x03\x04", b"PK\x05\x06")):
            return self._zip(source, size)
        if head[257:262] == b"ustar":
            return self._tar(source)
        opener = next((o for magic, o in _COMPRESSORS.items() if re.match(magic, head)), None)
        return self._stream(source, opener) if opener else None

    def _stream(self, source: Source, opener: Callable[[IO[bytes]], Any]) -> Iterator[Source]:
        inner = re.sub(r"\.(gz|bz2|xz)$", "", source.name[-1], flags=re.IGNORECASE)
        with source.path.open("rb") as packed, opener(packed) as stream:
            path = self._save(stream, source.place, packed.tell)
        yield replace(source, path=path, name=(*source.name[:-1], inner))

    def _zip(self, source: Source, size: int) -> Iterator[Source]:
        with zipfile.ZipFile(source.path) as archive:
            members = archive.infolist()
            self._check_count(len(members), source)
            limits.check_unpacked(sum(m.file_size for m in members), size, source.place)
            if {"[Content_Types].xml", "META-INF/manifest.xml"} & set(archive.namelist()):
                raise DataError(f"{source.place}: is a spreadsheet or document; save it as CSV")
            for member in members:
                is_link = stat.S_ISLNK(member.external_attr >> 16)
                name = _member_name(source, _zip_name(member), is_link)
                if name and not member.filename.endswith(("/", "\\")):
                    place = "/".join(name)
                    if member.flag_bits & 1:
                        raise DataError(f"{place}: is encrypted; pack it without a password")
                    # zipfile unpacks the other methods with no bound on memory.
                    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                        raise DataError(f"{place}: unusual compression; zip it with Deflate")
                    with reading(place, "a zip member"), archive.open(member) as stream:
                        path = self._save(stream, place, lambda: size)
                    yield replace(source, path=path, name=name)

    def _tar(self, source: Source) -> Iterator[Source]:
        with source.path.open("rb") as file, tarfile.open(fileobj=file, mode="r:") as archive:
            for count, member in enumerate(archive, 1):
                self._check_count(count, source)
                name = _member_name(source, member.name, not (member.isfile() or member.isdir()))
                if name and (stream := archive.extractfile(member)):
                    path = self._save(stream, "/".join(name), file.tell)
                    yield replace(source, path=path, name=name)
            # tarfile takes a cut or damaged header for the archive's end.
            file.seek(archive.offset)
            if file.read(512) != bytes(512):
                raise DataError(f"{source.place}: truncated or damaged at byte {archive.offset:,}")

    def _save(self, stream: IO[bytes], place: str, packed: Callable[[], int]) -> Path:
        path = self._scratch / str(next(self._serial))
        with path.open("wb") as out:
            while chunk := stream.read(2**20):
                self._bytes += len(chunk)
                limits.check_unpacked(out.tell() + len(chunk), packed(), place)
                limits.check_unpacked(self._bytes, self._bytes, place)
                out.write(chunk)
        return path

    @staticmethod
    def _check_count(files: int, source: Source) -> None:
        if files > limits.MAX_FILES:
            raise DataError(f"{source.place}: past the limit of {limits.MAX_FILES:,} files")


def _zip_name(member: zipfile.ZipInfo) -> str:
    """macOS and Info-ZIP write UTF-8 names without the flag that says so."""
    try:
        return member.filename.encode("cp437").decode()
    except UnicodeError:
        return member.filename


def _member_name(archive: Source, member: str, is_link: bool) -> tuple[str, ...] | None:
    """A member's full name; None for what systems leave in archives."""
    steps = [step for step in re.split(r"[/\\]", member) if step not in ("", ".")]
    if ".." in steps or re.match(r"[/\\]|[A-Za-z]:[/\\]", member):
        raise DataError(f"{archive.place}: the member '{member[:200]}' escapes its folder")
    if is_link:
        raise DataError(f"{archive.place}: the member '{member[:200]}' is a link or special file")
    return (
        (*archive.name, *steps) if steps and not any(map(_SYSTEM_FILES.fullmatch, steps)) else None
    )
