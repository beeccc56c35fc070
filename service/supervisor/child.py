"""A helper process on a lifeline, in a process group of its own."""

import logging
import os
import sys
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from multiprocessing import Pipe
from pathlib import Path

import psutil

from depthsweep.service.config.logs import LOG_BYTES
from depthsweep.sweeps.processes import lifeline
from depthsweep.sweeps.processes.messages import Status
from depthsweep.trainers.orphans import Family

FROZEN_SECONDS = 20.0
"""A helper that is held by SIGSTOP for this long is killed, so that another can do its work."""
_STOP_SECONDS = 35.0  # Past every helper's own grace, for one that is stuck.
log = logging.getLogger(__name__)


class Child:
    def __init__(self, module: str, variables: Mapping[str, str], log_file: Path) -> None:
        self.message = Status()
        """The last thing that the helper said."""
        self.started_at = time.monotonic()
        self._asked = False
        log_file.parent.mkdir(parents=True, exist_ok=True)
        if log_file.exists() and log_file.stat().st_size > LOG_BYTES:
            log_file.replace(log_file.with_suffix(".old.log"))
        # Our settings hold secrets. A helper gets what it needs of them with its orders.
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("DEPTHSWEEP_")}
        self._family = Family()
        self._family.guard(delay=2)  # One that is frozen would not notice its lifeline close.
        self._lifeline, other_end = Pipe()
        with log_file.open("ab") as output, other_end:
            self._process = self._family.start(
                [sys.executable, "-P", "-m", lifeline.__name__, module],
                inherited | dict(variables),
                stdin=other_end.fileno(),
                stdout=output,
                stderr=output,
            )
        self.pid: int = self._process.pid
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()

    def _listen(self) -> None:
        awake_at = time.monotonic()
        with suppress(EOFError, OSError, psutil.Error):
            process = psutil.Process(self.pid)
            while time.monotonic() - awake_at < FROZEN_SECONDS:
                if self._lifeline.poll(FROZEN_SECONDS / 20):
                    self.message = self._lifeline.recv()
                elif process.status() == psutil.STATUS_STOPPED:
                    continue
                awake_at = time.monotonic()
            process.kill()

    def order(self, orders: object) -> None:
        with suppress(OSError):
            self._lifeline.send(orders)

    def signal(self, number: int) -> None:
        self._process.send_signal(number)

    def ask_to_leave(self) -> None:
        if not self._asked:  # The helper takes anything further for the lifeline's end.
            self._asked = True
            self.order(None)

    @property
    def status(self) -> int | None:
        """Its exit status, or None while it runs."""
        status: int | None = self._process.poll()
        return status

    def stop(self, hurry: threading.Event) -> None:
        """Let it end in its own way unless `hurry` is set, then see that nothing of it is left."""
        self._family.descendants()
        self.ask_to_leave()
        deadline = time.monotonic() + _STOP_SECONDS
        while self.status is None and time.monotonic() < deadline and not hurry.wait(0.05):
            pass
        self.kill()

    def kill(self) -> None:
        self._family.end()
        self._process.wait()
        self._listener.join()  # For its last words.
        self._lifeline.close()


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
    def message(self) -> Status:
        child = self.child
        return child.message if child and child.status is None else Status()

    def keep_alive(self) -> None:
        now, child = time.monotonic(), self.child
        if child and child.status is not None:
            self.child = None
            child.kill()
            self.failures = 1 if now - child.started_at > 60 else self.failures + 1
            self._not_before = now + min(2 ** (self.failures - 1) - 1, 10)
            self.error = child.message.error or f"it ended with status {child.status}"
            log.warning("a helper ended", extra={"helper": self.name, "cause": self.error})
        if self.child is None and now >= self._not_before:
            self.child = self._start()
            log.info("a helper started", extra={"helper": self.name, "pid": self.child.pid})
