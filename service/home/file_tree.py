"""The files of all sweeps at once, in a folder or on S3."""

from pathlib import Path

from pyarrow import fs

from depthsweep.sweeps.storage.files import Storage


class FileTree(Storage):
    """Names are relative to the storage's root, such as `sweeps/ID/models/0.zip`."""

    def __init__(self, url: str) -> None:
        super().__init__(url, sweep_id="")
        self._root = self._root.removesuffix("/sweeps/")

    def files(self, folder: str) -> dict[str, tuple[int, int]]:
        """Each file's size and time of change, without the drafts of writers."""
        selector = fs.FileSelector(f"{self._root}/{folder}", allow_not_found=True, recursive=True)
        with self._errors("read"):
            return {
                info.path.removeprefix(f"{self._root}/"): (info.size, info.mtime_ns)
                for info in self._fs.get_file_info(selector)
                if info.is_file and info.extension != "part"
            }

    def download(self, name: str, target: Path) -> None:
        """Does nothing if the file has just been removed."""
        target.parent.mkdir(parents=True, exist_ok=True)
        with self._errors("copy from"):
            try:
                fs.copy_files(f"{self._root}/{name}", str(target), source_filesystem=self._fs)
            except OSError:
                target.unlink(missing_ok=True)
                if self._fs.get_file_info(f"{self._root}/{name}").is_file:
                    raise

    def upload(self, folder: Path) -> None:
        target = f"{self._root}/{folder.name}"
        with self._errors("write to"):
            fs.copy_files(str(folder), target, destination_filesystem=self._fs, use_threads=False)
