"""What a sweep's driver writes. Each write holds only while the driver has its lease."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import sqlalchemy as sa

from depthsweep.sweeps.domain.actions import Action, AddReplicates, Fork, Rerun, Retry, Stop
from depthsweep.sweeps.domain.errors import NotFound
from depthsweep.sweeps.domain.hardware import Held
from depthsweep.sweeps.domain.jobs import JobId, Report
from depthsweep.sweeps.domain.records import (
    FILES_LOST,
    FORKED_AT,
    PARENT,
    PAUSED_AT,
    RETRAINED,
    RETRIED,
    Role,
    SearchId,
    Trial,
)
from depthsweep.sweeps.domain.replicates import worth_retrying
from depthsweep.sweeps.domain.states import SweepState, TrialState
from depthsweep.sweeps.ledger import leases, schema, tie_break, users
from depthsweep.sweeps.ledger.database import Database
from depthsweep.sweeps.ledger.job_steps import (
    Judge,
    Recorded,
    derive_trial,
    prune,
    record_step,
    unfinished,
)
from depthsweep.sweeps.ledger.reading import BEST_FIRST, IS_RERUN, TRIALS, E, T, as_trial
from depthsweep.sweeps.ledger.transaction import SweepTransaction, editing
from depthsweep.trainers.interface import CALIBRATED_LOSS, Params

# This runs for every trial, and building a statement takes longer than running it.
_WITH_MODELS = {
    reruns: TRIALS.where(
        T.sweep_id == sa.bindparam("id"),
        T.model.is_not(None),
        T.state == TrialState.COMPLETE,
        T.open_jobs == 0,  # The rank of one that is being given more seeds may yet change.
        IS_RERUN if reruns else ~IS_RERUN,
    ).order_by(*BEST_FIRST)
    for reruns in (False, True)
}


class Dismissed(Exception):
    """The sweep no longer wants this driver: it was cancelled, or another driver has it."""


class DriverWriter:
    def __init__(self, db: Database, sweep_id: str, lease: leases.Lease) -> None:
        self.db = db
        self.sweep_id = sweep_id
        self._lease = lease
        self._endings: int | None = None
        self._keeps_plain_loss: bool | None = None

    @contextmanager
    def _editing(self) -> Iterator[SweepTransaction]:
        try:
            with editing(self.db, self.sweep_id) as sweep:
                if not sweep.state.active:
                    raise Dismissed(f"the sweep is {sweep.state}")
                if not leases.is_mine(sweep.connection, self._lease):
                    raise Dismissed("another driver has taken the sweep")
                if self._endings not in (None, sweep.row.endings):
                    raise Dismissed("the sweep was cancelled, and has been extended since")
                self._endings = sweep.row.endings
                yield sweep
        except NotFound as error:
            raise Dismissed("the sweep was deleted") from error

    def begin(self, waiting_for: str | None = None) -> None:
        with self._editing() as sweep:
            sweep.release_replicates()
            _show_waiting(sweep, waiting_for)

    def show_waiting(self, waiting_for: str | None) -> None:
        """The sweep is queued for this reason, and keeps its slots. With None, it runs."""
        with self._editing() as sweep:
            _show_waiting(sweep, waiting_for)

    def charge(self, owner: str, used: Held) -> None:
        """In seconds. This holds even if the sweep has been cancelled or deleted meanwhile."""
        with self.db.writing() as connection:
            users.charge(connection, owner, *used)

    def note(self, *, seconds: float, closed: bool, waiting_for: str | None, workers: int) -> None:
        with self._editing() as sweep:
            sweep.note(seconds=seconds, closed=closed, workers=workers)
            if sweep.state is SweepState.PAUSING:
                waiting_for = "; ".join(filter(None, [sweep.row.pause_cause, waiting_for])) or None
            if sweep.state is not SweepState.QUEUED and sweep.row.reason != waiting_for:
                sweep.set(reason=waiting_for)

    def add_trial(
        self,
        params: Params,
        draw: dict[str, Any],
        seeds: Sequence[int],
        one_job: bool,
        *,
        group: SearchId | None = None,
        amendments: int = 0,
    ) -> Trial | None:
        """`one_job` has its replicates train together, in one process.

        None if the sweep has more `amendments` than the search knew of, which may rule it out.
        """
        with self._editing() as sweep:
            is_current = len(sweep.amendments) == amendments
            return (
                sweep.add_trial(params, draw, seeds, one_job, group=group) if is_current else None
            )

    def carry_out(
        self,
        actions: Sequence[Action],
        one_job: bool,
        inherited: Mapping[int, str | None] | None = None,
    ) -> None:
        """Store all of a study's actions together, or none of them.

        `inherited` has the checkpoint that each fork was given, by the fork's number.
        """
        if not actions:
            return
        with self._editing() as sweep:
            for action in actions:
                match action:
                    case AddReplicates(number, seeds) if len(sweep.replicates(number)) < len(seeds):
                        sweep.add_replicates(number, seeds, one_job)
                        sweep.update_trial(sweep.trial(number))
                    case Retry(number):
                        _retry(sweep, sweep.trial(number))
                    case Rerun(parent, params, seeds):
                        sweep.add_trial(params, {}, seeds, one_job, Role.RERUN, parent)
                    case Stop(number, reason):
                        prune(sweep, sweep.trial(number), reason)
                    case Fork():
                        _fork(sweep, action, inherited or {})
            if forks := sum(isinstance(action, Fork) for action in actions):
                sweep.set(planned=sweep.row.searched + forks)

    def name_winner(self, number: int | None) -> bool:
        """Returns whether it had been another trial, or none."""
        with self._editing() as sweep:
            if is_new := bool(sweep.row.winner != number):
                sweep.name_winner(number)
            return is_new

    def set_retrained_aside(self, job: JobId, unstored: dict[str, Any]) -> None:
        """One of a complete trial's runs was repeated, and its files wait for the storage."""
        with self._editing() as sweep:
            sweep.set_unstored(job.trial, job.first_replicate, unstored)

    def keep_retrained(self, job: JobId, model: str | None, outcome: dict[str, Any]) -> Trial:
        """Record that one of a complete trial's runs was repeated, and keep its model."""
        with self._editing() as sweep:
            trial = sweep.trial(job.trial)
            sweep.set_unstored(job.trial, job.first_replicate, None)
            details = trial.details | {RETRAINED: outcome}
            details.pop(FILES_LOST, None)  # The outcome tells whether they are back.
            if model is None:
                return sweep.update_trial(trial, details=details)
            details["model_replicate"] = job.first_replicate
            return sweep.update_trial(trial, details=details, model=model)

    def running(self, job: JobId, stalled: str | None = None) -> Trial:
        """The job has a worker. `stalled` says for how long that has been silent."""
        with self._editing() as sweep:
            sweep.move_replicates(unfinished(sweep, job), TrialState.RUNNING, stalled)
            return sweep.update_trial(sweep.trial(job.trial))

    def record(self, job: JobId, report: Report, judge: Judge | None = None) -> Recorded:
        with self._editing() as sweep:
            if self._keeps_plain_loss is None and CALIBRATED_LOSS in report.metrics:
                self._keeps_plain_loss = tie_break.began_without_calibrated_loss(sweep)
            if self._keeps_plain_loss:
                report = tie_break.without_calibrated_loss(report)
            return record_step(sweep, job, report, judge)

    def crashed(self, job: JobId, limit: int, reason: str, seconds: float) -> Recorded:
        """The job's worker died. It waits for another, or fails once `limit` have died.

        `seconds` have passed since its last report. They count unless that work is done again.
        """
        with self._editing() as sweep:
            of_job = unfinished(sweep, job)
            for replicate in of_job:
                values: dict[str, Any] = {"state": TrialState.PENDING, "reason": None}
                if replicate.crashes + 1 >= limit:
                    values = {"state": TrialState.FAILED, "reason": reason}
                    values["seconds"] = replicate.seconds + seconds / len(of_job)
                sweep.change_replicate(replicate, crashes=replicate.crashes + 1, **values)
            trial = derive_trial(sweep, sweep.trial(job.trial))
            return Recorded(trial, sweep.replicates(job.trial)[job.first_replicate].state, [])

    def drop_models(self, keep: int, *, reruns: bool) -> list[str]:
        """Keep only the best feasible models, and the winner's. Returns the files to remove.

        The reruns and the search's trials each have `keep` of their own.
        """
        query = _WITH_MODELS[reruns]
        with self._editing() as sweep:
            having = list(map(as_trial, sweep.connection.execute(query, {"id": self.sweep_id})))
            objective = sweep.objective
            ranked = (
                objective.leaders(having) if objective.others or objective.constraints else having
            )
            kept = {trial.number for trial in ranked[:keep]} | {sweep.row.winner}
            dropped = [trial for trial in having if trial.number not in kept]
            for trial in dropped:
                sweep.forget_model(trial.number)
        return [trial.model for trial in dropped if trial.model]

    def halt(self, reason: str) -> None:
        """Pause the sweep for a fault that is no trial's own, such as a full disk."""
        with self._editing() as sweep:
            if sweep.state is SweepState.RUNNING:
                sweep.move(SweepState.PAUSING, reason)
                sweep.set(pause_cause=reason, pause_now=False)
            elif sweep.state is SweepState.QUEUED:
                sweep.move(SweepState.PAUSED, reason)
            elif not sweep.row.pause_cause:
                sweep.set(reason=reason, pause_cause=reason)

    def claim_whole_gpus(self) -> None:
        with self._editing() as sweep:
            sweep.note(whole_gpus=True)

    def record_packages(self, packages: dict[str, str]) -> None:
        with self._editing() as sweep:
            sweep.set(packages=packages)

    def fail(self, reason: str) -> None:
        """For a fault that every trial would meet. A sweep that is being paused meets it later."""
        with self._editing() as sweep:
            if sweep.state is SweepState.RUNNING:
                sweep.move(SweepState.FAILED, reason)

    def end(self, state: SweepState, reason: str | None, revision: int) -> bool:
        """End the sweep, unless it was paused, retried or changed since that `revision`."""
        with self._editing() as sweep:
            if sweep.state is SweepState.RUNNING and sweep.row.revision == revision:
                sweep.move(state, reason)
            return sweep.state.ended


