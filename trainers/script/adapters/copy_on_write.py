"""Replaces a link in the run's folder by the run's own copy, just before the script writes there.

This runs at every file that a script opens, and pathlib is slow to import and to use.
"""

# ruff: noqa: PTH102, PTH104, PTH108, PTH110, PTH112, PTH113, PTH114
# ruff: noqa: PTH115, PTH116, PTH118, PTH120, PTH208, PTH211
from __future__ import annotations

import os
from collections.abc import Callable, Sequence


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

    def own_tree(self, path: str) -> None:
        """No folder below it is a link afterwards. Python's walks would pass those over."""
        if not is_within(os.path.realpath(path), self._root):
            return
        for name in os.listdir(path):
            inner = os.path.join(path, name)
            is_passed_over = name[0] == "." or os.path.exists(os.path.join(inner, "pyvenv.cfg"))
            if not os.path.isdir(inner) or is_passed_over:
                continue
            # A link of the user's own stays one, as it is by hand.
            if self._leads_out(inner) and not os.path.islink(os.readlink(inner)):
                self._replace(inner, _link_each_entry)
            if not os.path.islink(inner):
                self.own_tree(inner)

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
