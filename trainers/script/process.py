"""A script's processes, which never outlive the worker that started it."""

from __future__ import annotations

import os
import selectors
import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from depthsweep.trainers.interface import Failed
from depthsweep.trainers.orphans import GRACE_SECONDS, Family

FLOOD_BYTES = 64 * 2**20
FLOOD_LINES = 1_000_000
"""Either, within a minute."""
LINE_BYTES = 64 * 1024
_PIPE_BYTES = 2**20
_LOOK_SECONDS = 1.0


class Process:
    """`hear` is given whole lines of both output streams, from within `listen`."""

    def __init__(
        self,
        command: Sequence[str],
        folder: Path,
        environment: Mapping[str, str],
        hear: Callable[[list[str]], None],
    ) -> None:
        self._hear = hear
        self._minute_began, self._bytes, self._lines = time.monotonic(), 0, 0
        self._family, self._looked_at = Family(), time.monotonic()
        self._family.guard()
        try:
            self._script: subprocess.Popen[bytes] = self._family.start(
                list(command),
                dict(environment),
                cwd=folder,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
            )
        except (OSError, ValueError) as error:
            self._family.end()
            raise Failed(f"the script cannot be started: {error}") from error
        script = self._script
        assert script.stdout and script.stderr
        self._pipes = (script.stdout, script.stderr)
        self._unfinished = {pipe.fileno(): b"" for pipe in self._pipes}
        self._selector = selectors.DefaultSelector()
        for descriptor in self._unfinished:
            self._selector.register(descriptor, selectors.EVENT_READ)

    def listen(self, seconds: float) -> int | None:
        """Wait this long at most for output. Returns the exit status once all of it is heard."""
        if time.monotonic() - self._looked_at > _LOOK_SECONDS:
            self._looked_at = time.monotonic()
            self._family.descendants()  # Once orphaned, one with its own environment is unknown.
        status = self._script.poll()
        if not self._unfinished:
            with suppress(subprocess.TimeoutExpired):
                return self._script.wait(seconds)
            return None
        ready = {key.fd for key, _ in self._selector.select(seconds if status is None else 0)}
        for descriptor in list(self._unfinished):
            if descriptor in ready:
                self._take(descriptor, os.read(descriptor, _PIPE_BYTES))
            # Not waiting for the pipe's end, which a child left behind may hold off for ever.
            if status is not None and descriptor in self._unfinished:
                self._take(descriptor, b"")
        return status

    def _take(self, descriptor: int, chunk: bytes) -> None:
        *lines, rest = (self._unfinished[descriptor] + chunk).split(b"\n")
        self._unfinished[descriptor] = rest[-LINE_BYTES:]
        if not chunk:
            self._selector.unregister(descriptor)
            del self._unfinished[descriptor]
            lines += [rest] if rest else []
        if time.monotonic() - self._minute_began > 60:
            self._minute_began, self._bytes, self._lines = time.monotonic(), 0, 0
        self._bytes += len(chunk)
        self._lines += len(lines)
        if self._bytes > FLOOD_BYTES or self._lines > FLOOD_LINES:
            limit = f"{FLOOD_BYTES // 2**20} MiB or {FLOOD_LINES:,} lines"
            raise Failed(f"the script flooded its output, with more than {limit} in a minute")
        if lines:
            # What a terminal would show of a line that was drawn several times.
            shown = (line.rstrip(b"\r").rpartition(b"\r")[2][-LINE_BYTES:] for line in lines)
            self._hear([line.decode(errors="replace") for line in shown])

    @contextmanager
    def frozen(self) -> Iterator[set[Path]]:
        """Hold the group still. Gives the files that it is in the middle of writing."""
        import psutil

        self._family.signal(signal.SIGSTOP)
        try:
            writing = set()
            deadline = time.monotonic() + GRACE_SECONDS
            for process in self._family.descendants():
                with suppress(psutil.Error, ProcessLookupError):
                    while (
                        os.getpgid(process.pid) == self._script.pid
                        and process.status() not in (psutil.STATUS_STOPPED, psutil.STATUS_ZOMBIE)
                        and time.monotonic() < deadline
                    ):
                        time.sleep(0.001)
                    for file in process.open_files():
                        if getattr(file, "mode", "w") not in ("r", "a"):  # Only Linux tells.
                            writing.add(Path(file.path))
            yield writing
        finally:
            self._family.signal(signal.SIGCONT)

    def end(self) -> None:
        """SIGTERM, then SIGKILL: for the group, and for descendants that have left it."""
        self._family.end(GRACE_SECONDS)
        self._script.wait()
        self._selector.close()
        for pipe in self._pipes:
            pipe.close()
