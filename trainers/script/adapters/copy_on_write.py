"""Replaces a link in the run's folder by the run's own copy, just before the script writes there.

This runs at every file that a script opens, and pathlib is slow to import and to use.
"""

# ruff: noqa: PTH100, PTH102, PTH104, PTH108, PTH112, PTH113, PTH114
# ruff: noqa: PTH115, PTH116, PTH118, PTH120, PTH208, PTH211
from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import Any

_SMALL_FOLDER_ENTRIES, _SMALL_FOLDER_BYTES = 2000, 128 * 2**20


def is_within(path: str, *folders: str) -> bool:
    return any(path == folder or path.startswith(folder.rstrip("/") + "/") for folder in folders)


class CopyOnWrite:
    """Links to the `shared` paths stay, as do those that do not leave the run's job."""

    def __init__(self, root: str, job: str, shared: Sequence[str]) -> None:
        self._root, self._kept = root, (job, *shared)

    def _leads_out(self, path: str) -> bool:
        return os.path.islink(path) and not is_within(os.path.realpath(path), *self._kept)

    def own_folder(self, path: str) -> None:
        """Afterwards, a file that is made in this folder is the run's own."""
        if not is_within(path, self._root) or is_within(os.path.realpath(path), self._root):
            return
        self.own_folder(os.path.dirname(path))
        if self._leads_out(path) and os.path.isdir(path):
            target = os.path.normpath(os.path.join(os.path.dirname(path), os.readlink(path)))
            if is_within(target, self._root):  # The project's own link, to one of ours.
                self.own_folder(target)
            else:
                self._replace(path, _link_each_entry)

    def own_file(self, path: str, *, keep_content: bool) -> None:
        self.own_folder(os.path.dirname(path))
        if is_within(path, self._root) and self._leads_out(path) and os.path.isfile(path):
            self._replace(path, _copy if keep_content else _make_empty)

    def own_small_folder(self, path: str) -> None:
        """With copies of its files, so that compiled code can write over them too."""
        if not (is_within(path, self._root) and self._leads_out(path) and os.path.isdir(path)):
            return
        if len(names := os.listdir(path)) <= _SMALL_FOLDER_ENTRIES:
            self.own_folder(path)
            room = _SMALL_FOLDER_BYTES
            for inner in filter(os.path.isfile, (os.path.join(path, name) for name in names)):
                if (size := os.stat(inner).st_size) <= room and os.access(inner, os.R_OK):
                    room -= size
                    self.own_file(inner, keep_content=True)

    def absolute(self, given: Any) -> str:
        """The kernel follows a link before it follows `..`, and would leave the run's folder."""
        path = os.fsdecode(given)
        if "/.." not in path:
            return os.path.abspath(path)
        reached = "/" if path.startswith("/") else os.getcwd()  # noqa: PTH109
        for part in path.split("/"):
            if part == "..":
                if is_within(reached, self._root) and self._mirrors_a_folder(reached):
                    self.own_folder(reached)
                reached = os.path.realpath(reached)
            reached = os.path.normpath(os.path.join(reached, part))
        return reached

    def _mirrors_a_folder(self, path: str) -> bool:
        """False behind a link of the user's own, where `..` leads elsewhere by hand too."""
        return self._root + os.path.realpath(path) == path

    def _replace(self, link: str, make: Callable[[str, str], None]) -> None:
        import fcntl

        lock = os.open(self._root, os.O_RDONLY)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX)  # Ranks and data loaders may all write at once.
            if self._leads_out(link):
                draft = os.path.join(self._root, f".draft-{os.urandom(8).hex()}")
                make(os.path.realpath(link), draft)
                if os.path.isdir(draft):
                    os.unlink(link)
                os.rename(draft, link)
        finally:
            os.close(lock)


def _link_each_entry(source: str, target: str) -> None:
    os.mkdir(target)
    for name in os.listdir(source):
        os.symlink(os.path.join(source, name), os.path.join(target, name))


def _copy(source: str, target: str) -> None:
    import shutil

    shutil.copy2(source, target)


def _make_empty(source: str, target: str) -> None:
    os.close(os.open(target, os.O_CREAT | os.O_WRONLY, os.stat(source).st_mode & 0o777))
