"""Makes the links in a run's folder look like the folders and files that they stand for.

Python's walks would pass a link over, and `resolve` would lead out to the user's own files.
"""

# ruff: noqa: PTH115, PTH100
from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from .copy_on_write import is_within


class _Entry:
    """A `DirEntry` for what one of our links leads to."""

    def __init__(self, entry: Any) -> None:
        self._entry = entry

    def __getattr__(self, name: str) -> Any:
        return getattr(self._entry, name)

    def __fspath__(self) -> Any:
        return self._entry.path

    def is_symlink(self) -> bool:
        return False

    def is_dir(self, *, follow_symlinks: bool = True) -> Any:
        return self._entry.is_dir()

    def is_file(self, *, follow_symlinks: bool = True) -> Any:
        return self._entry.is_file()

    def stat(self, *, follow_symlinks: bool = True) -> Any:
        return self._entry.stat()


class _Listing:
    def __init__(self, entries: Any, is_ours: Callable[[Any], bool]) -> None:
        self._entries, self._is_ours, self.close = entries, is_ours, entries.close

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        entry = next(self._entries)
        return _Entry(entry) if entry.is_symlink() and self._is_ours(entry.path) else entry

    def __enter__(self) -> _Listing:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class _NeverAMethod:
    """Before Python 3.11, pathlib keeps `scandir` in a class, where a function would be bound."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function, self.__name__ = function, "scandir"

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return self._function(*arguments, **options)


def install(root: str, projects: Sequence[str], shared: Sequence[str], is_busy: Any) -> None:
    """`is_busy` tells whether it is an adapter that asks, which needs the truth."""
    scandir, islink, realpath = os.scandir, os.path.islink, os.path.realpath

    def is_inside(path: Any) -> bool:
        is_a_path = isinstance(path, (str, os.PathLike)) and isinstance(os.fspath(path), str)
        return is_a_path and not is_busy() and is_within(os.path.abspath(path), root)

    def is_ours(link: Any) -> bool:
        """Ours lead to the path that they mirror. A link of the user's own stays one."""
        target = os.readlink(link)
        return (root + target == os.path.abspath(link) and not islink(target)) or target in shared

    def scandir_through_links(path: Any = None) -> Any:
        entries = scandir(path)
        return _Listing(entries, is_ours) if is_inside("." if path is None else path) else entries

    def islink_of_the_users(path: Any) -> bool:
        return islink(path) and not (is_inside(path) and is_ours(path))

    def realpath_inside(filename: Any, **options: Any) -> Any:
        real = realpath(filename, **options)
        if not is_inside(filename) or is_within(real, root):
            return real
        is_mirrored = is_within(real, *projects) or realpath(root + real) == real
        return root + real if is_mirrored else real

    os.scandir = _NeverAMethod(scandir_through_links)
    os.supports_fd.add(os.scandir)
    os.path.islink, os.path.realpath = islink_of_the_users, realpath_inside
