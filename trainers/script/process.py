"""A script's processes, which never outlive the worker that started it."""

from __future__ import annotations

import math
import os
import selectors
import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from depthsweep.trainers import clock
from depthsweep.trainers.interface import Failed
from depthsweep.trainers.orphans import GRACE_SECONDS, Family
from depthsweep.trainers.script.adapters import channel
from depthsweep.trainers.script.containment.confinement import Confinement
from depthsweep.trainers.script.inbox import Inbox

FLOOD_BYTES = 64 * 2**20
FLOOD_LINES = 1_000_000
"""Either, within a minute."""
LINE_BYTES = 64 * 1024
_PIPE_BYTES = 2**20
_LOOK_SECONDS = 1.0
_GATHER_SECONDS, _BRIEF_BYTES = 0.05, 4096


class Process:
    """From within `listen`, `hear` is given whole lines of both output streams, and the `inbox`
    delivers what comes on the channel. What the script prints and sends keeps its order.
    """

    def __init__(
        self,
        command: Sequence[str],
        folder: Path,
        environment: Mapping[str, str],
        hear: Callable[[list[str]], None],
        inbox: Inbox,
        confinement: Confinement | None = None,
    ) -> None:
        self._hear, self._inbox, self._confinement = hear, inbox, confinement
        (self._output, output), (errors_in, errors) = os.pipe(), os.pipe()
        self._pipes = (self._output, errors_in)
        ours = {channel.PATH: str(inbox.path), channel.OUTPUT: str(os.fstat(output).st_ino)}
        if confinement:
            command, environment = confinement.wrap(command, environment)
        if confinement and (user := confinement.user):
            # The pipes too, or it could not open /dev/stdout.
            for path in (inbox.path, output, errors):
                os.chown(path, user.uid, user.uid)
            inbox.path.parent.chmod(0o711)
        self._minute_began, self._bytes, self._lines = clock.now(), 0, 0
        self._was_brief = False
        self._family, self._looked_at = Family(), clock.now()
        self._family.guard()
        try:
            self._script: subprocess.Popen[bytes] = self._family.start(
                list(command),
                {**environment, **ours},
                cwd=folder,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=errors,
            )
        except (OSError, ValueError) as error:
            self._family.end()
            self._close()
            raise Failed(f"the script cannot be started: {error}") from error
        finally:
            os.close(output)
            os.close(errors)
        self._unfinished = dict.fromkeys(self._pipes, b"")
        self._selector = selectors.DefaultSelector()
        for descriptor in self._unfinished:
            self._selector.register(descriptor, selectors.EVENT_READ)

    def listen(self, seconds: float) -> int | None:
        """Wait this long at most for output. Returns the exit status once all of it is heard."""
        if clock.now() - self._looked_at > _LOOK_SECONDS:
            self._looked_at = clock.now()
            self._family.descendants()  # Once orphaned, one with its own environment is unknown.
        status = self._script.poll()
        if not self._unfinished and status is None:
            with suppress(subprocess.TimeoutExpired):
                self._script.wait(seconds)
        if status is None and self._was_brief:  # Waking for each line costs more than reading it.
            time.sleep(min(seconds, _GATHER_SECONDS))
        self._selector.select(seconds if status is None and self._unfinished else 0)
        # Errors are read first and heard last, so no line of them precedes a message sent before.
        chunks = {pipe: self._read(pipe) for pipe in reversed(self._unfinished)}
        self._was_brief = 0 < sum(len(chunk or b"") for chunk in chunks.values()) < _BRIEF_BYTES
        for pipe, chunk in reversed(chunks.items()):
            *parts, rest = (chunk or b"").split(channel.MARK) if pipe == self._output else [chunk]
            for part in parts:
                if part:
                    self._take(pipe, part)
                self._inbox.deliver(marks=1)
            if rest:
                self._take(pipe, rest)
            # Not waiting for the pipe's end, which a child left behind may hold off for ever.
            if chunk == b"" or status is not None:
                self._take(pipe, b"")
            if pipe == self._output:
                self._inbox.deliver(marks=0 if status is None else math.inf)
        self._inbox.deliver(marks=0 if status is None else math.inf)
        if self._confinement:
            self._confinement.check(self._family.known(), at_once=status is not None)
        return status

    def _read(self, pipe: int) -> bytes | None:
        ready = any(key.fd == pipe for key, _ in self._selector.select(0))
        return os.read(pipe, _PIPE_BYTES) if ready else None

    def _take(self, descriptor: int, chunk: bytes) -> None:
        *lines, rest = (self._unfinished[descriptor] + chunk).split(b"\n")
        self._unfinished[descriptor] = rest[-LINE_BYTES:]
        if not chunk:
            self._selector.unregister(descriptor)
            del self._unfinished[descriptor]
            lines += [rest] if rest else []
        if clock.now() - self._minute_began > 60:
            self._minute_began, self._bytes, self._lines = clock.now(), 0, 0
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
            deadline = clock.now() + GRACE_SECONDS
            for process in self._family.descendants():
                with suppress(psutil.Error, ProcessLookupError):
                    while (
                        os.getpgid(process.pid) == self._script.pid
                        and process.status() not in (psutil.STATUS_STOPPED, psutil.STATUS_ZOMBIE)
                        and clock.now() < deadline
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
        self._close()

    def _close(self) -> None:
        self._inbox.close()
        for pipe in self._pipes:
            os.close(pipe)
