"""Where checkpoints, models, logs and code are kept: a folder that all nodes see, or S3."""

import errno
import os
import re
import secrets
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import IO, Any

from pyarrow import fs

from depthsweep.sweeps.domain.errors import StorageError
from depthsweep.sweeps.storage.held_files import keep_for_backup

_CHUNK_BYTES = 32 * 2**20


class Storage:
    """One sweep's files. Names are relative to the sweep's folder.

    Only `read` and `write` hold a whole file in memory. On S3 the rest go through a temporary file
    with no name, which not even a killed process leaves behind.
    """

    def __init__(self, url: str, sweep_id: str) -> None:
        self._url = url
        with self._errors("open"):
            self._fs, root = _remote(url) if "://" in url else _local(url)
        self._sweeps = f"{root.rstrip('/')}/sweeps"
        self._root = f"{self._sweeps}/{sweep_id}"
        self._is_local = self._fs.type_name == "local"

    @property
    def root(self) -> tuple[str, str]:
        """Tells this sweep's files from those of any other."""
        return self._url, self._root

    @contextmanager
    def _errors(self, action: str) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError) as error:
            where = re.sub(r"://.*@", "://", self._url).partition("?")[0]  # without credentials
            cause = str(error).replace(self._url, where)
            raise StorageError(f"cannot {action} the storage at {where}: {cause}") from None

    def write(self, name: str, content: bytes, *, durable: bool = True) -> None:
        """Readers see all of the new content or none of it. `durable` waits for the disk."""
        with self._writing(name, durable) as file:
            file.write(content)

    def write_file(self, name: str, source: IO[bytes]) -> None:
        """As `write`, with all that `source` holds."""
        source.seek(0)
        with self._writing(name, durable=True) as file:
            shutil.copyfileobj(source, file)

    @contextmanager
    def _writing(self, name: str, durable: bool) -> Iterator[IO[bytes]]:
        path = f"{self._root}/{name}"
        with self._errors("write to"):
            if self._is_local:
                with replacing(Path(path), durable=durable) as file:
                    yield file
                    keep_for_backup(self._fs, self._sweeps, path)
                return
            # Arrow cannot abort an upload, so none starts until all of the content is there.
            with tempfile.TemporaryFile() as file:
                yield file
                keep_for_backup(self._fs, self._sweeps, path)
                file.seek(0)
                with self._fs.open_output_stream(path, compression=None) as stream:
                    while chunk := file.read(_CHUNK_BYTES):
                        stream.flush()  # Or Arrow would queue the whole file in memory.
                        stream.write(chunk)

    def _open(self, name: str) -> IO[bytes]:
        path = f"{self._root}/{name}"
        if self._is_local:
            return Path(path).open("rb")
        with self._fs.open_input_stream(path, compression=None) as stream:
            file = tempfile.TemporaryFile()  # noqa: SIM115
            shutil.copyfileobj(stream, file, _CHUNK_BYTES)
        return file

    def read(self, name: str) -> bytes | None:
        with (
            self._errors("read"),
            suppress(FileNotFoundError),
            self._fs.open_input_stream(f"{self._root}/{name}", compression=None) as stream,
        ):
            return bytes(stream.read())
        return None

    def copy(self, name: str, to: str) -> None:
        with self._errors("read"), self._open(name) as source:
            self.write_file(to, source)

    def names(self, folder: str) -> list[str]:
        return sorted(self.versions(folder))

    def versions(self, folder: str) -> dict[str, tuple[int | None, int | None]]:
        """The size of each entry of the folder, and when it was last written."""
        selector = fs.FileSelector(f"{self._root}/{folder}", allow_not_found=True)
        with self._errors("read"):
            entries = self._fs.get_file_info(selector)
        return {f"{folder}/{info.base_name}": (info.size, info.mtime_ns) for info in entries}

    def remove(self, name: str = "") -> None:
        """Remove a file or a folder if it is there; by default, all that the sweep has."""
        path = f"{self._root}/{name}".rstrip("/")
        with self._errors("write to"), suppress(FileNotFoundError):
            kind = self._fs.get_file_info(path).type
            if kind != fs.FileType.NotFound:
                keep_for_backup(self._fs, self._sweeps, path)
                (self._fs.delete_file if kind == fs.FileType.File else self._fs.delete_dir)(path)

    def remove_drafts(self) -> None:
        """Remove what killed writers left half written. No writer may be at work."""
        if self._is_local:
            with self._errors("write to"):
                for draft in Path(self._root).rglob("*.part"):
                    draft.unlink(missing_ok=True)

    def write_folder(self, name: str, folder: Path) -> None:
        """As a zip archive, whose checksums show any damage."""
        with (
            self._writing(name, durable=True) as file,
            zipfile.ZipFile(file, "w", strict_timestamps=False) as archive,
        ):
            for path in sorted(folder.rglob("*")):
                archive.write(path, path.relative_to(folder))
            folder.stat()  # A folder that has gone lists as empty, and must not be stored as such.

    def read_folder(self, name: str, folder: Path) -> bool:
        """Unpack into `folder`, which is emptied first. False if missing or damaged."""
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        with self._errors("read"), _unless_damaged(), self._open(name) as file:
            zipfile.ZipFile(file).extractall(folder)
            return True
        return False

    def open_archive(self, name: str) -> IO[bytes] | None:
        """What `write_folder` wrote, for the caller to close. None if missing or damaged."""
        with self._errors("read"), _unless_damaged(), ExitStack() as cleanup:
            file = cleanup.enter_context(self._open(name))
            if zipfile.ZipFile(file).testzip() is None:
                cleanup.pop_all()
                file.seek(0)
                return file
        return None


@contextmanager
def replacing(path: Path, *, durable: bool = True) -> Iterator[IO[bytes]]:
    """Readers see all of the new content or none. With `durable`, it also survives a power cut."""
    new_folders = [folder for folder in path.parents if not folder.exists()]
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = Path(f"{path}.{secrets.token_hex(4)}.part")
    try:
        with draft.open("wb") as file:
            yield file
        if durable:
            _fsync(draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    if durable:
        for entry in (path, *new_folders):
            _fsync(entry.parent)


def _fsync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def _unless_damaged() -> Iterator[None]:
    """Leaves the block quietly if its zip archive is missing or damaged."""
    try:
        with suppress(zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError):
            yield
    except OSError as error:
        # A damaged offset makes zipfile seek to before the start.
        if not isinstance(error, FileNotFoundError) and error.errno != errno.EINVAL:
            raise


@cache  # An S3 client keeps its connections, and has looked up its bucket's region.
def _remote(url: str) -> tuple[Any, str]:
    if "endpoint_override=" in url:
        # Not Amazon's server, so there is nothing to ask a cloud's metadata address for.
        os.environ.setdefault("AWS_EC2_METADATA_DISABLED", "true")
    system, root = fs.FileSystem.from_uri(url)
    return system, root


def _local(folder: str) -> tuple[Any, str]:
    return fs.LocalFileSystem(), str(Path(folder).absolute())
