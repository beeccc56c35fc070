"""Watches the files that a script opens, so that no run changes the project or feeds another.

This runs at every file that a script opens, and pathlib is slow to import and to use.
"""

# ruff: noqa: PTH103, PTH110, PTH111, PTH112, PTH113, PTH114
# ruff: noqa: PTH116, PTH117, PTH118, PTH120, PTH123
from __future__ import annotations

import marshal
import os
import stat
import sys
import time
from _thread import get_ident
from collections.abc import Callable
from importlib import import_module
from typing import Any

from . import downloads, hidden_links, project_imports
from .copy_on_write import CopyOnWrite, is_within

SETTINGS = "DEPTHSWEEP_FOLDER_SETTINGS"
"""The variable that names the file of this adapter's settings."""
_CACHE_VARIABLES = ("_HOME", "_CACHE", "_CACHE_DIR", "_CONFIG_DIR", "CONFIGDIR", "NLTK_DATA")
_REMEMBERED_READS = 10_000
_DATABASE_BYTES = 2**30
_CONFIGS = (".yaml", ".yml", ".json", ".toml")
_WRITING = os.O_WRONLY | os.O_RDWR


def _own(module: str) -> Any:
    return import_module(f"{__package__}.{module}")


class _Watcher:
    def __init__(self, settings: dict[str, Any]) -> None:
        self._settings = settings
        self._root, self._job = settings["root"], settings["job"]
        self._links = CopyOnWrite(self._root, self._job, settings["shared"])
        self._busy: set[int] = set()
        self._read: set[str] = set()
        self._written: set[str] = set()
        self._downloads = downloads.Downloads()
        self._read_from: dict[str, str] = {}
        """The files in data folders that it has read from another run, each with that run."""
        self._told: set[tuple[str, str]] = set()
        # Not by that adapter, whose imports would slow every start.
        self._is_survey = "DEPTHSWEEP_SURVEY" in os.environ
        self._home = os.path.realpath(os.path.expanduser("~"))
        caches = (path for name, path in os.environ.items() if name.endswith(_CACHE_VARIABLES))
        ignored = [sys.prefix, sys.base_prefix, "/dev", "/proc", "/sys", *caches]
        ignored = [os.path.realpath(path) for path in ignored if os.path.isabs(path)]
        self._ignored = [
            *(f for f in ignored if not any(is_within(own, f) for own in settings["projects"])),
            *settings["shared"],
            *settings["tool_folders"],
            self._job,
        ]
        self._events: dict[str, Callable[..., None]] = {
            "open": self._open,
            "os.rename": self._rename,
            "os.remove": self._remove,
            "os.truncate": lambda path, _: self.write(path, keep_content=True),
            "os.mkdir": self._make_folder,
            "os.rmdir": lambda path, at: self._change_folder(path) if at == -1 else None,
            "os.symlink": lambda source, path, *_: self._change_parent(path),
            "os.link": self._link,
            "os.chmod": self._change_status,
            "os.utime": self._change_status,
            "os.chdir": self._change_folder,
            "sqlite3.connect": self._connect,
            "shutil.rmtree": self._remove_tree,
            **dict.fromkeys(downloads.REQUESTS, self._request),
            **dict.fromkeys(downloads.COMMANDS, self._command),
        }

    def hear(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in self._events and not isinstance(arguments[0], (int, type(None))):
            self.guarded(self._events[event], *arguments)

    def is_busy(self) -> bool:
        return get_ident() in self._busy

    def guarded(self, act: Callable[..., None], *arguments: Any, **options: Any) -> None:
        """The files that we open meanwhile are not the script's."""
        if (thread := get_ident()) in self._busy:
            return
        self._busy.add(thread)
        try:
            act(*arguments, **options)
        except (FileNotFoundError, NotADirectoryError, ValueError):
            pass  # The script's own call will raise what it raises by hand.
        finally:
            self._busy.discard(thread)

    def _tell(self, what: str, path: str, **more: Any) -> None:
        is_one_of_many = what == "worked out" and len(self._told) >= _REMEMBERED_READS
        if (what, path) not in self._told and not is_one_of_many:
            self._told.add((what, path))
            _own("channel").send(file=path, what=what, **more)

    def _open(self, path: Any, mode: Any, flags: int) -> None:
        if not flags & (os.O_WRONLY | os.O_TRUNC | os.O_EXCL):
            self.read(path)
        if flags & _WRITING:
            self.write(path, keep_content=not flags & os.O_TRUNC, appends=bool(flags & os.O_APPEND))

    def read(self, given: Any) -> None:
        path = self._links.absolute(given)
        try:
            status = os.stat(path)
        except OSError:
            return
        if not stat.S_ISREG(status.st_mode) or not status.st_size:
            return
        is_inside = is_within(path, self._root)
        if is_inside and len(self._read) < _REMEMBERED_READS and path not in self._written:
            self._read.add(path)
            if self._is_survey and path.endswith(_CONFIGS):
                self._tell("read settings from", path)
        differing = self._settings["differing"]
        if (
            differing
            and (real := os.path.realpath(path)) in differing
            and not self._is_ignored(real)
        ):
            self._tell("read the working tree's", real)
        if self._settings["notable"].get(path) == status.st_mtime_ns:
            self._tell("read", path)
        is_recent = min(status.st_mtime, status.st_ctime) > self._settings["taken_at"]
        if is_recent and not self._is_ignored(real := os.path.realpath(path)):
            writers = self._writers(real)
            is_the_projects = is_inside or is_within(real, *self._settings["projects"])
            if writers and writers[-1] != self._settings["run"]:
                # A file that one run has put among the data is a download.
                if len(writers) > 1 or not _own("data_folders").is_in_data_folder(real):
                    self._tell("read from another run", real, writer=writers[-1])
                self._read_from[real] = writers[-1]
            elif not writers and is_the_projects and status.st_mtime <= time.time():
                self._tell("read after a change", real)

    def write(self, given: Any, *, keep_content: bool = False, appends: bool = False) -> None:
        path = self._links.absolute(given)
        self._note_write(path)
        self._links.own_file(path, keep_content=keep_content)
        self._write_outside(os.path.realpath(path), appends=appends)

    def _request(self, *_: Any) -> None:
        if path := self._downloads.hear_request():
            self._tell("downloaded", path)

    def _command(self, *command: Any) -> None:
        if downloads.is_download_tool(*command):
            self._tell("ran a download tool", "")

    def _note_write(self, path: str, moved_from: str | None = None) -> None:
        if "/__pycache__/" in path:
            return
        is_fetched = self._downloads.is_fetched(path, moved_from)
        if is_within(path, self._root) and self._is_data(path):
            # An archive may hold a million files, so only their folders are told.
            told = (
                ("downloaded into", os.path.dirname(path)) if is_fetched else ("worked out", path)
            )
            self._tell(*told)
        if path in self._read:
            self._tell("rewrote", path)
        elif len(self._written) < _REMEMBERED_READS:
            self._written.add(path)

    def _is_data(self, path: str) -> bool:
        name = os.path.relpath(path, self._settings["working"])
        return bool(_own("data_folders").is_in_data_folder(name))

    def _write_outside(self, real: str, *, appends: bool = False) -> None:
        if self._is_ignored(real) or (os.path.exists(real) and not os.path.isfile(real)):
            return
        writers, run = self._writers(real), self._settings["run"]
        if real in self._read_from:  # So it was no download.
            self._tell("read from another run", real, writer=self._read_from[real])
        self._keep_a_survey_inside(real)
        if self._would_change_the_project(real, is_a_runs=bool(writers)):
            self._tell("wrote in the project", real)
            raise PermissionError(f"depthsweep keeps a run from changing the project's {real}")
        if writers[-1:] != [run]:
            os.makedirs(self._settings["journal"], exist_ok=True)
            with open(self._journal(real), "a") as journal:
                journal.write(run + "\n")
            if writers and not appends:
                self._tell("overwrote another run's", real)

    def _keep_a_survey_inside(self, real: str) -> None:
        """A run that is cut short must leave no half-trained model where the user keeps theirs."""
        if self._is_survey and not self._is_ignored(real):
            self._tell("wrote outside", real)
            raise PermissionError(f"depthsweep init keeps its run from writing {real}")

    def _would_change_the_project(self, real: str, *, is_a_runs: bool) -> bool:
        project = next((p for p in self._settings["projects"] if is_within(real, p)), None)
        if project is None or is_a_runs:
            return False
        if os.path.exists(real):
            return True
        # A notebook's project may be the home folder, where every library keeps its files.
        is_broad = is_within(self._home, project) or is_within(self._job, project)
        return not is_broad and not _own("data_folders").is_in_data_folder(real[len(project) :])

    def _is_ignored(self, real: str) -> bool:
        """Libraries share their caches on purpose."""
        if is_within(real, *self._ignored) or "/__pycache__/" in real:
            return True
        is_the_projects = any(
            is_within(real, project) and project != self._home
            for project in self._settings["projects"]
        )
        in_home = real.startswith((f"{self._home}/.", f"{self._home}/Library/"))
        return (in_home or "/torchinductor_" in real) and not is_the_projects

    def _journal(self, real: str) -> str:
        return f"{self._settings['journal']}/{journal_name(real)}"

    def _writers(self, real: str) -> list[str]:
        """The sweep's runs on this node that have written the file, in order."""
        if not os.path.exists(journal := self._journal(real)):
            return []
        with open(journal) as file:
            return file.read().splitlines()

    def _change_folder(self, path: Any) -> None:
        self._links.own_folder(self._links.absolute(path))

    def _change_parent(self, path: Any) -> None:
        self._links.own_folder(os.path.dirname(self._links.absolute(path)))

    def _make_folder(self, path: Any, *_: Any) -> None:
        if not os.path.lexists(path):
            self._change_parent(path)
            if self._is_survey:
                self._keep_a_survey_inside(self._without_following(path))
        # With `exist_ok`, it is about to write there.
        elif not self._is_data(os.path.join(folder := self._links.absolute(path), "file")):
            self._links.own_small_folder(folder)

    def _connect(self, database: Any) -> None:
        """It may only be queried, so a data set is not copied. A write to one is noticed later."""
        path = self._links.absolute(database)
        self._change_parent(path)
        if not self._is_data(path) and os.stat(path).st_size <= _DATABASE_BYTES:
            self._change_status(path)

    def _change_status(self, path: Any, *_: Any) -> None:
        self._links.own_file(self._links.absolute(path), keep_content=True)

    def _link(self, source: Any, target: Any, *_: Any) -> None:
        self._change_status(source)
        self._change_parent(target)

    def _remove(self, given: Any, folder_descriptor: int = -1) -> None:
        if folder_descriptor == -1:  # Otherwise it is part of removing a tree.
            self._change_parent(given)
            if os.path.lexists(real := self._without_following(given)) and not os.path.islink(real):
                self._write_outside(real, appends=True)

    def _rename(self, source: Any, target: Any, *_: Any) -> None:
        self._remove(source)
        self._change_parent(target)
        self._note_write(self._links.absolute(target), self._links.absolute(source))
        self._write_outside(self._without_following(target))

    def _remove_tree(self, given: Any, *_: Any) -> None:
        self._change_folder(given)  # Python refuses to remove a link as a tree.
        real = os.path.realpath(given)
        if os.path.isdir(real) and not self._is_ignored(real):
            for at, _folders, names in os.walk(real):
                for name in names:
                    self._write_outside(os.path.join(at, name), appends=True)

    def _without_following(self, path: Any) -> str:
        folder, name = os.path.split(self._links.absolute(path))
        return os.path.join(os.path.realpath(folder), name)


def journal_name(path: str) -> str:
    """Of the file that lists the runs which have written to this one."""
    return str(import_module("hashlib").sha256(os.fsencode(path)).hexdigest())


_watcher: _Watcher | None = None


def install() -> None:
    global _watcher
    if not os.path.isfile(path := os.environ.get(SETTINGS, "")):
        return
    with open(path, "rb") as file:
        settings = marshal.load(file)  # Importing json would slow every start.
    root, projects, _watcher = settings["root"], settings["projects"], _Watcher(settings)
    project_imports.install(root, projects, settings["differing"])
    hidden_links.install(root, projects, settings["shared"], _watcher.is_busy)
    sys.addaudithook(_watcher.hear)


def _announcing(function: Any, place: int, name: str, mode: Callable[..., str]) -> Any:
    """For a function that opens its file in compiled code, where no audit hook hears of it."""

    def announcing(*arguments: Any, **options: Any) -> Any:
        path = arguments[place] if len(arguments) > place else options.get(name)
        if _watcher and isinstance(path, (str, bytes, os.PathLike)):
            opened_to = mode(*arguments, **options)
            if opened_to in ("r", "r+", "a"):
                _watcher.guarded(_watcher.read, path)
            if opened_to != "r":
                _watcher.guarded(_watcher.write, path, keep_content=opened_to != "w")
        return function(*arguments, **options)

    return import_module("functools").wraps(function)(announcing)


def adapt_torch(serialization: Any) -> None:
    serialization.save = _announcing(serialization.save, 1, "f", lambda *_, **__: "w")


def adapt_safetensors(package: Any) -> None:
    package.serialize_file = _announcing(
        package.serialize_file, 1, "filename", lambda *_, **__: "w"
    )


def adapt_h5py(package: Any) -> None:
    def mode(file: Any, name: Any = None, mode: str = "r", *_: Any, **__: Any) -> str:
        return mode

    package.File.__init__ = _announcing(package.File.__init__, 1, "name", mode)
