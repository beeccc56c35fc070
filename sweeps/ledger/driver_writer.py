"""What a sweep's driver writes. Each write holds only while the driver has its lease."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

from depthsweep.sweeps.domain.errors import NotFound
from depthsweep.sweeps.domain.hardware import Held
from depthsweep.sweeps.domain.jobs import STOPS_NEXT, JobId, Report
from depthsweep.sweeps.domain.lineage import FORKED_AT, PARENT, PAUSED_AT, Selection
from depthsweep.sweeps.domain.records import Replicate, SeedRequest, Trial
from depthsweep.sweeps.domain.replicates import join, not_worth_training, split
from depthsweep.sweeps.domain.states import UNFINISHED, SweepState, TrialState
from depthsweep.sweeps.ledger import leases, schema, users
from depthsweep.sweeps.ledger.database import Database
from depthsweep.sweeps.ledger.reading import BEST_FIRST, TRIALS, E, T, as_trial
from depthsweep.sweeps.ledger.transaction import SweepTransaction, editing
from depthsweep.trainers.interface import Metrics, Outlook, Params

Judge = Callable[[int, Metrics], str | None]
"""Given an epoch that all of a trial's seeds have reached, says why it should stop there."""


class Dismissed(Exception):
    """The sweep no longer wants this driver: it was cancelled, or another driver has it."""


class Recorded(NamedTuple):
    trial: Trial
    job_state: TrialState
    unused_models: list[str]


