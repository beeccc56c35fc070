"""What git says of a project's folder, which need not be in a repository."""

import os
import subprocess
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from depthsweep.sweeps.domain.errors import BadInput, Mistake

_IGNORED = "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory"


def _git(folder: Path, *words: str) -> str:
    command = ["git", "--no-optional-locks", "--literal-pathspecs", *words]
    return os.fsdecode(subprocess.run(command, cwd=folder, capture_output=True, check=True).stdout)


def _paths(folder: Path, listing: str) -> set[Path]:
    return {folder / name for name in listing.split("\0") if name}


def ignored(folder: Path, only: Sequence[str] = ()) -> set[Path]:
    """Files and whole folders. A project that its repository ignores is no part of that."""
    try:
        with suppress(subprocess.CalledProcessError):
            if folder not in (found := _paths(folder, _git(folder, *_IGNORED, "--", *only))):
                return found
        with tempfile.TemporaryDirectory() as empty:
            _git(folder, "init", "--bare", empty)
            apart = f"--git-dir={empty}", "--work-tree=."
            return _paths(folder, _git(folder, *apart, *_IGNORED, "--", *only))
    except (FileNotFoundError, subprocess.CalledProcessError) as error:
        if next(folder.rglob(".gitignore"), None):
            why = f"it takes git to follow the project's .gitignore, and that failed: {error}"
            raise BadInput(Mistake("code", why)) from error
        return set()


def tracked(folder: Path) -> set[Path]:
    """With the folders that hold them."""
    with suppress(OSError, subprocess.CalledProcessError):
        files = _paths(folder, _git(folder, "ls-files", "-z"))
        return files | {parent for file in files for parent in file.parents}
    return set()


def state(folder: Path) -> tuple[str | None, bool | None]:
    """The commit, and whether the folder differs from it. Unknown outside a repository."""
    with suppress(OSError, subprocess.CalledProcessError):
        if _git(folder, "ls-tree", "HEAD"):
            changes = _git(folder, "status", "--porcelain", "--untracked-files=normal", ".")
            return _git(folder, "rev-parse", "HEAD").strip(), bool(changes)
    return None, None
