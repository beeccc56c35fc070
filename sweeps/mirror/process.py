"""The mirror's helper process. It is apart from the service, whose answers it would slow.

It has two queues, so that a sweep's plots and report never wait for MLflow: worker processes write
the result files, and threads copy sweeps to MLflow.
"""

import logging
import multiprocessing
import os
import signal
import threading
import time
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from importlib import import_module
from pathlib import Path

import psutil

from depthsweep.sweeps.domain.errors import Unavailable
from depthsweep.sweeps.ledger import outbox
from depthsweep.sweeps.ledger.database import Database
from depthsweep.sweeps.mirror import result_files
from depthsweep.sweeps.mirror.jobs import JobQueue
from depthsweep.sweeps.mirror.sync import Mirror
from depthsweep.sweeps.mirror.tracking import create_store
from depthsweep.sweeps.processes import lifeline
from depthsweep.sweeps.processes.imports import quick_imports
from depthsweep.sweeps.processes.messages import MirrorOrders, Status
from depthsweep.trainers.orphans import end_own_group

_TICK_SECONDS = 0.25
_PROCESSES, _THREADS = 2, 4
_NICENESS = 7
_FOR_THE_REPORT = ("depthsweep.sweeps.report.figures.curves", "sklearn.ensemble")
"""Imported ahead, rather than while the user waits at a sweep's end."""


class SyncLoop:
    def __init__(self, orders: MirrorOrders, processes: Executor, threads: Executor) -> None:
        self._db, self._only = Database(orders.database_url), orders.only
        self.files = JobQueue(
            processes, partial(result_files.update, orders), first=60, interval=60
        )
        self.copies = JobQueue(threads, Mirror(self._db, orders).update, first=0, interval=10)
        self.error: str | None = None

    def tick(self, *, leaving: bool = False) -> bool:
        """Start the jobs that are due. True if any is running."""
        self.files.collect()
        self.copies.collect()
        with suppress(Unavailable):
            sweeps = [s for s in outbox.unmirrored_sweeps(self._db) if self._only in (None, s.id)]
            for sweep in sweeps:
                files_done = self.files.offer(sweep)
                if self.copies.offer(sweep, files_done, hurry=leaving) and files_done:
                    # Still unmirrored, so someone removed the files before they were uploaded.
                    del self.files.done[sweep.id], self.copies.done[sweep.id]
            errors = self.copies.errors | self.files.errors
            self.error = next((errors[sweep.id] for sweep in sweeps if sweep.id in errors), None)
        return bool(self.files.running or self.copies.running)


def _lower_priority() -> None:
    """On a full machine, starting trials comes before copying them. Nothing is lost by waiting."""
    os.nice(_NICENESS)
    with suppress(OSError):  # Linux may share the cores between sessions first, and we lead one.
        Path("/proc/self/autogroup").write_text(str(_NICENESS))


def _end_with_parent() -> None:
    """A pool's workers would wait for ever for a parent that was killed."""
    parent = multiprocessing.parent_process()
    assert parent and parent.pid
    parent.join()
    os.killpg(parent.pid, signal.SIGKILL)


def _a_worker_is_lost() -> bool:
    """The pool misses one that is stopped, or whose own children hold its pipes open."""
    states = []
    with suppress(psutil.NoSuchProcess):
        states = [child.status() for child in psutil.Process().children(recursive=True)]
    return psutil.STATUS_STOPPED in states or len(multiprocessing.active_children()) < _PROCESSES


def main() -> None:
    orders, leaving = lifeline.attach(MirrorOrders, grace=10)
    with quick_imports():
        if orders.own_store:
            create_store(orders.tracking_uri)
        for name in _FOR_THE_REPORT:
            import_module(name)
    _lower_priority()
    fork = multiprocessing.get_context("fork")
    processes = ProcessPoolExecutor(
        _PROCESSES, fork, lambda: threading.Thread(target=_end_with_parent, daemon=True).start()
    )
    try:
        processes.submit(int)  # Forks the workers now, while no thread holds a lock or a database.
        loop = SyncLoop(orders, processes, ThreadPoolExecutor(_THREADS))
        while loop.tick(leaving=(last := leaving.is_set())) or not last:
            lifeline.tell(Status(working=True, error=loop.error))
            time.sleep(_TICK_SECONDS)
            if loop.files.running and _a_worker_is_lost():
                raise ChildProcessError("a process that writes result files was killed or stopped")
    except Exception:  # The service starts us afresh.
        logging.exception("the mirror failed")
    end_own_group()  # Python's own exit would wait for the threads, which may wait for MLflow.