class DriverWriter:
    def __init__(self, db: Database, sweep_id: str, lease: leases.Lease) -> None:
        self.db = db
        self.sweep_id = sweep_id
        self._lease = lease
        self._endings: int | None = None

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

    def begin(self) -> None:
        with self._editing() as sweep:
            sweep.release_replicates()
            if sweep.state is SweepState.QUEUED:
                sweep.move(SweepState.RUNNING)

    def charge(self, owner: str, used: Held) -> None:
        """In seconds. This holds even if the sweep has been cancelled or deleted meanwhile."""
        with self.db.writing() as connection:
            users.charge(connection, owner, *used)

    def note(self, *, seconds: float, closed: bool, waiting_for: str | None, workers: int) -> None:
        with self._editing() as sweep:
            sweep.note(seconds=seconds, closed=closed, workers=workers)
            if sweep.state is SweepState.RUNNING and sweep.row.reason != waiting_for:
                sweep.set(reason=waiting_for)

    def add_trial(
        self,
        params: Params,
        draw: dict[str, Any],
        seeds: Sequence[int],
        one_job: bool,
        amendments: int = 0,
    ) -> Trial | None:
        """`one_job` has its replicates train together, in one process.

        None if the sweep has more `amendments` than the search knew of, which may rule it out.
        """
        with self._editing() as sweep:
            is_current = len(sweep.amendments) == amendments
            return sweep.add_trial(params, draw, seeds, one_job) if is_current else None

    def fork(self, chosen: Selection) -> None:
        """Each fork starts with its parent's epochs, at no cost of its own."""
        with self._editing() as sweep:
            for number, reason in chosen.stopped.items():
                _prune(sweep, sweep.trial(number), reason)
            for parent, params in chosen.forks:
                source = sweep.replicates(parent)[0]
                fork = sweep.add_trial(params, {}, [source.seed], one_job=True)
                history = schema.epochs.select().where(E.sweep_id == sweep.id, E.trial == parent)
                own = {"trial": fork.number, "seconds": 0.0}
                if rows := [{**row, **own} for row in sweep.connection.execute(history).mappings()]:
                    sweep.connection.execute(schema.epochs.insert(), rows)
                progress = {"epochs_done": source.epochs_done, "metrics": source.metrics}
                sweep.change_replicate(sweep.replicates(fork.number)[0], **progress)
                marks = {PARENT: parent, FORKED_AT: chosen.epoch, PAUSED_AT: chosen.epoch}
                sweep.update_trial(fork, details=marks)
            sweep.set(planned=sweep.row.searched + len(chosen.forks))

    def add_seeds(self, requests: Iterable[SeedRequest], one_job: bool) -> None:
        with self._editing() as sweep:
            for number, seeds, rerun, params in requests:
                trial = sweep.trial(number)
                if rerun:
                    sweep.add_trial(params or trial.params, {}, seeds, one_job, confirms=number)
                elif len(sweep.replicates(number)) < len(seeds):
                    sweep.add_replicates(number, seeds, one_job)
                    sweep.update_trial(trial)

    def running(self, job: JobId, stalled: str | None = None) -> Trial:
        """The job has a worker. `stalled` says for how long that has been silent."""
        with self._editing() as sweep:
            sweep.move_replicates(_unfinished(sweep, job), TrialState.RUNNING, stalled)
            return sweep.update_trial(sweep.trial(job.trial))

    def record(
        self,
        job: JobId,
        report: Report,
        judge: Judge | None = None,
        judge_folds: Callable[[Sequence[Replicate]], str | None] | None = None,
    ) -> Recorded:
        """Store a job's step, with the decision on it. An epoch that is known is left as it is.

        A trial is pruned only where it has more epochs. Until that shows, the verdict waits.
        """
        with self._editing() as sweep:
            before, own = sweep.trial(job.trial), _unfinished(sweep, job)
            first = before.settled_epochs + 1
            leads = own and job.first_replicate in before.curve_replicates
            if leads and (verdict := before.details.get(STOPS_NEXT)):
                before = _after_waiting(sweep, before, own, report, verdict)
                own = _unfinished(sweep, job)
            if report.earlier and judge and not job.first_replicate and not before.state.ended:
                report = _until_stopped(report, judge, first)
                first = max(first, report.epoch or 0)
            if own:
                self._store(sweep, own, report)
            model = _better_model(sweep, before, report) if own else {}
            details = before.details | report.details | model.pop("details", {})
            trial = _update(sweep, before, details=details, **model)
            for epoch in range(first, trial.settled_epochs + 1):
                if judge is None or before.state.ended or STOPS_NEXT in trial.details:
                    break
                curve = [sweep.replicates(job.trial)[index] for index in trial.curve_replicates]
                verdict = judge(epoch, join([sweep.recorded(one, epoch) for one in curve]))
                if not verdict or report.state is not TrialState.RUNNING:
                    continue
                has_more = report.outlook in (Outlook.PLANS_MORE, Outlook.GOES_ON)
                if has_more or any(one.epochs_done > epoch for one in curve):
                    trial = _prune(sweep, trial, verdict)
                else:
                    trial = _update(sweep, trial, details=trial.details | {STOPS_NEXT: verdict})
            if judge_folds and (verdict := judge_folds(sweep.replicates(job.trial))):
                trial = _prune(sweep, trial, verdict)
            state = sweep.replicates(job.trial)[job.first_replicate].state
        unused = [name for name in (before.model, report.model) if name and name != trial.model]
        return Recorded(trial, state, unused)

    def _store(self, sweep: SweepTransaction, own: list[Replicate], report: Report) -> None:
        is_new = (report.epoch or 0) > own[0].epochs_done
        repeated = report.epoch is not None and not is_new and not report.state.ended
        # Work that a crash has us repeat is no cost of the replicate's. A retry's is.
        seconds, rows = 0.0 if repeated and not own[0].attempt else report.seconds / len(own), []
        for place, one in enumerate(own):
            metrics = split(report.metrics, place)
            new = [(n, split(each, place)) for n, each in _numbered(report) if n > one.epochs_done]
            values: dict[str, Any] = {"state": report.state, "reason": report.reason}
            values["seconds"] = one.seconds + seconds
            values["checkpoint"] = report.checkpoint or one.checkpoint
            if is_new:
                latest = {name: value for _, each in new for name, value in each.items()}
                values |= {
                    "epochs_done": report.epoch,
                    "metrics": one.metrics | latest,
                    "crashes": 0,
                }
                common = {"trial": one.trial, "replicate": one.index, "seconds": seconds / len(new)}
                rows += [common | {"epoch": number, "metrics": each} for number, each in new]
            if report.state is TrialState.COMPLETE:
                values["metrics"] = split(report.result, place) if report.result else metrics
            sweep.change_replicate(one, **values)
        if rows:
            stamp = {"sweep_id": self.sweep_id, "recorded_at": time.time()}
            sweep.connection.execute(schema.epochs.insert(), [row | stamp for row in rows])

    def crashed(self, job: JobId, limit: int, reason: str, seconds: float) -> Recorded:
        """The job's worker died. It waits for another, or fails once `limit` have died.

        `seconds` have passed since its last report. They count unless that work is done again.
        """
        with self._editing() as sweep:
            own = _unfinished(sweep, job)
            for one in own:
                values: dict[str, Any] = {"state": TrialState.PENDING, "reason": None}
                if one.crashes + 1 >= limit:
                    values = {"state": TrialState.FAILED, "reason": reason}
                    values["seconds"] = one.seconds + seconds / len(own)
                sweep.change_replicate(one, crashes=one.crashes + 1, **values)
            trial = _update(sweep, sweep.trial(job.trial))
            return Recorded(trial, sweep.replicates(job.trial)[job.first_replicate].state, [])

    def drop_models(self, keep: int, *, confirmations: bool) -> list[str]:
        """Forget all but the best feasible models of one group. Returns the files to remove."""
        query = TRIALS.where(
            T.sweep_id == self.sweep_id,
            T.model.is_not(None),
            T.state == TrialState.COMPLETE,
            T.open_jobs == 0,  # The rank of one that is being given more seeds may yet change.
            T.confirms.is_not(None) if confirmations else T.confirms.is_(None),
        )
        with self._editing() as sweep:
            having = list(map(as_trial, sweep.connection.execute(query.order_by(*BEST_FIRST))))
            objective = sweep.objective
            ranked = (
                objective.leaders(having) if objective.others or objective.constraints else having
            )
            kept = {trial.number for trial in ranked[:keep]}
            dropped = [trial for trial in having if trial.number not in kept]
            for trial in dropped:
                sweep.update_trial(trial, model=None)
        return [trial.model for trial in dropped if trial.model]

    def halt(self, reason: str) -> None:
        """Pause the sweep for a fault that is no trial's own, such as a full disk."""
        with self._editing() as sweep:
            if sweep.state is SweepState.RUNNING:
                sweep.move(SweepState.PAUSING, reason)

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


