"""The life of one run's files: what it starts with, what a checkpoint holds, and what is kept."""

import marshal
import mmap
import os
import time
from collections.abc import Callable, Collection, Container
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

from depthsweep.trainers.script.adapters import files as files_adapter
from depthsweep.trainers.script.adapters.data_folders import is_in_data_folder, is_log
from depthsweep.trainers.script.folder import kept_files
from depthsweep.trainers.script.folder.fetched import FetchedData, Settings
from depthsweep.trainers.script.folder.run_folder import Changes, RunFolder, Stamp
from depthsweep.trainers.script.folder.shared import SharedFolders
from depthsweep.trainers.script.workplace import Workplace

CopyOut = Callable[[Path, Path, Collection[str]], None]
"""Copies the files of these names from one folder to another, as the script's OS user."""
_PARENT = "__parent__"
"""Stands for `..` in the name of an output."""


class RunFiles:
    def __init__(
        self,
        folder: RunFolder,
        shared: SharedFolders,
        common: Path,
        copy_out: CopyOut,
        log: Callable[[str], None],
    ) -> None:
        self.folder, self.shared, self._common = folder, shared, common
        self._copy_out, self._log = partial(copy_out, folder.root), log
        self.journal = common / "home" / ".writers"
        """Has a list of the runs that wrote it, for each file outside their folders."""
        self.names_another_folder = False
        """Whether the files that were restored hold the path that the run's folder had before."""
        self._ran_a_download_tool = False
        self._download_folders: set[str] = set()
        self._worked_out: set[str] = set()
        self._fetched: FetchedData | None = None
        self._inputs: dict[str, Stamp] | None = None
        """What it downloaded before its first report. None until that report."""
        self._has_said_what_it_lacks = False
        self._state = Changes()
        self._next_look = 0.0

    @property
    def is_built(self) -> bool:
        return self._fetched is not None

    def build(self, settings: Settings) -> None:
        self._fetched, self._inputs = FetchedData(self._common, self.folder.root, settings), None
        offered = self._fetched.offered()
        self.folder.build(self.shared.links(), offered)
        if offered:
            self._log("its data folder has what earlier runs downloaded")

    def adapter_variables(self, workplace: Workplace, run_name: str) -> dict[str, str]:
        folder, job = self.folder, self.folder.root.parent
        settings = {
            "root": str(folder.root),
            "job": str(job),
            "run": run_name,
            "journal": str(self.journal),
            "working": str(folder.working),
            "projects": [str(root) for root in workplace.roots],
            "tool_folders": [os.path.realpath(path) for path in folder.layout.tool_folders],
            "shared": [str(path) for path in self.shared.paths],
            "differing": set(folder.layout.differing),
            "taken_at": folder.layout.taken_at,
            "notable": folder.changed_since_submission | folder.restored,
        }
        (path := job / "folder-settings").write_bytes(marshal.dumps(settings, 4))
        path.chmod(0o644)
        return {files_adapter.SETTINGS: str(path)}

    def hear(self, what: str, path: str) -> None:
        """How the script came by a file in a data folder."""
        self._ran_a_download_tool |= what == "ran a download tool"
        name = path.removeprefix(f"{self.folder.root}/")
        if what == "worked out":
            self._worked_out.add(name)
        elif what == "downloaded":
            self._worked_out.discard(name)
            self._download_folders.add(name.rpartition("/")[0])
        elif what == "downloaded into":
            self._download_folders.add(name)

    def has_reported(self, frozen: Callable[[], AbstractContextManager[Any]] = nullcontext) -> None:
        """By now the script has its data. `frozen` holds it still."""
        if self._inputs is not None and not self.shared.unpublished:
            return
        with frozen() if self.shared.unpublished else nullcontext():
            self.shared.publish()
        if self._inputs is None and self._fetched:
            self._inputs = inputs = self._downloaded(changes := self.folder.changes())
            # A script that finds its download there may take the rest to be prepared too.
            if inputs and inputs != self._in_data_folders(changes):
                self._log("each run downloads its data anew; `shared` can name a folder for that")
            elif inputs and not self.folder.restored:
                self._fetched.note(lambda target: self._copy_out(target, inputs))

    def _downloaded(self, changes: Changes) -> dict[str, Stamp]:
        return {
            name: stamp
            for name, stamp in self._in_data_folders(changes).items()
            if name not in self._worked_out
            and (self._ran_a_download_tool or name.rpartition("/")[0] in self._download_folders)
        }

    def _in_data_folders(self, changes: Changes) -> dict[str, Stamp]:
        files = changes.files.items()
        return {
            name: stamp for name, stamp in files if is_in_data_folder(self.folder.name_of(name))
        }

    def _own_changes(self) -> Changes:
        changes = self.folder.changes()

        def is_own(name: str) -> bool:
            return not self.shared.holds(self.folder.root / name) and "/.git/" not in f"{name}/"

        return replace(
            changes,
            files={
                name: stamp
                for name, stamp in changes.files.items()
                if is_own(name) and not self.folder.is_unchanged_copy(name, stamp)
            },
            folders=list(filter(is_own, changes.folders)),
            removed=list(filter(is_own, changes.removed)),
        )

    def state(self, *, now: bool = False) -> Changes:
        """What a checkpoint holds. Downloads are left out, since the script can fetch them anew."""
        if self.is_built and (now or time.monotonic() >= self._next_look):
            began, changes = time.monotonic(), self._own_changes()
            inputs = self._downloaded(changes) if self._inputs is None else self._inputs
            files = {
                name: stamp for name, stamp in changes.files.items() if inputs.get(name) != stamp
            }
            # A script may take an empty data folder for a finished download.
            folders = [
                f for f in changes.folders if not is_in_data_folder(self.folder.name_of(f) + "/")
            ]
            self._state = replace(changes, files=files, folders=folders)
            self._next_look = time.monotonic() + 20 * (time.monotonic() - began)
        return self._state

    def save(self, target: Path, leave_out: Container[Path]) -> dict[str, Any]:
        state = self.state(now=True)
        whole = {k: v for k, v in state.files.items() if self.folder.root / k not in leave_out}
        kept, left_out = kept_files.choose(whole)
        if left_out and not self._has_said_what_it_lacks:
            self._has_said_what_it_lacks, (name, why) = True, min(left_out.items())
            self._log(f"the checkpoint lacks {self.folder.name_of(name)}: {why}")
        self._copy_out(target, kept)
        copied = {name: stamp for name, stamp in kept.items() if (target / name).is_file()}
        return asdict(replace(state, files=copied)) | {"root": str(self.folder.root)}

    def restore(self, saved: dict[str, Any], source: Path) -> None:
        files = {name: Stamp(*stamp) for name, stamp in saved["files"].items()}
        changes = Changes(files, saved["folders"], saved["links"], saved["removed"])
        if saved["root"] != str(self.folder.root):
            old = os.fsencode(saved["root"])
            self.names_another_folder = any(_holds(source / name, old) for name in files)
        self.folder.apply(changes, source)

    def export(self, target: Path) -> dict[str, str]:
        """Copies what the run wrote. Returns the files that are left out, each with the reason."""
        if not self._fetched:
            return {}
        files, inputs = self._own_changes().files, self._inputs or {}
        data = {name for name, stamp in inputs.items() if files.get(name) == stamp}
        kept, reasons = kept_files.choose({k: v for k, v in files.items() if k not in data})
        self._copy_out(staged := target.with_name(f"{target.name}-staged"), kept)
        for name in kept:
            if (staged / name).is_file():
                (path := target / self._output_name(name)).parent.mkdir(parents=True, exist_ok=True)
                (staged / name).rename(path)
        reasons |= dict.fromkeys(sorted(data), "it is downloaded data")
        return {self._output_name(name): why for name, why in reasons.items()}

    def _output_name(self, name: str) -> str:
        parts = Path(self.folder.name_of(name)).parts
        return "/".join(_PARENT if part == ".." else part for part in parts)


def _holds(path: Path, text: bytes) -> bool:
    if is_log(path.name) or not path.stat().st_size:
        return False
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return content.find(text) >= 0
