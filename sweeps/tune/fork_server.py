"""Makes a node's workers as copies of one process that has Ray and Tune imported.

It adds torch when the first worker asks for it, which a script's never does. A worker that imports
them all itself takes seconds. If this process is gone, workers do just that.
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
from importlib.metadata import version
from pathlib import Path
from typing import Any

from depthsweep.sweeps.processes.imports import quick_imports
from depthsweep.sweeps.tune import launcher
from depthsweep.trainers.orphans import end_own_group

# None of these may touch a GPU: a copy learns only later which GPUs are its own.
_PRELOADED = ("depthsweep.sweeps.tune.worker", "pydantic.v1.fields")  # Ray asks for the second.
_TRAINING_LOOP = "depthsweep.trainers.loop.training"
_REQUEST_SECONDS = 10
WANTS_TORCH = "DEPTHSWEEP_WANTS_TORCH"
"""The variable by which a sweep's workers ask for torch."""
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


def _next_copy(listener: socket.socket, node: int) -> tuple[socket.socket, Any]:
    """Returns only in the copies, each with its connection to a launcher and that one's request."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # So that ended copies are reaped.
    listener.settimeout(1)
    while os.getppid() == node:
        # If no copy can be made, the launcher starts a worker afresh.
        with suppress(OSError, ValueError, ImportError):
            connection, _ = listener.accept()
            with ExitStack() as closing:
                closing.enter_context(connection)
                request = _read_request(connection)
                if WANTS_TORCH in request["variables"] and _TRAINING_LOOP not in sys.modules:
                    _load(_TRAINING_LOOP)
                    _versions()["torch"] = version("torch")
                if os.fork() == 0:
                    closing.pop_all()
                    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                    return connection, request
    sys.exit()


def _read_request(connection: socket.socket) -> Any:
    connection.settimeout(_REQUEST_SECONDS)  # A frozen launcher must not hold up the others.
    with connection.makefile() as lines:
        request = json.loads(lines.readline())
    connection.settimeout(None)
    return request


def _load(*modules: str) -> None:
    with quick_imports():
        for name in modules:
            import_module(name)


def _versions() -> dict[str, str]:
    from depthsweep.sweeps.driver.messages import versions  # A node needs none of its imports.

    return versions()


def _be_worker(connection: socket.socket, request: Any) -> None:
    import numpy as np

    def end_with_launcher() -> None:
        with suppress(OSError):
            connection.recv(1)
        end_own_group()

    os.setpgid(0, 0)  # As Ray's own have, so that what a trial starts ends with its worker.
    # Ray offers the launcher to the kernel for when memory runs out, but it is this that holds it.
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
    connection.sendall(b"\n")
    threading.Thread(target=end_with_launcher, daemon=True).start()
    os.environ.update(request["variables"].items() - os.environ.items())
    # Or all copies would draw the same numbers.
    np.random.seed()
    if torch := sys.modules.get("torch"):
        torch.default_generator.seed()
    os.chdir(request["folder"])
    sys.argv = request["arguments"]
    runpy.run_path(sys.argv[0], run_name="__main__")


def main() -> None:
    listener = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    _load(*_PRELOADED)
    _versions()  # Of the code that is loaded, whatever is installed later.
    with listener:
        connection, request = _next_copy(listener, node=int(sys.argv[1]))
    _be_worker(connection, request)


if __name__ == "__main__":
    main()
