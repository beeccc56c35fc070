"""Starts a command of uploaded code as its OS user, and ends it when it passes a limit."""

import os
import shlex
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from depthsweep.trainers.interface import Failed
from depthsweep.trainers.script.containment.os_user import SYSTEM_PATH, OsUser
from depthsweep.trainers.script.node_settings import NodeSettings

_MEMORY_SECONDS, _DISK_SECONDS = 0.25, 2.0
_VARIABLES = "DEPTHSWEEP_VARIABLES"
# The variables may hold secrets, and anyone can read a command line.
_START = f'ulimit -f $0 && eval "${_VARIABLES}" && unset {_VARIABLES} && exec "$@"'


class Confinement:
    """`own` is the job's folder. `shared` is one that its sweep's other jobs write to as well."""

    def __init__(
        self, node: NodeSettings, user: OsUser | None, own: Path, shared: Path | None = None
    ) -> None:
        self.user = user
        self._node, self._own, self._shared = node, own, shared
        self._written: dict[Any, int] = {}
        self._memory_due = self._disk_due = 0.0

    def wrap(
        self, command: Sequence[str], variables: Mapping[str, str]
    ) -> tuple[list[str], dict[str, str]]:
        # The kernel stops one file just past the limit, where `check` would come too late.
        words = ["/bin/sh", "-c", _START, str(self._node.disk_bytes // 512 + 2048), *command]
        pairs = (f"{name}={value}" for name, value in variables.items() if name.isidentifier())
        exports = SYSTEM_PATH | {_VARIABLES: shlex.join(["export", *pairs])}
        return self.user.command(words) if self.user else words, exports

    def check(self, processes: Sequence[Any], *, at_once: bool = False) -> None:
        """Raises `Failed` if they are past a limit. Call it often."""
        now = time.monotonic()
        if now >= self._memory_due:
            self._memory_due = now + _MEMORY_SECONDS
            self._check_memory(processes)
        if now >= self._disk_due or at_once:
            self._check_disk(processes)
            self._disk_due = now + max(_DISK_SECONDS, 20 * (time.monotonic() - now))

    def _check_memory(self, processes: Sequence[Any]) -> None:
        limit = self._node.memory_bytes
        # Forked workers share pages. Counting those once is slow, so it only confirms.
        if (
            _memory(processes, once=False) > limit
            and (used := _memory(processes, once=True)) > limit
        ):
            raise Failed(_past("memory", used, limit))

    def _check_disk(self, processes: Sequence[Any]) -> None:
        import psutil

        used = _size([self._own])
        if self.user and self._shared:
            for process in processes:
                with suppress(psutil.Error):
                    self._written[process] = process.io_counters().write_chars
            # Of what the sweep has there, no more can be this job's than it has written.
            shared = _size([self._shared, *self.user.stray_files()])
            used += min(shared, sum(self._written.values()))
        if used > self._node.disk_bytes:
            raise Failed(_past("disk", used, self._node.disk_bytes))


def _past(what: str, used: int, limit: int) -> str:
    amounts = f"{used / 2**30:.3g} GiB of {what}, past this node's limit of {limit / 2**30:.3g} GiB"
    return f"it took {amounts} for one trial (DEPTHSWEEP_TRIAL_{what.upper()}_GIB)"


def _memory(processes: Iterable[Any], *, once: bool) -> int:
    import psutil

    total = 0
    for process in processes:
        with suppress(psutil.Error):
            info = process.memory_full_info() if once else process.memory_info()
            total += getattr(info, "pss", info.rss)
    return total


def _size(paths: Iterable[Path]) -> int:
    blocks, waiting = {}, list(map(str, paths))
    while waiting:
        with suppress(OSError):
            status = os.lstat(path := waiting.pop())
            blocks[status.st_dev, status.st_ino] = status.st_blocks
            if not os.path.islink(path):  # noqa: PTH114
                with os.scandir(path) as entries:
                    waiting += [entry.path for entry in entries]
    return 512 * sum(blocks.values())
