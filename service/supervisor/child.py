"""A helper process on a lifeline, in a process group of its own."""

import json
import logging
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from depthsweep.service.config.logs import LOG_BYTES
from depthsweep.sweeps.processes import lifeline

_STOP_SECONDS = 35.0  # Past every helper's own grace, for one that is stuck.
log = logging.getLogger(__name__)


class Child:
    def __init__(self, module: str, variables: Mapping[str, str], log_file: Path) -> None:
        self.message: dict[str, Any] = {}
        """The last thing that the helper said."""
        self.started_at = time.monotonic()
        self._asked = False
        log_file.parent.mkdir(parents=True, exist_ok=True)
        if log_file.exists() and log_file.stat().st_size > LOG_BYTES:
            log_file.replace(log_file.with_suffix(".old.log"))
        # Our settings hold secrets. A helper gets what it needs of them with its orders.
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("DEPTHSWEEP_")}
        replies, reply_end = os.pipe()
        with log_file.open("ab") as output:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", lifeline.__name__, module],
                env=inherited | dict(variables) | {lifeline.REPLY_FD: str(reply_end)},
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                bufsize=0,
                pass_fds=[reply_end],
                start_new_session=True,
            )
        os.close(reply_end)
        self.pid = self._process.pid
        threading.Thread(target=self._listen, args=[replies], daemon=True).start()

    def _listen(self, replies: int) -> None:
        with os.fdopen(replies) as lines, suppress(ValueError):
            for line in lines:
                self.message = json.loads(line)

    def order(self, **orders: Any) -> None:
        self._send(json.dumps(orders).encode() + b"\n")

    def ask_to_leave(self) -> None:
        if not self._asked:  # The lifeline takes anything further for the pipe's end.
            self._asked = True
            self._send(lifeline.LEAVE)

    def _send(self, line: bytes) -> None:
        if self._process.stdin and not self._process.stdin.closed:
            with suppress(BrokenPipeError):
                self._process.stdin.write(line)

    @property
    def status(self) -> int | None:
        """Its exit status, or None while it runs."""
        return self._process.poll()

    def stop(self, hurry: threading.Event) -> None:
        """Let it end in its own way unless `hurry` is set, then see that nothing of it is left."""
        family = self._family()
        self.ask_to_leave()
        deadline = time.monotonic() + _STOP_SECONDS
        while self.status is None and time.monotonic() < deadline and not hurry.wait(0.05):
            pass
        self.kill(family)

    def kill(self, family: list[psutil.Process] | None = None) -> None:
        family = (family or []) + self._family()
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, signal.SIGKILL)
        for process in family:
            with suppress(psutil.Error):
                process.kill()
        self._process.wait()
        if self._process.stdin:
            self._process.stdin.close()

    def _family(self) -> list[psutil.Process]:
        """Its descendants, some of which make process groups of their own."""
        if self.status is None:
            with suppress(psutil.Error):
                return list(psutil.Process(self.pid).children(recursive=True))
        return []


class Helper:
    """A child that is started again whenever it dies, after longer and longer if it keeps dying."""

    def __init__(self, name: str, start: Callable[[], Child]) -> None:
        self.name = name
        self.child: Child | None = None
        self.failures = 0
        self.error: str | None = None
        """Why it last died."""
        self._start = start
        self._not_before = 0.0

    @property
    def message(self) -> dict[str, Any]:
        child = self.child
        return child.message if child and child.status is None else {}

    def keep_alive(self) -> None:
        now, child = time.monotonic(), self.child
        if child and child.status is not None:
            self.child = None
            child.kill()
            self.failures = 1 if now - child.started_at > 60 else self.failures + 1
            self._not_before = now + min(2 ** (self.failures - 1) - 1, 10)
            self.error = child.message.get("error") or f"it ended with status {child.status}"
            log.warning("a helper ended", extra={"helper": self.name, "cause": self.error})
        if self.child is None and now >= self._not_before:
            self.child = self._start()
            log.info("a helper started", extra={"helper": self.name, "pid": self.child.pid})
