"""Measures what the processes under this one use of their node."""

import os
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from depthsweep.trainers.gpu.utilization import GpuUse, gpu_use

_TRIES = 3


class Reading(NamedTuple):
    cpus: float
    """How many were kept busy since the reading before."""
    memory_bytes: int
    gpu: GpuUse | None


class _CpuSeconds(NamedTuple):
    own: float = 0.0
    of_ended_children: float = 0.0
    is_orphan: bool = False


class ResourceMeter:
    """A script's figures leave out this process, which only listens to it."""

    def __init__(self, gpus: Sequence[str], *, counts_this_process: bool) -> None:
        self._gpus, self._counts_this_process = gpus, counts_this_process
        self._seconds: dict[Any, _CpuSeconds] = {}
        self._read_at: float | None = None

    def read(self) -> Reading | None:
        """None the first time, which only sets the start."""
        before, since = self._seconds, self._read_at
        self._seconds, self._read_at = self._look(), time.monotonic()
        if since is None:
            return None
        counted = [process for process in self._seconds if self._counts(process)]
        cpus = self._spent_since(before) / (self._read_at - since)
        return Reading(cpus, _memory_bytes(counted), gpu_use(self._gpus))

    def _counts(self, process: Any) -> bool:
        return self._counts_this_process or process.pid != os.getpid()

    def _spent_since(self, before: dict[Any, _CpuSeconds]) -> float:
        """A process that ends hands all of its time to its parent, also what we have counted."""
        own = inherited = 0.0
        for process, now in self._seconds.items():
            then = before.get(process, _CpuSeconds())
            own += now.own - then.own if self._counts(process) else 0.0
            inherited += now.of_ended_children - then.of_ended_children
        counted = sum(
            then.own + then.of_ended_children
            for process, then in before.items()
            if process not in self._seconds and not then.is_orphan
        )
        return max(0.0, own) + max(0.0, inherited - counted)

    def _look(self) -> dict[Any, _CpuSeconds]:
        """If a process ends meanwhile it looks again, since its time may be in neither place."""
        import psutil

        for _ in range(_TRIES):
            family = [here := psutil.Process(), *here.children(recursive=True)]
            orphans = {process for process in self._seconds.keys() - family if process.is_running()}
            found = {}
            for process in [*family, *orphans]:
                with suppress(psutil.Error):
                    times = process.cpu_times()
                    of_children = times.children_user + times.children_system
                    own = times.user + times.system
                    found[process] = _CpuSeconds(own, of_children, process in orphans)
            if len(found) == len(family) + len(orphans):
                break
        return found


def _memory_bytes(processes: Sequence[Any]) -> int:
    """Forked processes, such as a data loader's, share pages. Those count once where possible."""
    import psutil

    total = 0
    for process in processes:
        with suppress(psutil.Error):
            size = process.memory_info().rss
            if len(processes) > 1 and psutil.LINUX:
                with suppress(psutil.AccessDenied):
                    size = process.memory_full_info().pss
            total += size
    return total
