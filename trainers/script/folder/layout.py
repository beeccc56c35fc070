"""What a project held at submission, beside the files that the sweep has a copy of."""

import os
import re
import time
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from depthsweep.trainers.script.adapters.data_folders import is_data_folder

MAX_ENTRIES = 2000
"""How many files and folders a run gets one by one. Beyond that, it gets links to whole folders."""
TOOL_FOLDERS = {
    ".git",
    ".hg",
    "node_modules",
    "site-packages",
    "mlruns",
    "wandb",
    *(".mypy_cache", ".ruff_cache", ".pytest_cache", ".hypothesis", ".tox", ".idea", ".vscode"),
}
NOT_CODE_IF_HOLDING = {"pyvenv.cfg", "conda-meta", "ray-token"}
"""Virtual environments, and homes of ours."""
_NEIGHBOUR = re.compile(rb"""["'=>] ?((?:\.\./)+\w[\w.-]*)""")


@dataclass(frozen=True, kw_only=True)
class Layout:
    """All paths are absolute."""

    taken_at: float
    folders: list[str] = field(default_factory=list)
    files: list[str] = field(default_factory=list)
    large_folders: list[str] = field(default_factory=list)
    tool_folders: list[str] = field(default_factory=list)
    """These change all the time, and no result depends on that."""
    links: dict[str, str] = field(default_factory=dict)
    """The project's links to its own files, each with its relative target."""
    modified_ns: dict[str, int] = field(default_factory=dict)
    """Of the files that the sweep has a copy of. Scripts pick files, and renew caches, by these."""
    neighbours: list[str] = field(default_factory=list)
    """What the source names beside the project, as in `../outputs`."""
    differing: list[str] = field(default_factory=list)
    """For a git revision: the project's files that it lacks, or has otherwise."""


def survey(roots: Iterable[Path], packed: Collection[Path], homes: Collection[Path] = ()) -> Layout:
    """`packed` are the files that the sweep has a copy of. `homes` are the service's folders."""
    layout, roots = Layout(taken_at=time.time()), set(roots)
    holding = {folder for path in (*packed, *roots) for folder in path.parents} | roots
    opened = sorted(folder for folder in holding if any(map(folder.is_relative_to, roots)))
    waiting, room = deque((folder, False) for folder in opened), MAX_ENTRIES
    while waiting:
        folder, is_counted = waiting.popleft()
        layout.folders.append(str(folder))
        for entry in sorted(entries(folder), key=lambda entry: entry.name):
            path = Path(entry.path)
            if path in holding or entry.name == "__pycache__":
                continue
            target = Path(os.path.realpath(path)) if entry.is_symlink() else None
            if target and any(map(target.is_relative_to, roots)):
                layout.links[entry.path] = os.path.relpath(target, folder)
            elif path in packed:
                layout.modified_ns[entry.path] = entry.stat().st_mtime_ns
            elif not os.path.isdir(path):  # noqa: PTH112
                layout.files.append(entry.path)
            elif path in homes or _belongs_to_a_tool(path):
                layout.tool_folders.append(entry.path)
            elif is_counted and not target:
                waiting.append((path, True))
            elif (size := _count(entries_below(path), room)) < room:
                room -= size + 1
                waiting.append((path, True))
            # A new folder in a large `runs/` is then the run's own, whatever program makes it.
            elif (
                not is_data_folder(entry.name) and (size := _count(entries(path), room)) < room / 2
            ):
                room -= size + 1
                waiting.append((path, False))
            else:
                layout.large_folders.append(entry.path)
    return layout


def neighbours_named(sources: Iterable[bytes], folder: Path, roots: Collection[Path]) -> list[str]:
    """`folder` is where the script works."""
    names = {name for source in sources for name in _NEIGHBOUR.findall(source)}
    paths = (Path(os.path.normpath(folder / os.fsdecode(name))) for name in names)
    apart = (p for p in paths if not any(p.is_relative_to(r) or r.is_relative_to(p) for r in roots))
    return sorted(str(path) for path in apart if os.path.exists(path))  # noqa: PTH110


def entries(folder: Path | str) -> Iterator[os.DirEntry[str]]:
    """None if it is gone, or cannot be read."""
    with suppress(OSError), os.scandir(folder) as found:
        yield from found


def entries_below(folder: Path | str) -> Iterator[os.DirEntry[str]]:
    """The shallowest first. No link below the folder is followed."""
    waiting = deque([folder])
    while waiting:
        for entry in entries(waiting.popleft()):
            if entry.name != "__pycache__":
                yield entry
                if entry.is_dir(follow_symlinks=False):
                    waiting.append(entry.path)


def _count(found: Iterable[object], most: int) -> int:
    return sum(1 for _ in islice(found, max(0, most)))


def _belongs_to_a_tool(folder: Path) -> bool:
    marks = (folder / name for name in NOT_CODE_IF_HOLDING)
    return folder.name in TOOL_FOLDERS or any(map(os.path.lexists, marks))
