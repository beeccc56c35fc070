"""Has a project that is on `sys.path`, or installed as editable, imported from the run's copy."""

# ruff: noqa: PTH110
from __future__ import annotations

import os
import sys
from collections.abc import Collection, Sequence
from importlib.machinery import FileFinder, PathFinder
from importlib.util import spec_from_file_location
from typing import Any

from .copy_on_write import is_within


class _FromTheCopy:
    """Stands before the finders that editable installs add, and moves what those find."""

    def __init__(self, root: str, projects: Sequence[str], differing: Collection[str]) -> None:
        self._root, self._projects, self._differing = root, projects, differing
        self._realpath = os.path.realpath  # Later it hides our links.
        self._later = sys.meta_path[sys.meta_path.index(PathFinder) + 1 :]

    def copy_of(self, path: str) -> str | None:
        """None for a virtual environment within the project, which the run has only a link to."""
        copied = self._root + (real := self._realpath(path))
        if not is_within(real, *self._projects) or self._realpath(copied) != copied:
            return None
        # A git revision must not find in the working tree what its own copy lacks.
        is_ours = os.path.exists(copied) or any(is_within(file, real) for file in self._differing)
        return copied if is_ours else None

    def finder_for(self, folder: str) -> Any:
        """A path hook, for the folders that a script adds to `sys.path` by an absolute path."""
        if copied := self.copy_of(folder):
            for hook in sys.path_hooks:
                if hook != self.finder_for:
                    try:
                        return hook(copied)
                    except ImportError:
                        continue
            return FileFinder(copied)  # It is missing, so this finds nothing.
        raise ImportError

    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        for finder in self._later:
            spec = finder.find_spec(name, path) if hasattr(finder, "find_spec") else None
            if spec and spec.has_location and spec.origin and (copied := self.copy_of(spec.origin)):
                return spec_from_file_location(name, copied) if os.path.exists(copied) else None
            if spec:
                return spec
        return None


def install(root: str, projects: Sequence[str], differing: Collection[str]) -> None:
    finder = _FromTheCopy(root, projects, differing)
    sys.path_hooks.insert(0, finder.finder_for)
    sys.path[:] = [finder.copy_of(folder) or folder for folder in sys.path]
    sys.meta_path.insert(sys.meta_path.index(PathFinder) + 1, finder)
