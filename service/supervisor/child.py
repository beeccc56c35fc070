"""A helper process on a lifeline, in a process group of its own."""

import logging
import os
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from multiprocessing.reduction import send_handle
from pathlib import Path
from signal import SIGKILL
from typing import Any

import psutil

from depthsweep.service.config.logs import LOG_BYTES
from depthsweep.sweeps.processes import lifeline
from depthsweep.sweeps.processes.messages import Born, CopyOrders, Ended, LogOrders, Status
from depthsweep.trainers import clock
from depthsweep.trainers.orphans import Family

FROZEN_SECONDS = clock.patience(20.0)
"""A helper that is held by SIGSTOP for this long is killed, so that another can do its work."""
_COPY_SECONDS = 5.0
_STOP_SECONDS = 35.0  # Past every helper's own grace, for one that is stuck.
log = logging.getLogger(__name__)


def _prepared(log_file: Path) -> Path:
    log_file.parent.mkdir(parents=True, exist_ok=True)
    if log_file.exists() and log_file.stat().st_size > LOG_BYTES:
        log_file.replace(log_file.with_suffix(".old.log"))
    return log_file


class Child:
    def __init__(self, module: str, variables: Mapping[str, str], log_file: Path | None) -> None:
        """With no `log_file`, its output is dropped until `log_to` gives one."""
        log_file = _prepared(log_file) if log_file else Path(os.devnull)
        # Our settings hold secrets. A helper gets what it needs of them with its orders.
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("DEPTHSWEEP_")}
        with self._starting(log_file) as other_end, log_file.open("ab") as output:
            self._process = self._family.start(
                [sys.executable, "-P", "-m", lifeline.__name__, module],
                inherited | dict(variables),
                stdin=other_end.fileno(),
                stdout=output,
                stderr=output,
            )
            self.pid: int = self._process.pid

    @contextmanager
    def _starting(self, log_file: Path) -> Iterator[Connection]:
        """Gives the helper's end of the lifeline. The block makes the process and sets `pid`."""
        self.message = Status()
        """The last thing that the helper said."""
        self.has_loaded = False
        """Whether its imports are done, which on a busy machine may take minutes."""
        self.started_at = clock.now()
        self._asked, self._log_file = False, log_file
        self._family = Family()
        self._family.guard(delay=2)  # One that is frozen would not notice its lifeline close.
        self._lifeline, other_end = Pipe()
        with other_end:
            yield other_end
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()

    def _listen(self) -> None:
        awake_at = clock.now()
        with suppress(EOFError, OSError, psutil.Error):
            process = psutil.Process(self.pid)
            while clock.now() - awake_at < FROZEN_SECONDS:
                if self._lifeline.poll(FROZEN_SECONDS / 20):
                    self._hear(self._lifeline.recv())
                elif self._is_frozen(process):
                    continue
                awake_at = clock.now()
            process.kill()

    def _is_frozen(self, process: psutil.Process) -> bool:
        """Raises `psutil.NoSuchProcess` once nothing more is to be heard of the helper."""
        return bool(process.status() == psutil.STATUS_STOPPED)

    def _hear(self, message: Any) -> None:
        self.message, self.has_loaded = message, True

    def copy(self) -> "Child | None":
        """Fork this helper, which must have no orders. None if it has not loaded or has failed.

        Once it has copies it must get no orders, and `kill` would end them too.
        """
        # On macOS, the system's libraries do not survive a fork.
        if sys.platform != "linux" or not self.has_loaded:
            return None
        with suppress(EOFError, OSError):
            return _Copy(self)
        # It is dead or frozen. Its earlier copies go on.
        self._process.kill()
        self._process.wait()
        self._family.let_go()
        return None

    def log_to(self, log_file: Path) -> None:
        """Before any other orders."""
        self._log_file = _prepared(log_file)
        self.order(LogOrders(log_file))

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
        deadline = clock.now() + _STOP_SECONDS
        while self.status is None and clock.now() < deadline and not hurry.wait(0.05):
            pass
        self.kill()

    def kill(self) -> None:
        self._family.end()
        self._reap()
        self._listener.join()  # For its last words.
        self._lifeline.close()

    def _reap(self) -> None:
        self._process.wait()


class _Copy(Child):
    """The original is its parent, so its exit status comes along the lifeline."""

    def __init__(self, original: Child) -> None:
        self._status = -SIGKILL.value  # It stays unknown if the original ends first.
        self._was_killed = False
        with self._starting(_prepared(original._log_file)) as other_end:
            original.order(CopyOrders(mark=self._family.mark, log_file=self._log_file))
            send_handle(original._lifeline, other_end.fileno(), original.pid)
            other_end.close()
            deadline = clock.now() + _COPY_SECONDS
            while not self._lifeline.poll(0.1):
                if clock.now() > deadline:
                    raise TimeoutError("the helper does not answer")
            if not isinstance(born := self._lifeline.recv(), Born):
                raise ChildProcessError("the copy ended at once")
            self.pid, self.has_loaded = born.pid, True
            self._family.adopt(self.pid)

    def _is_frozen(self, process: psutil.Process) -> bool:
        """After a copy's end, a busy original may take a while to tell its exit status."""
        with suppress(psutil.NoSuchProcess):
            if process.status() != psutil.STATUS_ZOMBIE:
                return super()._is_frozen(process)
        if self._was_killed:  # Then do not wait for an original that may be frozen.
            raise psutil.NoSuchProcess(self.pid)
        return False

    def _hear(self, message: Any) -> None:
        if isinstance(message, Ended):
            self._status = message.status
        else:
            super()._hear(message)

    def signal(self, number: int) -> None:
        self._family.signal(number)

    @property
    def status(self) -> int | None:
        return None if self._listener.is_alive() else self._status

    def _reap(self) -> None:
        """The original does that."""
        self._was_killed = True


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
        now, child = clock.now(), self.child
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
