"""A sweep's workers, as a Tune scheduler.

Each Tune trial is one worker. When its job is over it is paused and resumed with the next as its
config, as Tune's own population-based training does. So Tune holds only as many trials as there
are slots, however many the sweep has.
"""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count
from typing import Any

import ray
from ray.tune.schedulers import FIFOScheduler

from depthsweep.sweeps.domain.jobs import JobId
from depthsweep.sweeps.domain.states import TrialState
from depthsweep.sweeps.driver.conductor import Conductor
from depthsweep.sweeps.tune.signals import Sender
from depthsweep.trainers.error_text import first_line

_POLL_SECONDS = 0.5
_OVERDUE_SECONDS = 20.0
_REPLACE_SECONDS = 90.0
_CLOSE_SECONDS = 10.0
_FAILED_STARTS_TO_GIVE_UP = 5


class Leave(BaseException):
    """Unwinds through Tune, past its handlers and its own record-keeping, which we do not use."""


def leaving_on_error(method: Callable[..., Any]) -> Callable[..., Any]:
    """Tune would take an error of ours for a trial's, and carry on."""

    def guarded(*args: Any, **kwargs: Any) -> Any:
        try:
            return method(*args, **kwargs)
        except Exception as error:
            raise Leave from error

    return guarded


@dataclass
class _Worker:
    trial: Any
    asked_at: float = field(default_factory=time.monotonic)
    ready: bool = False
    job: JobId | None = None
    ticket: int = -1
    """Tells this run of the job from an earlier one, for which a signal may still be about."""
    close_by: float | None = None
    """Set while it holds a job that was stopped between steps, whose script may still run."""
    closing: bool = False

    @property
    def idle(self) -> bool:
        return self.ready and self.job is None and not self.closing


class Pool(FIFOScheduler):  # type: ignore[misc]
    def __init__(
        self, conductor: Conductor, leaving: Callable[[], bool], on_report: Callable[[], None]
    ) -> None:
        super().__init__()
        self._conductor, self._leaving, self._on_report = conductor, leaving, on_report
        self._workers: dict[str, _Worker] = {}
        self._signals = Sender()
        self._tickets = count()
        self._polled_at = 0.0
        self._failed_starts = 0

    def __getstate__(self) -> dict[str, Any]:
        return {}  # Tune pickles its parts for a restore that never happens.

    @property
    def wants_worker(self) -> bool:
        return len(self._workers) < self._conductor.slots

    def poll(self) -> None:
        """Raises `Leave` once the driver's work is done."""
        now = time.monotonic()
        if now - self._polled_at >= _POLL_SECONDS and not self._conductor.over:
            self._polled_at = now
            self._conductor.leaving = self._leaving()
            workers = self._workers.values()
            overdue = sum(not w.ready and now - w.asked_at > _OVERDUE_SECONDS for w in workers)
            signals, kill = self._conductor.poll(overdue)
            self._signals.send({w.ticket: signals[w.job] for w in workers if w.job in signals})
            for worker in workers:
                if worker.job in kill:
                    _kill(worker.trial)
        self._leave_if_over()

    def _leave_if_over(self) -> None:
        if self._conductor.over and not any(w.close_by for w in self._workers.values()):
            raise Leave

    def on_trial_add(self, tune_controller: Any, trial: Any) -> None:
        self._workers[trial.trial_id] = _Worker(trial)

    @leaving_on_error
    def choose_trial_to_run(self, tune_controller: Any) -> Any:
        self._drop_stuck_workers(tune_controller)
        waiting = [worker for worker in self._workers.values() if worker.idle]
        if not waiting:
            return None
        idle, config = max(waiting, key=lambda worker: worker.close_by or 0.0), {}
        if job := self._conductor.next_job():
            idle.job, idle.ticket, idle.close_by = job.id, next(self._tickets), None
            config = {"job": job, "ticket": idle.ticket}
        elif idle.close_by:
            idle.closing = True
        else:
            self._leave_if_over()
            if not self._too_many:
                return None
            # Stopped, it would be kept for reuse, and with it a slot that another sweep is due.
            del self._workers[idle.trial.trial_id]
            _kill(idle.trial)
        idle.trial.set_config(config)
        tune_controller.pause_trial(idle.trial, should_checkpoint=False)
        return idle.trial

    def _drop_stuck_workers(self, tune_controller: Any) -> None:
        """Also those that still wait for a slot which the sweep no longer has."""
        now = time.monotonic()
        for worker in list(self._workers.values()):
            unplaced = not worker.ready and worker.trial.status == "PENDING"
            slow_to_start = not worker.ready and now - worker.asked_at > _REPLACE_SECONDS
            slow_to_close = worker.closing and now > (worker.close_by or now)
            if slow_to_start or slow_to_close or (unplaced and self._too_many):
                del self._workers[worker.trial.trial_id]
                (tune_controller.stop_trial if unplaced else _kill)(worker.trial)

    @property
    def _too_many(self) -> bool:
        return len(self._workers) > self._conductor.slots

    @leaving_on_error
    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> Any:
        if (worker := self._workers.get(trial.trial_id)) is None:
            return self.CONTINUE  # It has been killed, and Tune learns that from its next step.
        worker.ready, worker.closing, worker.close_by, self._failed_starts = True, False, None, 0
        if worker.job is not None:
            self._on_report()
            if self._conductor.reported(worker.job, result["report"]):
                return self.CONTINUE
            if result["report"].state is TrialState.RUNNING:
                worker.close_by = time.monotonic() + _CLOSE_SECONDS
        worker.job = None
        return self.NOOP

    @leaving_on_error
    def on_trial_error(self, tune_controller: Any, trial: Any) -> None:
        if (worker := self._workers.pop(trial.trial_id, None)) is None:
            return
        error = str(trial.get_pickled_error() or trial.get_error() or "no cause is known")
        logging.warning("a worker ended: %s", error)
        if worker.job is not None:
            out_of_memory = "running low on memory" in error
            self._conductor.crashed(worker.job, first_line(error, 300), out_of_memory=out_of_memory)
            return
        self._failed_starts += 1
        if self._failed_starts >= _FAILED_STARTS_TO_GIVE_UP:
            raise RuntimeError(f"its workers do not start: {first_line(error)}")


def _kill(trial: Any) -> None:
    """From outside, so that it also ends a worker which is frozen."""
    ray.kill(trial.temporary_state.ray_actor)
