"""A project as it is uploaded and downloaded: a zip archive of plain files, within limits."""

import hashlib
import stat
import zipfile
import zlib
from collections.abc import Mapping
from io import BytesIO
from pathlib import PurePosixPath, PureWindowsPath
from typing import NamedTuple

from depthsweep.service.presentation.problems import TooLarge
from depthsweep.sweeps.domain.errors import BadInput, Mistake

MAX_ARCHIVE_BYTES, MAX_UNPACKED_BYTES, MAX_FILES = 100 * 2**20, 250 * 2**20, 10_000
_LONGEST_NAME, _LONGEST_PATH = 255, 1024
_ENTRY = b"PK\x01\x02"
_DAMAGED = (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError, OverflowError)


class File(NamedTuple):
    content: bytes
    executable: bool = False


Files = Mapping[str, File]
"""By their paths, which have forward slashes."""


def hash_of(files: Files) -> str:
    """It does not depend on dates, or on how the files were packed."""
    digest = hashlib.sha256()
    for name, (content, executable) in sorted(files.items()):
        digest.update(name.encode() + bytes([0, executable]) + hashlib.sha256(content).digest())
    return digest.hexdigest()


def pack(files: Files) -> bytes:
    with zipfile.ZipFile(buffer := BytesIO(), "w") as archive:
        for name, (content, executable) in sorted(files.items()):
            entry = zipfile.ZipInfo(name)
            entry.external_attr = (stat.S_IFREG | (0o755 if executable else 0o644)) << 16
            archive.writestr(entry, content, zipfile.ZIP_DEFLATED, compresslevel=1)
    return buffer.getvalue()


def check_size(count: int, unpacked_bytes: int) -> None:
    if count > MAX_FILES:
        raise TooLarge(f"the project has more than the limit of {MAX_FILES:,} files")
    if unpacked_bytes > MAX_UNPACKED_BYTES:
        size, limit = unpacked_bytes / 2**20, MAX_UNPACKED_BYTES // 2**20
        raise TooLarge(f"the project holds {size:,.0f} MiB, and the limit is {limit} MiB")


def unpack(content: bytes) -> Files:
    """Into memory, and only once its table of contents has passed. Raises `BadInput`."""
    # Reading a table of a million entries would take long. Packed wheels have such marks too.
    check_size(content.count(_ENTRY) // 20, 0)
    try:
        with zipfile.ZipFile(BytesIO(content)) as archive:
            entries = [one for one in archive.infolist() if not one.filename.endswith("/")]
            check_size(len(entries), sum(entry.file_size for entry in entries))
            _check_entries(archive.infolist(), entries)
            return {one.filename: _read(archive, one) for one in entries}
    except _DAMAGED as error:
        raise BadInput(Mistake("code", f"is not a readable zip archive: {error}")) from error


def _read(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> File:
    with archive.open(entry) as file:  # With a size, so that one which lies about it cannot grow.
        return File(file.read(entry.file_size + 1), bool(entry.external_attr >> 16 & stat.S_IXUSR))


def _check_entries(everything: list[zipfile.ZipInfo], files: list[zipfile.ZipInfo]) -> None:
    def refuse(entry: zipfile.ZipInfo, why: str) -> BadInput:
        return BadInput(Mistake("code", f"{entry.orig_filename[:200]!r} {why}"))

    for entry in everything:
        if why := why_bad_path(entry.orig_filename.removesuffix("/")):
            raise refuse(entry, why)
        if stat.S_IFMT(entry.external_attr >> 16) not in (0, stat.S_IFREG, stat.S_IFDIR):
            raise refuse(entry, "is a link or a device, and an archive may hold only files")
        if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise refuse(entry, "is packed by a method other than deflate")
    taken = {str(folder) for entry in files for folder in PurePosixPath(entry.filename).parents}
    for entry in files:
        if entry.filename in taken:
            raise refuse(entry, "is in the archive twice")
        taken.add(entry.filename)


def why_bad_path(path: str) -> str | None:
    parts = path.split("/")
    if ".." in parts or "\\" in path or PureWindowsPath(path).anchor:
        return "could lead out of the project's folder"
    if {"", "."} & set(parts) or any(c < " " or "\ud800" <= c <= "\udfff" for c in path):
        return "is not a plain path"
    too_long = any(len(part.encode()) > _LONGEST_NAME for part in parts)
    return "is too long" if too_long or len(path.encode()) > _LONGEST_PATH or parts[50:] else None
