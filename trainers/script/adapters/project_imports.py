"""Has a project that is on PYTHONPATH, or installed as editable, imported from the run's copy."""

# ruff: noqa: PTH110
from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from importlib.machinery import PathFinder
from importlib.util import spec_from_file_location
from typing import Any

from .copy_on_write import is_within


class _FromTheCopy:
    """Stands before the finders that editable installs add, and moves what those find."""

    def __init__(self, root: str, projects: Sequence[str]) -> None:
        self._root, self._projects = root, projects
        self._realpath = os.path.realpath  # Later it hides our links.
        self._later = sys.meta_path[sys.meta_path.index(PathFinder) + 1 :]

    def copy_of(self, path: str) -> str | None:
        """None for a virtual environment within the project, which the run has only a link to."""
        copied = self._root + (real := self._realpath(path))
        is_copied = os.path.exists(copied) and self._realpath(copied) == copied
        return copied if is_copied and is_within(real, *self._projects) else None

    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        for finder in self._later:
            spec = finder.find_spec(name, path) if hasattr(finder, "find_spec") else None
            if spec and spec.has_location and spec.origin and (copied := self.copy_of(spec.origin)):
                return spec_from_file_location(name, copied)
            if spec:
                return spec
        return None


def install(root: str, projects: Sequence[str]) -> None:
    finder = _FromTheCopy(root, projects)
    sys.path[:] = [finder.copy_of(folder) or folder for folder in sys.path]
    sys.meta_path.insert(sys.meta_path.index(PathFinder) + 1, finder)
