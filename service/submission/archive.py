"""A project as it is uploaded and downloaded: a zip archive of plain files, within limits."""

import errno
import hashlib
import shutil
import stat
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from copy import copy
from functools import partial
from io import BytesIO
from pathlib import PurePosixPath, PureWindowsPath
from typing import IO, NamedTuple, Self

from depthsweep.service.presentation.problems import TooLarge
from depthsweep.sweeps.domain.errors import BadInput, Mistake

MAX_ARCHIVE_BYTES, MAX_UNPACKED_BYTES, MAX_FILES = 100 * 2**20, 250 * 2**20, 10_000
_LONGEST_NAME, _LONGEST_PATH = 255, 1024
MAX_PARSED_BYTES = 8 * 2**20
"""Of a file that the service parses, such as a list of requirements or a `config`."""
REVISIONS_FOLDER = ".depthsweep-revisions"
"""In an upload, it has the project as it was at each commit that a variant names."""
_CHUNK_BYTES = 2**20
_ENTRY = b"PK\x01\x02"
_DAMAGED = (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError, OverflowError)


class File(NamedTuple):
    content: bytes
    executable: bool = False


Files = Mapping[str, File]
"""By their paths, which have forward slashes."""


def hash_of(files: Files) -> str:
    """It does not depend on dates, or on how the files were packed."""
    return _hash(
        (name, file.executable, hashlib.sha256(file.content).digest())
        for name, file in files.items()
    )


def _hash(files: Iterable[tuple[str, bool, bytes]]) -> str:
    digest = hashlib.sha256()
    for name, executable, content_digest in sorted(files):
        digest.update(name.encode() + bytes([0, executable]) + content_digest)
    return digest.hexdigest()


def pack(files: Files) -> bytes:
    with writing(buffer := BytesIO()) as archive:
        for name, (content, executable) in sorted(files.items()):
            add_file(archive, name, BytesIO(content), executable)
    return buffer.getvalue()


def writing(file: IO[bytes]) -> zipfile.ZipFile:
    return zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1)


def add_file(archive: zipfile.ZipFile, name: str, content: IO[bytes], executable: bool) -> None:
    """Copy `content` into the archive, holding little of it in memory."""
    with content, archive.open(name, "w") as target:
        shutil.copyfileobj(content, target)
    archive.getinfo(name).external_attr = (stat.S_IFREG | (0o755 if executable else 0o644)) << 16


def check_size(count: int, unpacked_bytes: int) -> None:
    if count > MAX_FILES:
        raise TooLarge(f"the project has more than the limit of {MAX_FILES:,} files")
    if unpacked_bytes > MAX_UNPACKED_BYTES:
        size, limit = unpacked_bytes / 2**20, MAX_UNPACKED_BYTES // 2**20
        raise TooLarge(f"the project holds {size:,.0f} MiB, and the limit is {limit} MiB")


class Upload:
    """A project's archive whose table of contents has passed. Its files are read as streams."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive, self._prefix = archive, ""
        entries = [entry for entry in archive.infolist() if not entry.filename.endswith("/")]
        check_size(len(entries), sum(entry.file_size for entry in entries))
        _check_entries(archive.infolist(), entries)
        self.is_executable = {
            entry.filename: bool(entry.external_attr >> 16 & stat.S_IXUSR) for entry in entries
        }
        """For each of its files, by path."""

    def at(self, commit: str | None) -> Self:
        """Only the files of that revision, or with None, only those of the working tree."""
        part = copy(self)
        part._prefix = f"{REVISIONS_FOLDER}/{commit}/" if commit else ""
        part.is_executable = {
            name.removeprefix(part._prefix): executable
            for name, executable in self.is_executable.items()
            if name.startswith(part._prefix) and (commit or name.split("/")[0] != REVISIONS_FOLDER)
        }
        return part

    def open(self, name: str) -> IO[bytes]:
        """Read it only with a size, so that a file which lies about its own cannot grow."""
        return self._archive.open(self._prefix + name)

    def hash(self) -> str:
        """What `hash_of` gives for its files."""
        files = self.is_executable.items()
        return _hash((name, executable, digest_of(self.open(name))) for name, executable in files)


def _chunks(file: IO[bytes]) -> Iterator[bytes]:
    return iter(partial(file.read, _CHUNK_BYTES), b"")


def digest_of(file: IO[bytes]) -> bytes:
    """The SHA-256 of a file, which this closes."""
    digest = hashlib.sha256()
    with file:
        for chunk in _chunks(file):
            digest.update(chunk)
    return digest.digest()


@contextmanager
def opened(file: IO[bytes]) -> Iterator[Upload]:
    """Raises `BadInput` if the archive is refused, or is found damaged while it is read."""
    # Reading a table of a million entries would take long. Packed wheels have such marks too.
    file.seek(0)
    marks = sum(chunk.count(_ENTRY) for chunk in _chunks(file))
    check_size(marks // 20, 0)
    try:
        with zipfile.ZipFile(file) as archive:
            yield Upload(archive)
    except (*_DAMAGED, OSError) as error:
        # A damaged offset makes zipfile seek to before the start. Other such errors are the disk's.
        if isinstance(error, OSError) and error.errno != errno.EINVAL:
            raise
        raise BadInput(Mistake("code", f"is not a readable zip archive: {error}")) from error


def unpack(content: bytes) -> Files:
    """Into memory. Raises `BadInput`."""
    with opened(BytesIO(content)) as upload:
        names = upload.is_executable.items()
        return {name: File(b"".join(_chunks(upload.open(name))), flag) for name, flag in names}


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
