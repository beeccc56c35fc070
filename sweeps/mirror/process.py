"""The mirror's helper process. It is apart from the service, whose answers it would slow.

Worker processes write the result files and threads copy sweeps to MLflow, so that a sweep's plots
and report never wait for MLflow. A third queue copies the steps that running jobs log, of which the
ledger knows nothing.

It runs at the usual priority, since a lower one gets next to no time on a machine that is busy
training. It spares the trials by resting between the jobs of an active sweep.
"""

import logging
import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Container
from concurrent.futures import (
    FIRST_COMPLETED,
    Executor,
    ProcessPoolExecutor,
    ThreadPoolExecutor,
    wait,
)
from contextlib import suppress
from functools import partial
from importlib import import_module

import psutil

from depthsweep.sweeps.domain.errors import Unavailable
from depthsweep.sweeps.ledger import outbox
from depthsweep.sweeps.ledger.database import Database
from depthsweep.sweeps.ledger.running_trials import training_sweeps
from depthsweep.sweeps.mirror import result_files, runs_view
from depthsweep.sweeps.mirror.jobs import JobQueue
from depthsweep.sweeps.mirror.sync import Mirror
from depthsweep.sweeps.mirror.tracking import create_store
from depthsweep.sweeps.processes import lifeline
from depthsweep.sweeps.processes.imports import quick_imports
from depthsweep.sweeps.processes.messages import MirrorOrders, Status
from depthsweep.trainers.orphans import end_own_group

_TICK_SECONDS = 0.25
_PROCESSES, _THREADS = 2, 4
_LOOK_SECONDS, _LOOKS_UNTIL_LOST = 1.0, 3
_FOR_THE_REPORT = (
    *("depthsweep.sweeps.report.figures.curves", "fontTools.subset"),
    *("matplotlib.backends.backend_pdf", "matplotlib.backends.backend_svg"),
)
"""Imported once and ahead, rather than by each process that draws while the user waits."""


class SyncLoop:
    def __init__(self, orders: MirrorOrders, processes: Executor, threads: Executor) -> None:
        self._db, self._only = Database(orders.database_url), orders.only
        write, mirror = partial(result_files.update, orders), Mirror(self._db, orders)
        self.files = JobQueue(processes, write, width=_PROCESSES, first=60, interval=60)
        self.copies = JobQueue(threads, mirror.update, width=_THREADS, first=0, interval=10)
        self.steps = JobQueue(threads, mirror.update_steps, width=1, first=0, interval=10)
        self._queues = self.files, self.copies, self.steps
        self.error: str | None = None

    def tick(self, *, leaving: bool = False) -> bool:
        """Start the jobs that are due. True if any is running."""
        for queue in self._queues:
            queue.collect()
        with suppress(Unavailable):
            sweeps = [s for s in outbox.unmirrored_sweeps(self._db) if self._only in (None, s.id)]
            errors = self.copies.errors | self.files.errors
            for sweep in _without_postponed(sweeps, failing=errors):
                files_done = self.files.offer(sweep)
                if sweep.id in self.steps.running:  # That job has the sweep's lease.
                    continue
                if self.copies.offer(sweep, files_done, hurry=leaving) and files_done:
                    # Still unmirrored, so someone removed the files before they were uploaded.
                    del self.files.done[sweep.id], self.copies.done[sweep.id]
            self.files.start()
            self.copies.start()
            causes = [errors.get(sweep.id) for sweep in sweeps]
            for sweep in () if leaving else training_sweeps(self._db):
                causes.append(self.steps.errors.get(sweep.id))
                if self._only in (None, sweep.id) and sweep.id not in self.copies.running:
                    self.steps.offer(sweep)
            self.steps.start()
            self.error = next(filter(None, causes), None)
        return any(queue.running for queue in self._queues)

    def wait(self) -> None:
        """Until the next tick. A job that succeeds brings that forward, for the job after it."""
        jobs = [job for queue in self._queues for _, job in queue.running.values()]
        next_tick = time.monotonic() + _TICK_SECONDS
        done, _ = wait(jobs, _TICK_SECONDS, FIRST_COMPLETED)
        if not any(job.exception() is None and job.result() for job in done):
            time.sleep(max(0.0, next_tick - time.monotonic()))


def _without_postponed(
    sweeps: list[outbox.UnmirroredSweep], failing: Container[str]
) -> list[outbox.UnmirroredSweep]:
    """Sweeps that stopped with no trial wait while someone may be waiting for real results."""
    stopped = [s for s in sweeps if not (s.active or s.deleted)]
    if all(s.empty or s.id in failing for s in stopped):
        return sweeps
    postponed = {s.id for s in stopped if s.empty}
    return [s for s in sweeps if s.id not in postponed]


def _end_with_parent() -> None:
    """A pool's workers would wait for ever for a parent that was killed."""
    parent = multiprocessing.parent_process()
    assert parent and parent.pid
    parent.join()
    os.killpg(parent.pid, signal.SIGKILL)


class WorkerWatch:
    """Finds a worker that is stopped, or whose own children hold its pipes open.

    The pool misses both. A slow worker is never lost, however slow it is.
    """

    def __init__(self) -> None:
        self._next_look = 0.0
        self._times_stopped = 0

    def is_one_lost(self) -> bool:
        if time.monotonic() < self._next_look:  # A look reads every process of the machine.
            return False
        self._next_look = time.monotonic() + _LOOK_SECONDS
        states = []
        with suppress(psutil.NoSuchProcess):
            states = [child.status() for child in psutil.Process().children(recursive=True)]
        # When all processes are frozen together, we may be woken a moment before the workers.
        self._times_stopped = self._times_stopped + 1 if psutil.STATUS_STOPPED in states else 0
        is_gone = len(multiprocessing.active_children()) < _PROCESSES
        return is_gone or self._times_stopped >= _LOOKS_UNTIL_LOST


def main() -> None:
    orders, leaving = lifeline.attach(MirrorOrders, grace=10)
    with quick_imports():
        if orders.own_store:
            create_store(orders.tracking_uri)
        for name in _FOR_THE_REPORT:
            import_module(name)
    fork = multiprocessing.get_context("fork")
    processes = ProcessPoolExecutor(
        _PROCESSES, fork, lambda: threading.Thread(target=_end_with_parent, daemon=True).start()
    )
    try:
        processes.submit(int)  # Forks the workers now, while no thread holds a lock or a database.
        loop = SyncLoop(orders, processes, ThreadPoolExecutor(_THREADS))
        if orders.only is None:
            threading.Thread(target=runs_view.catch_up, args=[orders], daemon=True).start()
        workers = WorkerWatch()
        while loop.tick(leaving=(last := leaving.is_set())) or not last:
            lifeline.tell(Status(working=True, error=loop.error))
            loop.wait()
            if loop.files.running and workers.is_one_lost():
                raise ChildProcessError("a process that writes result files was killed or stopped")
    except Exception:  # The service starts us afresh.
        logging.exception("the mirror failed")
    end_own_group()  # Python's own exit would wait for the threads, which may wait for MLflow.
