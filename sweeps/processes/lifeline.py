"""Ties a helper process to the service that started it.

The helper's standard input is a connection to the service, which sends its orders and later None,
to ask for an end. It closes when the service is killed, so no helper outlives it. Run as a module,
this calls the `main` of the helper that it is given.
"""

import os
import sys
import threading
import time
from contextlib import suppress
from functools import cache
from importlib import import_module
from multiprocessing.connection import Connection
from typing import TypeVar

from depthsweep.sweeps.processes import copying
from depthsweep.sweeps.processes.imports import quick_imports
from depthsweep.sweeps.processes.messages import Status
from depthsweep.trainers import clock
from depthsweep.trainers.orphans import end_own_group

Orders = TypeVar("Orders")
_ORPHAN_SECONDS = 1.0
_sending = threading.Lock()


@cache
def _service() -> Connection:
    connection = Connection(os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # For the processes that the helper starts.
    return connection


def attach(kind: type[Orders], grace: float) -> tuple[Orders, threading.Event]:
    """Wait for the service's orders. The event is set when the helper should end.

    `grace` seconds after that, the helper and its process group are killed; sooner if the service
    is gone.
    """
    tell(Status())  # A first message shows that the helper's imports are done.
    orders = None
    with suppress(EOFError, OSError):
        orders = copying.next_orders(_service())
    if not isinstance(orders, kind):
        os._exit(0)
    leaving = threading.Event()

    def watch() -> None:
        with suppress(EOFError, OSError):
            _service().recv()
            leaving.set()
            deadline = clock.now() + grace
            while (left := deadline - clock.now()) > 0 and not _service().poll(left):
                pass
        leaving.set()
        time.sleep(_ORPHAN_SECONDS)
        end_own_group()

    threading.Thread(target=watch, daemon=True).start()
    return orders, leaving


def tell(status: Status) -> None:
    """Does nothing if the service is gone."""
    with _sending, suppress(OSError):
        _service().send(status)


def main() -> None:
    with quick_imports():
        helper = import_module(sys.argv[1])
    helper.main()


if __name__ == "__main__":
    main()
