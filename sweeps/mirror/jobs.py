"""Runs one kind of job for each sweep that needs it, so that no sweep holds up another."""

import logging
import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import Executor, Future
from contextlib import suppress
from itertools import cycle
from typing import NamedTuple

from depthsweep.sweeps.domain.errors import NotFound
from depthsweep.sweeps.ledger import leases
from depthsweep.sweeps.ledger.database import Database
from depthsweep.sweeps.ledger.outbox import UnmirroredSweep
from depthsweep.trainers.error_text import first_line, without_logins

_RETRY_SECONDS = 5.0


class Call(NamedTuple):
    """The arguments of one job."""

    sweep: UnmirroredSweep
    more: tuple[object, ...]


class JobQueue:
    """Runs up to `width` jobs at once. `work` returns False if there is more to do.

    An active sweep waits `first` seconds for its first job, and `interval` for each later one.
    That rest is what leaves the machine to the trials. Other sweeps go on without a rest.
    """

    def __init__(
        self,
        pool: Executor,
        work: Callable[..., bool],
        *,
        width: int,
        first: float,
        interval: float,
    ) -> None:
        self._pool, self._work, self._width = pool, work, width
        self._first, self._interval = first, interval
        self._next_at: dict[str, float] = {}
        self._retry_at: dict[str, float] = {}
        self._offered: dict[str, Call] = {}
        self._waiting: list[str] = []
        """The sweeps that were due and found no place, in the order in which they became due."""
        self._takes_most_urgent = cycle((True, False))
        self.running: dict[str, tuple[Call, Future[bool]]] = {}
        self.done: dict[str, Call] = {}
        self.errors: dict[str, str] = {}

    def offer(self, sweep: UnmirroredSweep, *more: object, hurry: bool = False) -> bool:
        """Ask for `work(sweep, *more)` at the next `start`. True once that call has succeeded."""
        call, now = Call(sweep, more), time.monotonic()
        if self.done.get(sweep.id) == call:
            return True
        due = (
            hurry
            or not sweep.active
            or now >= self._next_at.setdefault(sweep.id, now + self._first)
        )
        if due and sweep.id not in self.running and now >= self._retry_at.get(sweep.id, 0):
            self._offered[sweep.id] = call
        return False

    def start(self) -> None:
        """Fill the free places from the offers, which were made with the most urgent first.

        Places go in turn to the most urgent sweep and to the one that has waited longest. So a
        backlog does not delay new work, and new work cannot starve the backlog.
        """
        offered, self._offered = self._offered, {}
        by_age = dict.fromkeys([*self._waiting, *offered])
        while len(self.running) < self._width:
            # There can be hundreds of sweeps with no trials, and they have nothing to show.
            skips_empty = any(call.sweep.empty for call, _ in self.running.values())
            ready = {id for id, call in offered.items() if not (skips_empty and call.sweep.empty)}
            if not ready:
                break
            order = offered if next(self._takes_most_urgent) else by_age
            call = offered.pop(next(id for id in order if id in ready))
            job = self._pool.submit(self._work, call.sweep, *call.more)
            self.running[call.sweep.id] = call, job
        self._waiting = [id for id in by_age if id in offered]

    def collect(self) -> None:
        for sweep_id, (call, job) in list(self.running.items()):
            if not job.done():
                continue
            del self.running[sweep_id]
            self.errors.pop(sweep_id, None)
            if error := job.exception():
                cause = cause_of(error)
                logging.warning("sweep %s is not mirrored yet: %s", sweep_id, cause)
                self.errors[sweep_id] = cause
                self._retry_at[sweep_id] = time.monotonic() + _RETRY_SECONDS
                continue
            self._next_at[sweep_id] = time.monotonic() + self._interval
            if job.result():
                self.done[sweep_id] = call


def cause_of(error: BaseException) -> str:
    return first_line(without_logins(str(error)), 300)


def under_lease(db: Database, name: str, work: Callable[[threading.Event], bool]) -> bool:
    """False if another service holds the lease, or the sweep has just been deleted.

    On a busy machine the lease can lapse only because we are slow, so its loss destroys nothing.
    It sets the event that `work` is given, which should then stop after its present step.
    """
    if lease := leases.acquire(db, name, os.getpid()):
        lost = threading.Event()
        with leases.kept_alive(db, lease, on_loss=lost.set), suppress(NotFound):
            return work(lost)
    return False
