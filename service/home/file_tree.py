"""The files of all sweeps at once, in a folder or on S3."""

import shutil
from pathlib import Path
from typing import IO, NamedTuple

from pyarrow import fs

from depthsweep.sweeps.storage.files import Storage

_READ_ATTEMPTS = 5
_CHUNK_BYTES = 8 * 2**20


class Stamp(NamedTuple):
    size: int
    changed_at: int
    """In nanoseconds, by the storage's own clock."""


class FileTree(Storage):
    """Names are relative to the storage's root, such as `sweeps/ID/models/0.zip`."""

    def __init__(self, url: str) -> None:
        super().__init__(url, sweep_id="")
        self._root = self._root.removesuffix("/sweeps/")

    def files(self, folder: str) -> set[str]:
        """Without the drafts of writers."""
        selector = fs.FileSelector(f"{self._root}/{folder}", allow_not_found=True, recursive=True)
        with self._errors("read"):
            return {
                info.path.removeprefix(f"{self._root}/")
                for info in self._fs.get_file_info(selector)
                if info.is_file and info.extension != "part"
            }

    def stamp(self, name: str) -> Stamp | None:
        """None if there is no such file."""
        with self._errors("read"):
            info = self._fs.get_file_info(f"{self._root}/{name}")
        return Stamp(info.size, info.mtime_ns) if info.is_file else None

    def download(self, name: str, target: IO[bytes]) -> Stamp | None:
        """Fills `target`, and returns which version of the file it got. None if there is none.

        On S3 and NFS, a file that is replaced breaks a read that has begun. That is tried again.
        """
        for attempts_left in reversed(range(_READ_ATTEMPTS)):
            if not (before := self.stamp(name)):
                break
            target.seek(0)
            target.truncate()
            with self._errors("copy from"):
                try:
                    with self._fs.open_input_stream(f"{self._root}/{name}", None) as stream:
                        shutil.copyfileobj(stream, target, _CHUNK_BYTES)
                except OSError:
                    if self.stamp(name) == before or not attempts_left:
                        raise
                    continue
            if self.stamp(name) == before or not attempts_left:
                return before
        return None

    def upload(self, folder: Path) -> None:
        target = f"{self._root}/{folder.name}"
        with self._errors("write to"):
            fs.copy_files(str(folder), target, destination_filesystem=self._fs, use_threads=False)
