"""Runs one kind of job for each sweep that needs it, so that no sweep holds up another."""

import logging
import os
import re
import time
from collections.abc import Callable
from concurrent.futures import Executor, Future
from contextlib import suppress

from depthsweep.sweeps.domain.errors import NotFound
from depthsweep.sweeps.ledger import leases
from depthsweep.sweeps.ledger.database import Database
from depthsweep.sweeps.ledger.outbox import UnmirroredSweep
from depthsweep.trainers.error_text import first_line
from depthsweep.trainers.orphans import end_own_group

_RETRY_SECONDS = 5.0


class JobQueue:
    """`work` returns False if there is more to do. Its sweep then goes to the back of the queue.

    An active sweep waits `first` seconds for its first job, and `interval` for each later one.
    """

    def __init__(
        self, pool: Executor, work: Callable[..., bool], *, first: float, interval: float
    ) -> None:
        self._pool, self._work, self._first, self._interval = pool, work, first, interval
        self._next_at: dict[str, float] = {}
        self._retry_at: dict[str, float] = {}
        self.running: dict[str, tuple[object, Future[bool]]] = {}
        self.done: dict[str, object] = {}
        self.errors: dict[str, str] = {}

    def offer(self, sweep: UnmirroredSweep, *more: object, hurry: bool = False) -> bool:
        """Start `work(sweep, *more)` if it is due. True once that very call has succeeded."""
        arguments, now = (sweep, *more), time.monotonic()
        if self.done.get(sweep.id) == arguments:
            return True
        due = (
            hurry
            or not sweep.active
            or now >= self._next_at.setdefault(sweep.id, now + self._first)
        )
        if due and sweep.id not in self.running and now >= self._retry_at.get(sweep.id, 0):
            self.running[sweep.id] = arguments, self._pool.submit(self._work, *arguments)
        return False

    def collect(self) -> None:
        for sweep_id, (arguments, job) in list(self.running.items()):
            if not job.done():
                continue
            del self.running[sweep_id]
            self.errors.pop(sweep_id, None)
            if error := job.exception():
                # Without the password that MLflow quotes as part of its address.
                cause = first_line(re.sub(r"://[^/\s]*@", "://", str(error)), 300)
                logging.warning("sweep %s is not mirrored yet: %s", sweep_id, cause)
                self.errors[sweep_id] = cause
                self._retry_at[sweep_id] = time.monotonic() + _RETRY_SECONDS
            elif job.result():
                self.done[sweep_id] = arguments
                self._next_at[sweep_id] = time.monotonic() + self._interval


def under_lease(db: Database, name: str, work: Callable[[], bool]) -> bool:
    """False if another service holds the lease, or the sweep has just been deleted."""
    if lease := leases.acquire(db, name, os.getpid()):
        with leases.kept_alive(db, lease, on_loss=end_own_group), suppress(NotFound):
            return work()
    return False
