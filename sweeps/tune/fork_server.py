"""Makes a node's workers as copies of one process that has Ray, Tune and torch imported.

A worker that imports them itself takes seconds. If this process is gone, workers do just that.
"""

import json
import os
import runpy
import signal
import socket
import subprocess
import sys
import threading
from contextlib import ExitStack, suppress
from importlib import import_module
from pathlib import Path

from depthsweep.sweeps.processes.imports import quick_imports
from depthsweep.sweeps.tune import launcher
from depthsweep.trainers.orphans import end_own_group

# None of these may touch a GPU: a copy learns only later which GPUs are its own.
_PRELOADED = ("depthsweep.sweeps.tune.worker", "depthsweep.trainers.loop.training")
_PYTHON, _LAUNCHER = "DEPTHSWEEP_PYTHON", "DEPTHSWEEP_LAUNCHER"
PY_EXECUTABLE = f""""${{{_PYTHON}:-python3}}" ${{{_LAUNCHER}:+-I -S "${_LAUNCHER}"}}"""
"""For a runtime environment. Ray gives it to a shell, so each node fills in its own paths."""


def start(folder: Path, *, runs_jobs: bool) -> None:
    """Call this before the node starts, which passes the variables on to its workers."""
    os.environ[_PYTHON] = sys.executable
    # On macOS, the system's libraries do not survive a fork.
    if sys.platform != "linux" or not runs_jobs:
        return
    os.environ[_LAUNCHER] = launcher.__file__
    os.environ[launcher.SOCKET] = path = str(folder / "fork")
    # Requests wait in the socket's queue until the imports are done.
    with socket.create_server(path, family=socket.AF_UNIX, backlog=1024) as listener:
        subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, str(os.getpid())],
            env={"OMP_NUM_THREADS": "1"} | os.environ,  # Libraries read it as they load.
            stdin=listener.fileno(),
        )


def _next_copy(listener: socket.socket, node: int) -> socket.socket:
    """Returns only in the copies, each with its connection to the launcher that asked for it."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # So that ended copies are reaped.
    listener.settimeout(1)
    while os.getppid() == node:
        with suppress(OSError):  # If no copy can be made, the launcher starts a worker afresh.
            connection, _ = listener.accept()
            with ExitStack() as closing:
                closing.enter_context(connection)
                if os.fork() == 0:
                    closing.pop_all()
                    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                    return connection
    sys.exit()


def _be_worker(connection: socket.socket) -> None:
    import numpy as np
    import torch

    def end_with_launcher() -> None:
        with suppress(OSError):
            connection.recv(1)
        end_own_group()

    os.setpgid(0, 0)  # As Ray's own have, so that what a trial starts ends with its worker.
    # Ray offers the launcher to the kernel for when memory runs out, but it is this that holds it.
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
    with connection.makefile() as lines:
        request = json.loads(lines.readline())
    connection.sendall(b"\n")
    threading.Thread(target=end_with_launcher, daemon=True).start()
    os.environ.update(request["variables"].items() - os.environ.items())
    # Or all copies would draw the same numbers.
    np.random.seed()
    torch.default_generator.seed()
    os.chdir(request["folder"])
    sys.argv = request["arguments"]
    runpy.run_path(sys.argv[0], run_name="__main__")


def main() -> None:
    listener = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    with quick_imports():
        for name in _PRELOADED:
            import_module(name)
        # Of the code that is loaded, whatever is installed later.
        import_module("depthsweep.sweeps.driver.messages").versions()
    with listener:
        connection = _next_copy(listener, node=int(sys.argv[1]))
    _be_worker(connection)


if __name__ == "__main__":
    main()
