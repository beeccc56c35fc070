"""Ties a helper process to the service that started it.

The service holds the other end of the helper's standard input. It sends one line of JSON, and
later an empty line to ask for an end. The pipe closes when the service is killed, so no helper
outlives it. Run as a module, this calls the `main` of the helper that it is given.
"""

import json
import os
import select
import signal
import sys
import threading
import time
from importlib import import_module
from typing import Any, NoReturn

from depthsweep.sweeps.processes.imports import quick_imports

LEAVE = b"\n"
REPLY_FD = "DEPTHSWEEP_LIFELINE_FD"
_ORPHAN_SECONDS = 1.0


def attach(grace: float) -> tuple[dict[str, Any], threading.Event]:
    """Wait for the service's orders. The event is set when the helper should end.

    `grace` seconds after that, the helper and all that it started are killed; sooner if the
    service is gone.
    """
    line = b""
    while not line.endswith(b"\n"):
        # Unbuffered, so that the request to leave is never read along with the orders.
        if not (byte := os.read(0, 1)):
            os._exit(0)
        line += byte
    if line == LEAVE:
        os._exit(0)
    leaving = threading.Event()

    def watch() -> None:
        asked = os.read(0, 1)
        leaving.set()
        if asked and not select.select([0], [], [], grace)[0]:
            end_group()
        time.sleep(_ORPHAN_SECONDS)
        end_group()

    threading.Thread(target=watch, daemon=True).start()
    return json.loads(line), leaving


def tell(**message: Any) -> None:
    """Send the service one message, if it is still there."""
    try:
        os.write(int(os.environ[REPLY_FD]), json.dumps(message).encode() + b"\n")
    except BrokenPipeError:
        return


def end_group() -> NoReturn:
    if os.getpgrp() == os.getpid():
        os.killpg(0, signal.SIGKILL)
    os._exit(1)


def main() -> None:
    with quick_imports():
        helper = import_module(sys.argv[1])
    helper.main()


if __name__ == "__main__":
    main()
