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
from depthsweep.sweeps.tune import setup_worker
from depthsweep.trainers.orphans import end_own_group

# None of these may touch a GPU: a copy learns only later which GPUs are its own.
_PRELOADED = ("depthsweep.sweeps.tune.worker", "depthsweep.trainers.loop.training")


def start(folder: Path) -> str | None:
    """Returns the script with which Ray is to start workers, or None for its own."""
    if sys.platform != "linux":  # On macOS, the system's libraries do not survive a fork.
        return None
    os.environ[setup_worker.SOCKET] = path = str(folder / "fork")
    # Requests wait in the socket's queue until the imports are done.
    with socket.create_server(path, family=socket.AF_UNIX, backlog=1024) as listener:
        subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, str(os.getpid())],
            env={"OMP_NUM_THREADS": "1"} | os.environ,  # Libraries read it as they load.
            stdin=listener.fileno(),
        )
    return setup_worker.__file__


def _next_copy(listener: socket.socket, node: int) -> socket.socket:
    """Returns only in the copies, each with its connection to the script that asked for it."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # So that ended copies are reaped.
    listener.settimeout(1)
    while os.getppid() == node:
        with suppress(OSError):  # If no copy can be made, the script starts a worker afresh.
            script, _ = listener.accept()
            with ExitStack() as closing:
                closing.enter_context(script)
                if os.fork() == 0:
                    closing.pop_all()
                    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                    return script
    sys.exit()


def _be_worker(script: socket.socket) -> None:
    import numpy as np
    import torch

    def end_with_script() -> None:
        with suppress(OSError):
            script.recv(1)
        end_own_group()

    os.setpgid(0, 0)  # As Ray's own have, so that what a trial starts ends with its worker.
    # Ray offers the script to the kernel for when memory runs out, but it is this that holds it.
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
    with script.makefile() as lines:
        request = json.loads(lines.readline())
    script.sendall(b"\n")
    threading.Thread(target=end_with_script, daemon=True).start()
    os.environ.update(request["variables"].items() - os.environ.items())
    # Or all copies would draw the same numbers.
    np.random.seed()
    torch.default_generator.seed()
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
        script = _next_copy(listener, node=int(sys.argv[1]))
    _be_worker(script)


if __name__ == "__main__":
    main()
