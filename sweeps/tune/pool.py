"""A sweep's workers, as a Tune scheduler.

Each Tune trial is one worker. When its job is over it is paused and resumed with the next as its
config, as Tune's own population-based training does. So Tune holds only as many trials as there
are slots, however many the sweep has. A worker that packs jobs takes and drops them between steps.
"""

import logging
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count
from typing import Any

import ray
from ray.tune.schedulers import FIFOScheduler

from depthsweep.sweeps.domain.hardware import GpuFault
from depthsweep.sweeps.domain.jobs import JobId, Report
from depthsweep.sweeps.domain.states import TrialState
from depthsweep.sweeps.driver.conductor import Conductor
from depthsweep.sweeps.tune.quarantine import hold
from depthsweep.sweeps.tune.ray_internals import draining_nodes
from depthsweep.sweeps.tune.signals import Sender
from depthsweep.sweeps.tune.worker import Step
from depthsweep.trainers import clock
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
    asked_at: float = field(default_factory=clock.now)
    ready: bool = False
    nodes: frozenset[str] = frozenset()
    jobs: dict[int, JobId] = field(default_factory=dict)
    """By tickets, which tell this run of a job from an earlier one that was sent a signal."""
    close_by: float | None = None
    """Set while it holds a job that was stopped between steps, whose script may still run."""
    closing: bool = False

    @property
    def idle(self) -> bool:
        return self.ready and not self.jobs and not self.closing

    @property
    def actor(self) -> Any:
        return self.trial.temporary_state.ray_actor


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
        self._draining: set[str] = set()
        """The workers whose nodes are about to leave."""
        self._quarantines: list[threading.Thread] = []

    def __getstate__(self) -> dict[str, Any]:
        return {}  # Tune pickles its parts for a restore that never happens.

    @property
    def wants_worker(self) -> bool:
        # A new worker would be given the faulty GPU that has just come free.
        self._quarantines = [thread for thread in self._quarantines if thread.is_alive()]
        return self._staying < self._conductor.slots and not self._quarantines

    @property
    def _staying(self) -> int:
        return len(self._workers.keys() - self._draining)

    def poll(self) -> None:
        """Raises `Leave` once the driver's work is done."""
        now = clock.now()
        if now - self._polled_at >= _POLL_SECONDS and not self._conductor.over:
            self._polled_at = now
            self._conductor.leaving = self._leaving()
            workers = self._workers.values()
            overdue = sum(not w.ready and now - w.asked_at > _OVERDUE_SECONDS for w in workers)
            leaving = draining_nodes()
            self._draining = {name for name, w in self._workers.items() if w.nodes & leaving}
            signals, kill = self._conductor.poll(overdue, self._draining)
            jobs = {ticket: job for worker in workers for ticket, job in worker.jobs.items()}
            self._signals.send({t: signals[job] for t, job in jobs.items() if job in signals})
            for worker in workers:
                if any(job in kill for job in worker.jobs.values()):
                    _kill(worker.trial)
        self._leave_if_over()

    def _leave_if_over(self) -> None:
        if self._conductor.over and not any(w.close_by for w in self._workers.values()):
            for thread in self._quarantines:
                thread.join()
            raise Leave

    def on_trial_add(self, tune_controller: Any, trial: Any) -> None:
        self._workers[trial.trial_id] = _Worker(trial)

    @leaving_on_error
    def choose_trial_to_run(self, tune_controller: Any) -> Any:
        self._drop_stuck_workers(tune_controller)
        waiting = [worker for worker in self._workers.values() if worker.idle]
        if not waiting:
            return None
        idle = max(waiting, key=lambda w: (w.close_by or 0.0, w.trial.trial_id in self._draining))
        config = {}
        if job := self._conductor.next_job(idle.trial.trial_id):
            idle.jobs[ticket := next(self._tickets)], idle.close_by = job.id, None
            config = {"job": job, "ticket": ticket}
        elif idle.close_by:
            idle.closing = True
        else:
            self._leave_if_over()
            if not self._too_many and idle.trial.trial_id not in self._draining:
                return None
            # Stopped, it would be kept for reuse, and with it a slot that another sweep is due.
            del self._workers[idle.trial.trial_id]
            _kill(idle.trial)
        idle.trial.set_config(config)
        tune_controller.pause_trial(idle.trial, should_checkpoint=False)
        return idle.trial

    def _drop_stuck_workers(self, tune_controller: Any) -> None:
        """Also those that still wait for a slot which the sweep no longer has."""
        now = clock.now()
        for name, worker in list(self._workers.items()):
            unplaced = not worker.ready and worker.trial.status == "PENDING"
            slow_to_start = not worker.ready and now - worker.asked_at > _REPLACE_SECONDS
            slow_to_close = worker.closing and now > (worker.close_by or now)
            if slow_to_start or slow_to_close or (unplaced and self._too_many):
                del self._workers[name]
                (tune_controller.stop_trial if unplaced else _kill)(worker.trial)

    @property
    def _too_many(self) -> bool:
        return self._staying > self._conductor.slots

    @leaving_on_error
    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> Any:
        if (worker := self._workers.get(trial.trial_id)) is None:
            return self.CONTINUE  # It has been killed, and Tune learns that from its next step.
        worker.ready, worker.closing, worker.close_by, self._failed_starts = True, False, None, 0
        step: Step = result["step"]
        worker.nodes = step.nodes
        if step.needs_whole_gpu:
            self._conductor.claim_whole_gpus()
        stopped = self._record(worker, step.reports)
        if step.gpu_faults or any(report.ends_worker for report in step.reports.values()):
            self._retire(worker, step.gpu_faults)
            return self.CONTINUE
        if not worker.jobs:
            if any(step.reports[ticket].state is TrialState.RUNNING for ticket in stopped):
                worker.close_by = clock.now() + _CLOSE_SECONDS
            return self.NOOP
        # An actor takes calls in their order, so these come before Tune's next step.
        for ticket in stopped:
            worker.actor.drop.remote(ticket)
        while job := self._conductor.next_job(trial.trial_id):
            worker.jobs[ticket := next(self._tickets)] = job.id
            worker.actor.take.remote(job, ticket)
        return self.CONTINUE

    def _record(self, worker: _Worker, reports: dict[int, Report]) -> list[int]:
        """Returns the tickets of the jobs that do not go on."""
        stopped = []
        for ticket, report in reports.items():
            self._on_report()
            if not self._conductor.reported(worker.jobs[ticket], report):
                del worker.jobs[ticket]
                stopped.append(ticket)
        return stopped

    def _retire(self, worker: _Worker, faults: list[GpuFault]) -> None:
        del self._workers[worker.trial.trial_id]
        _kill(worker.trial)
        for job in worker.jobs.values():
            self._conductor.crashed(job, "a job beside it left their process unable to use CUDA")
        share = min(1.0, self._conductor.resources.gpus)
        for fault in {(fault.node_id, fault.gpu): fault for fault in faults}.values():
            self._quarantines.append(
                threading.Thread(target=hold, args=(fault, share), daemon=True)
            )
            self._quarantines[-1].start()

    @leaving_on_error
    def on_trial_error(self, tune_controller: Any, trial: Any) -> None:
        if (worker := self._workers.pop(trial.trial_id, None)) is None:
            return
        error = str(trial.get_pickled_error() or trial.get_error() or "no cause is known")
        logging.warning("a worker ended: %s", error)
        if worker.jobs:
            out_of_memory = "running low on memory" in error
            for job in worker.jobs.values():
                self._conductor.crashed(job, first_line(error, 300), out_of_memory=out_of_memory)
            return
        self._failed_starts += 1
        if self._failed_starts >= _FAILED_STARTS_TO_GIVE_UP:
            raise RuntimeError(f"its workers do not start: {first_line(error)}")


def _kill(trial: Any) -> None:
    """From outside, so that it also ends a worker which is frozen."""
    ray.kill(trial.temporary_state.ray_actor)
