"""A script's process group, which never outlives the worker that started it."""

from __future__ import annotations

import os
import selectors
import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from depthsweep.trainers.interface import Failed

FLOOD_BYTES = 64 * 2**20
FLOOD_LINES = 1_000_000
"""Either, within a minute."""
LINE_BYTES = 64 * 1024
GRACE_SECONDS = 2
_PIPE_BYTES = 2**20

# Reads the group's id, then waits for word that all is well. If the pipe closes first, the worker
# has died. It is a subshell, because Ray kills the direct children of a worker that exits.
_GUARDIAN = f"""(
    read group || exit
    read done && exit
    kill -s TERM -- -$group && kill -s CONT -- -$group && sleep {GRACE_SECONDS}
    kill -s KILL -- -$group
); exit"""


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
        self._guardian = subprocess.Popen(
            ["/bin/sh", "-c", _GUARDIAN],
            env={"PATH": os.environ.get("PATH", os.defpath)},
            stdin=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,
        )
        try:
            self._script = script = subprocess.Popen(
                command,
                cwd=folder,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                start_new_session=True,
            )
        except (OSError, ValueError) as error:
            self._guardian.communicate()
            raise Failed(f"the script cannot be started: {error}") from error
        assert self._guardian.stdin and script.stdout and script.stderr
        self._guardian.stdin.write(b"%d\n" % script.pid)
        self._pipes = (script.stdout, script.stderr)
        self._unfinished = {pipe.fileno(): b"" for pipe in self._pipes}
        self._selector = selectors.DefaultSelector()
        for descriptor in self._unfinished:
            self._selector.register(descriptor, selectors.EVENT_READ)

    def listen(self, seconds: float) -> int | None:
        """Wait this long at most for output. Returns the exit status once all of it is heard."""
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

        self._signal(signal.SIGSTOP)
        try:
            writing = set()
            deadline = time.monotonic() + GRACE_SECONDS
            for process in self._family():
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
            self._signal(signal.SIGCONT)

    def end(self) -> None:
        """SIGTERM, then SIGKILL: for the group, and for descendants that have left it."""
        import psutil

        family = self._family()
        self._signal(signal.SIGTERM)
        with suppress(subprocess.TimeoutExpired):
            self._script.wait(GRACE_SECONDS)
        self._signal(signal.SIGKILL)
        for process in family:
            with suppress(psutil.Error):
                process.kill()
        self._script.wait()
        self._guardian.communicate(b"done\n")
        self._selector.close()
        for pipe in self._pipes:
            pipe.close()

    def _signal(self, number: int) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._script.pid, number)

    def _family(self) -> list[Any]:
        import psutil

        if self._script.poll() is None:
            with suppress(psutil.Error):
                script = psutil.Process(self._script.pid)
                return [script, *script.children(recursive=True)]
        return []
