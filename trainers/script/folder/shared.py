"""The folders that a spec's `shared` names, which all of its runs use as one."""

import fcntl
import os
import subprocess
import time
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path

from depthsweep.trainers import clock
from depthsweep.trainers.interface import Failed
from depthsweep.trainers.script.containment.cached_folder import open_lock
from depthsweep.trainers.script.containment.os_user import SYSTEM_PATH, OsUser
from depthsweep.trainers.script.folder.layout import entries_below
from depthsweep.trainers.script.folder.run_folder import RunFolder
from depthsweep.trainers.script.workplace import Workplace

QUIET_SECONDS = 30.0
"""A first run that has written nothing to them for this long is downloading nothing."""
_WATCHED_ENTRIES = 5000
_PUBLISH = """
mkdir -p "${2%/*}"
if [ -d "$2" ]; then cp -Rp "$1/." "$2" && rm -r "$1"; else mv "$1" "$2"; fi
ln -s "$2" "$1"
"""
"""A shell script, so that it can run as the script's OS user."""


class SharedFolders:
    """The first run on a node goes alone until it reports, so that a download happens once.

    One that does not exist yet is made by that run in its own folder, and moved into place then.
    Scripts often download only if it is missing, and a failed download then leaves nothing behind.
    """

    def __init__(
        self,
        names: Sequence[str],
        workplace: Workplace,
        folder: RunFolder,
        common: Path,
        user: OsUser | None,
    ) -> None:
        """`common` is the sweep's folder on this node."""
        self._user, self._filled = user, common / "shared-is-filled"
        self._gate = open_lock(common / "shared-gate") if names else None
        self._targets: dict[Path, Path] = {}
        self.absolute: list[Path] = []
        """Those that the script reaches by an absolute path."""
        start = Path(workplace.folder or workplace.origin or os.devnull)
        for name in map(os.path.expanduser, names):
            path = Path(os.path.normpath(folder.working / name))
            original = Path(os.path.normpath(start / name))
            if os.path.isabs(name) or not path.is_relative_to(folder.root):  # noqa: PTH117
                self.absolute.append(Path(name).resolve())
            elif start.is_dir() and (workplace.folder or original.exists()):
                self._targets[path] = original.resolve()
            else:
                self._targets[path] = common / "home" / ".shared" / path.relative_to(folder.root)
        self._is_first = False
        self._written_at = self._looked_at = time.time()

    @property
    def paths(self) -> list[Path]:
        return [*self._targets.values(), *self.absolute]

    def links(self) -> dict[Path, Path]:
        return {path: target for path, target in self._targets.items() if target.exists()}

    def holds(self, path: Path) -> bool:
        return any(map(path.is_relative_to, self._targets))

    def may_start(self) -> bool:
        if self._gate and not self._filled.exists():
            try:
                fcntl.flock(self._gate, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return False
            self._is_first, self._written_at = not self._filled.exists(), time.time()
        return True

    def look(self) -> None:
        """Lets the other runs start if the first seems to have nothing to download."""
        if not self._is_first or time.time() - self._looked_at < QUIET_SECONDS / 10:
            return
        self._looked_at = time.time()
        for folder in (*self._targets, *self.absolute):
            for path in islice(chain([folder], entries_below(folder)), _WATCHED_ENTRIES):
                with suppress(OSError):
                    self._written_at = max(
                        self._written_at, min(Path(path).stat().st_ctime, time.time())
                    )
        if clock.seconds_since(self._written_at) > QUIET_SECONDS:
            self._let_others_start()

    @property
    def unpublished(self) -> list[Path]:
        return [path for path in self._targets if path.exists() and not path.is_symlink()]

    def publish(self) -> None:
        """The script must be held still, or have ended."""
        for path in self.unpublished:
            words = ["/bin/sh", "-ec", _PUBLISH, "sh", str(path), str(self._targets[path])]
            command = self._user.command(words) if self._user else words
            done = subprocess.run(command, env=SYSTEM_PATH, cwd="/", capture_output=True, text=True)
            if done.returncode:
                cause = done.stderr.strip().rpartition("\n")[2]
                raise Failed(f"the shared folder {path.name} cannot be put in place: {cause}")
        self._let_others_start()

    def _let_others_start(self) -> None:
        if self._is_first:
            self._is_first = False
            self._filled.touch()

    def close(self) -> None:
        if self._gate:
            self._gate.close()
