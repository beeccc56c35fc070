"""Sees to it that nothing which we start outlives us, whether it is a helper or a user's script."""

from __future__ import annotations

import os
import secrets
import signal
import subprocess
import sys
from contextlib import suppress
from typing import Any, NoReturn

MARK = "DEPTHSWEEP_FAMILY"
GRACE_SECONDS = 2

# Reads the leader's id, then waits for word that all is well. If the pipe closes first, its writer
# has died. In the background, because Ray kills the children of a worker that exits.
_GUARDIAN = """exec 3<&0
(read leader || exit; read all_is_well || { sleep $0; exec "$@" $leader; }) <&3 &"""


class Family:
    """A process that leads a session, with all that it starts.

    A descendant may leave the group and lose its parent, so each also inherits a `mark`.
    """

    def __init__(self, mark: str | None = None) -> None:
        self.mark = mark or secrets.token_hex(8)
        self._guardian: subprocess.Popen[bytes] | None = None
        self._group = 0
        self._leader: list[Any] = []
        self._seen: set[Any] = set()

    def start(self, command: list[str], env: dict[str, str], **options: Any) -> Any:
        """Start the leader, as `subprocess.Popen` would."""
        env = env | {MARK: self.mark}
        process = subprocess.Popen(command, env=env, start_new_session=True, **options)
        self.adopt(process.pid)
        return process

    def adopt(self, leader: int) -> None:
        import psutil

        self._group = leader
        with suppress(psutil.Error):  # Unlike its id, this is never taken for a later process.
            self._leader = [psutil.Process(leader)]
        if self._guardian and self._guardian.stdin:
            self._guardian.stdin.write(b"%d\n" % leader)

    def guard(self, delay: int = 0) -> None:
        """Have the family ended `delay` seconds after this process dies. Call it before `start`."""
        self._guardian = subprocess.Popen(
            ["/bin/sh", "-c", _GUARDIAN, str(delay), sys.executable, "-P", __file__, self.mark],
            env={name: os.environ[name] for name in os.environ if name.startswith("PYTHON")},
            stdin=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,
        )

    def descendants(self) -> list[Any]:
        """The leader and its present descendants, which `end` will remember."""
        import psutil

        found = []
        with suppress(psutil.Error):
            for leader in self._leader:
                found = [leader, *leader.children(recursive=True)]
        self._seen.update(found)
        return found

    def known(self) -> list[Any]:
        """The leader, and those that `descendants` has found and that still run."""
        self._seen = {process for process in self._seen if process.is_running()}
        return list({*self._leader, *self._seen})

    def signal(self, number: int) -> None:
        """To the leader's process group."""
        with suppress(ProcessLookupError, PermissionError):
            if self._group:
                os.killpg(self._group, number)

    def end(self, grace: float = 0) -> None:
        """Kill them all. With a `grace`, the leader first has that long to answer a SIGTERM."""
        import psutil

        self.descendants()
        if grace:
            self.signal(signal.SIGTERM)
            self.signal(signal.SIGCONT)
            psutil.wait_procs(self._leader, grace)
        self.signal(signal.SIGKILL)
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process in self._seen or process.environ().get(MARK) == self.mark:
                    process.kill()
        self.let_go()

    def let_go(self) -> None:
        """Dismiss the guardian, and leave alone whatever still runs."""
        if self._guardian:
            self._guardian.communicate(b"all is well\n" if self._group else None)
        self._group, self._guardian = 0, None


def end_own_group() -> NoReturn:
    """Exit at once, with the process group if this process leads one."""
    if os.getpgrp() == os.getpid():
        os.killpg(0, signal.SIGKILL)
    os._exit(1)


if __name__ == "__main__":
    orphaned = Family(sys.argv[1])
    orphaned.adopt(int(sys.argv[2]))
    orphaned.end(GRACE_SECONDS)
