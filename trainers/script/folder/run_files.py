"""The life of one run's files: what it starts with, what a checkpoint holds, and what is kept."""

import marshal
import os
import time
from collections.abc import Callable, Collection, Container
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

from depthsweep.trainers.script.adapters import files as files_adapter
from depthsweep.trainers.script.adapters.data_folders import is_in_data_folder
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
        self._fetched: FetchedData | None = None
        self._inputs: dict[str, Stamp] | None = None
        """What it put in data folders before its first report. None until that report."""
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
            self._log("its data folder has the files that earlier runs made alike")

    def adapter_variables(self, workplace: Workplace, run_name: str) -> dict[str, str]:
        folder, job = self.folder, self.folder.root.parent
        settings = {
            "root": str(folder.root),
            "job": str(job),
            "run": run_name,
            "journal": str(self._common / "home" / ".writers"),
            "projects": [str(root) for root in workplace.roots],
            "tool_folders": [os.path.realpath(path) for path in folder.layout.tool_folders],
            "shared": [str(path) for path in self.shared.paths],
            "taken_at": folder.layout.taken_at,
            "notable": folder.changed_since_submission | folder.restored,
        }
        (path := job / "folder-settings").write_bytes(marshal.dumps(settings, 4))
        path.chmod(0o644)
        return {files_adapter.SETTINGS: str(path)}

    def has_reported(self, frozen: Callable[[], AbstractContextManager[Any]] = nullcontext) -> None:
        """By now the script has its data. `frozen` holds it still."""
        if self._inputs is not None and not self.shared.unpublished:
            return
        with frozen() if self.shared.unpublished else nullcontext():
            self.shared.publish()
        if self._inputs is None and self._fetched:
            self._inputs = inputs = self._in_data_folders(self.folder.changes())
            if inputs and not self.folder.restored:
                self._fetched.note(inputs, lambda target: self._copy_out(target, inputs))

    def _in_data_folders(self, changes: Changes) -> dict[str, Stamp]:
        files = changes.files.items()
        return {name: one for name, one in files if is_in_data_folder(self.folder.name_of(name))}

    def _own_changes(self) -> Changes:
        changes = self.folder.changes()

        def is_own(name: str) -> bool:
            return not self.shared.holds(self.folder.root / name) and "/.git/" not in f"{name}/"

        return replace(
            changes,
            files={name: stamp for name, stamp in changes.files.items() if is_own(name)},
            folders=list(filter(is_own, changes.folders)),
            removed=list(filter(is_own, changes.removed)),
        )

    def state(self, *, now: bool = False) -> Changes:
        """What a checkpoint holds. Data is left out, since the script can fetch it again."""
        if self.is_built and (now or time.monotonic() >= self._next_look):
            began, changes = time.monotonic(), self._own_changes()
            inputs = self._in_data_folders(changes) if self._inputs is None else self._inputs
            files = {name: one for name, one in changes.files.items() if inputs.get(name) != one}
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
        return asdict(replace(state, files=copied))

    def restore(self, saved: dict[str, Any], source: Path) -> None:
        files = {name: Stamp(*stamp) for name, stamp in saved["files"].items()}
        self.folder.apply(replace(Changes(**saved), files=files), source)

    def export(self, target: Path) -> dict[str, str]:
        """Copies what the run wrote. Returns the files that are left out, each with the reason."""
        if not self._fetched:
            return {}
        files, inputs = self._own_changes().files, self._inputs or {}
        data = {name for name in self._fetched.common_files() if files.get(name) == inputs[name]}
        kept, reasons = kept_files.choose({k: v for k, v in files.items() if k not in data})
        self._copy_out(staged := target.with_name(f"{target.name}-staged"), kept)
        for name in kept:
            if (staged / name).is_file():
                (path := target / self._output_name(name)).parent.mkdir(parents=True, exist_ok=True)
                (staged / name).rename(path)
        reasons |= dict.fromkeys(sorted(data), "it is data that other runs made alike")
        return {self._output_name(name): why for name, why in reasons.items()}

    def _output_name(self, name: str) -> str:
        parts = Path(self.folder.name_of(name)).parts
        return "/".join(_PARENT if part == ".." else part for part in parts)
