"""Where checkpoints, models, logs and code are kept: a folder that all nodes see, or S3."""

import os
import re
import secrets
import shutil
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from io import BytesIO
from pathlib import Path
from typing import Any

from pyarrow import fs


class StorageError(Exception):
    """The storage is full or out of reach. That is no fault of a trial."""


class Storage:
    """One sweep's files. Names are relative to the sweep's folder."""

    def __init__(self, url: str, sweep_id: str) -> None:
        self._url = url
        with self._errors("open"):
            self._fs, root = _remote(url) if "://" in url else _local(url)
        self._root = f"{root.rstrip('/')}/sweeps/{sweep_id}"
        self._has_folders = self._fs.type_name == "local"

    @contextmanager
    def _errors(self, action: str) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError) as error:
            where = re.sub(r"://.*@", "://", self._url).partition("?")[0]  # without credentials
            cause = str(error).replace(self._url, where)
            raise StorageError(f"cannot {action} the storage at {where}: {cause}") from None

    def write(self, name: str, content: bytes) -> None:
        """Readers see all of the new content or none of it."""
        path = f"{self._root}/{name}"
        # An object appears only when its upload is complete; a file has to be renamed into place.
        draft = f"{path}.{secrets.token_hex(4)}.part" if self._has_folders else path
        with self._errors("write to"):
            try:
                if self._has_folders:
                    self._fs.create_dir(path.rpartition("/")[0])
                with self._fs.open_output_stream(draft, compression=None) as stream:
                    stream.write(content)
                if self._has_folders:
                    self._fs.move(draft, path)
            except OSError:
                if self._has_folders:
                    Path(draft).unlink(missing_ok=True)
                raise

    def read(self, name: str) -> bytes | None:
        with (
            self._errors("read"),
            suppress(FileNotFoundError),
            self._fs.open_input_stream(f"{self._root}/{name}", compression=None) as stream,
        ):
            return bytes(stream.read())
        return None

    def names(self, folder: str) -> list[str]:
        selector = fs.FileSelector(f"{self._root}/{folder}", allow_not_found=True)
        with self._errors("read"):
            return sorted(f"{folder}/{info.base_name}" for info in self._fs.get_file_info(selector))

    def remove(self, name: str = "") -> None:
        """Remove a file or a folder if it is there; by default, all that the sweep has."""
        path = f"{self._root}/{name}".rstrip("/")
        with self._errors("write to"), suppress(FileNotFoundError):
            kind = self._fs.get_file_info(path).type
            if kind != fs.FileType.NotFound:
                (self._fs.delete_file if kind == fs.FileType.File else self._fs.delete_dir)(path)

    def remove_drafts(self) -> None:
        """Remove what killed writers left half written. No writer may be at work."""
        if self._has_folders:
            with self._errors("write to"):
                for draft in Path(self._root).rglob("*.part"):
                    draft.unlink(missing_ok=True)

    def write_folder(self, name: str, folder: Path) -> None:
        self.write(name, pack(folder))

    def read_folder(self, name: str, folder: Path) -> bool:
        """Unpack into `folder`, which is emptied first. False if missing or damaged."""
        content = self.read(name)
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        try:
            with zipfile.ZipFile(BytesIO(content or b"")) as archive:
                archive.extractall(folder)
        except (zipfile.BadZipFile, EOFError, ValueError, NotImplementedError):
            return False
        return True


def pack(folder: Path) -> bytes:
    """A zip archive, whose checksums show a half-written file for what it is."""
    buffer = BytesIO()
    with zipfile.ZipFile(buffer, "w", strict_timestamps=False) as archive:
        for path in sorted(folder.rglob("*")):
            archive.write(path, path.relative_to(folder))
    return buffer.getvalue()


@cache  # An S3 client keeps its connections, and has looked up its bucket's region.
def _remote(url: str) -> tuple[Any, str]:
    if "endpoint_override=" in url:
        # Not Amazon's server, so there is nothing to ask a cloud's metadata address for.
        os.environ.setdefault("AWS_EC2_METADATA_DISABLED", "true")
    system, root = fs.FileSystem.from_uri(url)
    return system, root


def _local(folder: str) -> tuple[Any, str]:
    return fs.LocalFileSystem(), str(Path(folder).absolute())
