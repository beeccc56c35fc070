"""Builds a run's folder, and tells what the run has changed in it.

The folder mirrors the path of the project, so that `../data` leads where it does by hand.
"""

import os
import shutil
import stat
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from depthsweep.trainers.script.adapters.data_folders import is_in_data_folder, is_log
from depthsweep.trainers.script.adapters.files import journal_name
from depthsweep.trainers.script.folder.layout import MAX_ENTRIES, entries, entries_below
from depthsweep.trainers.script.workplace import CODE, Workplace

COPY_BYTES = 128 * 2**20
"""So much of the project's other files is copied for each run. The rest is linked."""
_WATCHED_ENTRIES = 20_000


class Stamp(NamedTuple):
    size: int
    modified_ns: int

    @classmethod
    def of(cls, status: os.stat_result) -> "Stamp":
        return cls(status.st_size, status.st_mtime_ns)


@dataclass
class Changes:
    """What a run has done to its folder. Names are relative to the folder's root."""

    files: dict[str, Stamp] = field(default_factory=dict)
    folders: list[str] = field(default_factory=list)
    links: dict[str, str] = field(default_factory=dict)
    removed: list[str] = field(default_factory=list)


class RunFolder:
    def __init__(self, root: Path, workplace: Workplace, snapshot: Path, *, may_copy: bool) -> None:
        """Without `may_copy`, only the snapshot is copied: the script may not read the rest."""
        self.root, self._workplace, self._snapshot = root, workplace, snapshot
        self._may_copy = may_copy
        self.layout = workplace.layout
        self.project = self.inside(workplace.origin or CODE)
        self.working = self.inside(workplace.folder) if workplace.folder else self.project
        self.changed_since_submission: dict[str, int] = {}
        """The copies that are newer than the sweep, each with its time."""
        self.restored: dict[str, int] = {}
        """The files that an earlier start of the run wrote, each with its time."""
        self._given: dict[str, Stamp] = {}
        self._given_folders: set[str] = set()
        self._linked: list[Path] = []
        self._built_at_ns = 0

    def inside(self, path: Path | str) -> Path:
        """What stands for that absolute path in the folder."""
        return self.root / str(path).lstrip("/")

    def name_of(self, path: Path | str) -> str:
        """As the script would write it."""
        return os.path.relpath(self.root / path, self.working)

    def build(self, shared: Mapping[Path, Path], fetched: Mapping[Path, Path]) -> None:
        """`shared` and `fetched` give paths in the folder, each with what is to be there."""
        shutil.rmtree(self.root, ignore_errors=True)
        self._linked, self.changed_since_submission, self.restored = [], {}, {}
        shutil.copytree(self._snapshot, self.project)
        self.working.mkdir(parents=True, exist_ok=True)
        layout = self.layout
        if Path(self._workplace.origin or os.devnull).is_dir():
            for folder in layout.folders:
                self.inside(folder).mkdir(parents=True, exist_ok=True)
            for folder in (*layout.large_folders, *layout.tool_folders):
                self.inside(folder).symlink_to(folder)
            self._give_git_an_index()
            self._linked += map(Path, [*layout.large_folders, *layout.neighbours])
            self._link_neighbours()
        files = {self.inside(path): Path(path) for path in layout.files}
        wanted = (path for path in files if not any(map(path.is_relative_to, shared)))
        self._add_files({path: files[path] for path in wanted})
        self._restore_links_and_times()
        for path, source in {**fetched, **shared}.items():
            self.make_real(path.parent)
            _remove(path)
            if path in shared:
                path.symlink_to(source)
        self._add_files(fetched)
        self._linked = [p for p in self._linked if not any(map(p.is_relative_to, shared.values()))]
        self._given, self._given_folders = {}, set()
        built = self.changes()
        self._given, self._given_folders = built.files, set(built.folders)
        self._built_at_ns = time.time_ns()

    def _give_git_an_index(self) -> None:
        """`git diff` and `git describe --dirty` would rewrite the user's own."""
        for git in map(Path, self.layout.tool_folders if self._may_copy else ()):
            if git.name == ".git" and os.access(git / "index", os.R_OK):
                self.make_real(own := self.inside(git))
                for name in ("HEAD", "index"):  # Git refuses a HEAD that is a link.
                    (own / name).unlink(missing_ok=True)
                    shutil.copy2(git / name, own / name)
                (own / "index.lock").unlink(missing_ok=True)

    def _restore_links_and_times(self) -> None:
        """The sweep's copy has neither. A link stays a copy on a node that lacks its target."""
        for name, modified in self.layout.modified_ns.items():
            os.utime(self.inside(name), ns=(modified, modified))
        for name, target in self.layout.links.items():
            link = self.inside(name)
            if link.parent.is_dir() and (not link.exists() or (link.parent / target).exists()):
                link.unlink(missing_ok=True)
                link.symlink_to(target)

    def _link_neighbours(self) -> None:
        """Of a project that is the user's own, and not the operator's."""
        if self._workplace.folder:
            for above in {
                *Path(self._workplace.origin).parents,
                *Path(self._workplace.folder).parents,
            }:
                if str(above) not in self.layout.folders:
                    for entry in islice(entries(above), MAX_ENTRIES):
                        with suppress(FileExistsError):
                            self.inside(entry.path).symlink_to(entry.path)

    def _add_files(self, sources: Mapping[Path, Path]) -> None:
        """Data is the last to be copied, since it is the least likely to be overwritten."""
        found, project = [], str(self.project)
        for path, source in sources.items():
            is_data = is_in_data_folder(str(path).removeprefix(project))
            with suppress(OSError):
                found.append((is_data, source.stat(), path, source))
        room = COPY_BYTES if self._may_copy else -1
        for _, status, path, source in sorted(found, key=lambda one: (one[0], one[1].st_size)):
            is_plain = stat.S_ISREG(status.st_mode) and os.access(source, os.R_OK)
            if is_plain and status.st_size <= room:
                room -= status.st_size
                shutil.copy2(source, path)
                is_newer = self.layout.taken_at < min(status.st_mtime, status.st_ctime)
                if is_newer and path == self.inside(source) and not is_log(path.name):
                    self.changed_since_submission[str(path)] = path.stat().st_mtime_ns
            else:
                path.symlink_to(source)
                self._linked += [source] if is_plain and not is_log(path.name) else []

    def make_real(self, folder: Path) -> None:
        """Afterwards it is a folder of the run's own, with a link for each thing that it had."""
        if folder != self.root:
            self.make_real(folder.parent)
        source = folder.resolve() if folder.is_symlink() else None
        if source and not source.is_relative_to(self.root):
            folder.unlink()
            folder.mkdir()
            for entry in entries(source):
                (folder / entry.name).symlink_to(entry.path)
        folder.mkdir(exist_ok=True)

    def accept(self, path: Path) -> None:
        """This file, as it is now, is no change of the run's."""
        self._given[str(path.resolve().relative_to(self.root))] = Stamp.of(path.stat())

    def is_unchanged_copy(self, name: str, stamp: Stamp) -> bool:
        """As of a database that the script opened, and only read."""
        with suppress(OSError):
            return stamp == Stamp.of(Path("/", name).stat())
        return False

    def link_in(self, folder: Path) -> Path | None:
        """One of the links to large data that lies in that folder, or is that folder."""
        links = (path for path in map(self.inside, self._linked) if path.is_symlink())
        return next((link for link in links if link.is_relative_to(folder)), None)

    def was_given(self, path: Path) -> bool:
        return os.path.relpath(path, self.root) in self._given or path in map(
            self.inside, self._linked
        )

    def changes(self) -> Changes:
        """The script may be changing more meanwhile."""
        changes, present, start = Changes(), set(), len(str(self.root)) + 1
        for entry in entries_below(self.root):
            present.add(name := entry.path[start:])
            with suppress(OSError):
                if entry.is_symlink():
                    # Our own links lead out by an absolute path, and there may be thousands.
                    text = os.readlink(entry.path)  # noqa: PTH115
                    may_stay_inside = text[0] != "/" or text.startswith(f"{self.root}/")
                    if may_stay_inside and self.layout.links.get(f"/{name}") != text:
                        folder = Path(entry.path).parent
                        changes.links[name] = os.path.relpath(folder / text, folder)
                elif entry.is_dir():
                    changes.folders += [] if name in self._given_folders else [name]
                elif entry.is_file() and (stamp := Stamp.of(entry.stat())) != self._given.get(name):
                    changes.files[name] = stamp
        changes.removed = sorted(self._given.keys() - present)
        return changes

    def apply(self, changes: Changes, source: Path) -> None:
        """Do again what an earlier start did. `source` holds the files that it wrote."""
        for name in changes.folders:
            self.make_real(self.root / name)
        for name in (*changes.removed, *changes.files, *changes.links):
            self.make_real((path := self.root / name).parent)
            _remove(path)
        for name, (_, modified) in changes.files.items():
            shutil.move(source / name, self.root / name)
            os.utime(self.root / name, ns=(modified, modified))  # Scripts pick their newest by it.
            self.restored[str(self.root / name)] = (self.root / name).stat().st_mtime_ns
        for name, target in changes.links.items():
            (self.root / name).symlink_to(target)

    def written_through_a_link(self, journal: Path) -> Path | None:
        """A file of the user's that has changed since the folder was built.

        Logs are exempt, and so are the files in the `journal`, whose readers are watched.
        """
        folders, explained = set(), set()
        for path in islice(self._behind_links(), _WATCHED_ENTRIES + len(self._linked)):
            with suppress(OSError):
                status = os.stat(path)  # noqa: PTH116
                is_new = self._built_at_ns < min(status.st_mtime_ns, status.st_ctime_ns)
                if not is_new or status.st_uid != os.getuid():
                    continue
                changed = Path(path)
                explained.add(changed.parent)
                if stat.S_ISDIR(status.st_mode):
                    folders.add(changed)
                elif not is_log(changed.name) and not (journal / journal_name(str(path))).exists():
                    return changed
        # Of a folder too large to look through, only its own time shows a new file.
        unexplained = (
            folder for folder in folders - explained if not (folder / "__pycache__").exists()
        )
        return min(unexplained, default=None)

    def _behind_links(self) -> Iterator[Path | str]:
        below = (entry.path for folder in self._linked for entry in entries_below(folder))
        return chain(self._linked, below)


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)