def _show_waiting(sweep: SweepTransaction, waiting_for: str | None) -> None:
    state = SweepState.QUEUED if waiting_for else SweepState.RUNNING
    if sweep.state is SweepState.PAUSING:
        return
    if sweep.state is not state:
        sweep.move(state)
    sweep.set(reason=waiting_for, slots=sweep.row.slots)


def _fork(sweep: SweepTransaction, fork: Fork, inherited: Mapping[int, str | None]) -> None:
    """It starts with its parent's epochs, at no cost of its own."""
    source, epoch = sweep.replicates(fork.parent)[0], sweep.trial(fork.parent).paused_at
    trial = sweep.add_trial(fork.params, {}, [source.seed], True, Role.FORK, fork.parent)
    history = schema.epochs.select().where(E.sweep_id == sweep.id, E.trial == fork.parent)
    as_its_own = {"trial": trial.number, "seconds": 0.0}
    if rows := [{**row, **as_its_own} for row in sweep.connection.execute(history).mappings()]:
        sweep.connection.execute(schema.epochs.insert(), rows)
    progress = {"epochs_done": source.epochs_done, "metrics": source.metrics}
    checkpoint = inherited.get(trial.number)
    sweep.change_replicate(sweep.replicates(trial.number)[0], checkpoint=checkpoint, **progress)
    sweep.update_trial(trial, details={PARENT: fork.parent, FORKED_AT: epoch, PAUSED_AT: epoch})


def _retry(sweep: SweepTransaction, trial: Trial) -> None:
    if failed := worth_retrying(sweep.replicates(trial.number)):
        sweep.retry_replicates(failed)
        sweep.update_trial(trial, details=trial.details | {RETRIED: failed[0].reason})
