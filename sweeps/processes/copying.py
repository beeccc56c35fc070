"""Lets a helper that has no orders yet make copies of itself, which need no imports of their own.

A copy has a session and a lifeline of its own, and outlives the original. On that lifeline it
first says `Born`. When it has ended, the original, which is its parent, says `Ended` there.
"""

import os
from contextlib import suppress
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle
from pathlib import Path

from depthsweep.sweeps.processes.messages import Born, CopyOrders, Ended, LogOrders
from depthsweep.trainers.orphans import MARK

_REAP_SECONDS = 0.05


def next_orders(lifeline: Connection) -> object:
    """Makes copies until other orders come. A copy returns from here too, with its own orders."""
    copies: dict[int, Connection] = {}
    while True:
        while copies and not lifeline.poll(_REAP_SECONDS):
            _report_ended(copies)
        orders = lifeline.recv()
        if isinstance(orders, LogOrders):
            _write_to(orders.log_file)
            continue
        if not isinstance(orders, CopyOrders):
            return orders
        new_lifeline = Connection(recv_handle(lifeline))
        os.set_inheritable(new_lifeline.fileno(), False)
        if pid := os.fork():
            copies[pid] = new_lifeline
            continue
        os.dup2(new_lifeline.fileno(), lifeline.fileno(), inheritable=False)
        for inherited in (new_lifeline, *copies.values()):
            inherited.close()
        copies.clear()
        _leave_original(orders)
        lifeline.send(Born(os.getpid()))


def _leave_original(orders: CopyOrders) -> None:
    os.setsid()
    os.environ[MARK] = orders.mark
    _write_to(orders.log_file)  # The original's may have been rotated since.


def _write_to(log_file: Path) -> None:
    with log_file.open("ab") as log:
        for output in (1, 2):
            os.dup2(log.fileno(), output)


def _report_ended(copies: dict[int, Connection]) -> None:
    for pid in list(copies):
        has_ended, status = os.waitpid(pid, os.WNOHANG)
        if has_ended:
            with suppress(OSError), copies.pop(pid) as lifeline:
                lifeline.send(Ended(os.waitstatus_to_exitcode(status)))