def _numbered(report: Report) -> list[tuple[int, Metrics]]:
    first = (report.epoch or 0) - len(report.earlier)
    return list(enumerate([*report.earlier, report.metrics], first))


def _until_stopped(report: Report, judge: Judge, first: int) -> Report:
    """The report as it would be had its epochs come one by one."""
    for place, (epoch, metrics) in enumerate(_numbered(report)[:-1]):
        if epoch >= first and judge(epoch, metrics):
            cut = replace(report, epoch=epoch, metrics=metrics, earlier=report.earlier[:place])
            return replace(cut, outlook=Outlook.GOES_ON)
    return report


def _after_waiting(
    sweep: SweepTransaction, trial: Trial, own: list[Replicate], report: Report, verdict: str
) -> Trial:
    """Prunes the trial at the epoch of its verdict if it has gone on, and spares one that ends."""
    is_new = (report.epoch or 0) > own[0].epochs_done
    # A job that was started again may be going through its earlier epochs.
    has_begun = report.outlook is Outlook.GOES_ON and report.epoch in (None, own[0].epochs_done)
    if not (report.state.ended or is_new or has_begun):
        return trial
    details = {name: value for name, value in trial.details.items() if name != STOPS_NEXT}
    trial = _update(sweep, trial, details=details)
    if report.state.ended:
        return trial
    for one in own:
        sweep.change_replicate(one, seconds=one.seconds + report.seconds / len(own))
    return _prune(sweep, trial, verdict)


def _unfinished(sweep: SweepTransaction, job: JobId) -> list[Replicate]:
    return [r for r in sweep.replicates(job.trial, *UNFINISHED) if r.job == job.first_replicate]


def _update(sweep: SweepTransaction, trial: Trial, **values: Any) -> Trial:
    """Derive the trial, after giving up what it has no more use for."""
    replicates, reason = not_worth_training(sweep.replicates(trial.number))
    sweep.move_replicates(replicates, TrialState.CANCELLED, reason)
    if sweep.replicates(trial.number, TrialState.PRUNED, TrialState.DIVERGED):
        values["model"] = None
    return sweep.update_trial(trial, **values)


def _prune(sweep: SweepTransaction, trial: Trial, reason: str) -> Trial:
    sweep.move_replicates(sweep.replicates(trial.number, *UNFINISHED), TrialState.PRUNED, reason)
    return _update(sweep, trial)


def _better_model(sweep: SweepTransaction, trial: Trial, report: Report) -> dict[str, Any]:
    """A trial keeps the model of its best replicate. Empty if the one that it has is better."""
    if report.model is None:
        return {}
    rivals = [report.model_replicate]
    if trial.model:
        rivals.append(trial.details["model_replicate"])
    replicates = sweep.replicates(trial.number)
    best = sweep.objective.best_replicate({index: replicates[index].metrics for index in rivals})
    better = {"model": report.model, "details": {"model_replicate": best}}
    return better if best == report.model_replicate else {}
