"""Stores one step of a job, with the decision of its trial's stopper."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from depthsweep.sweeps.domain.jobs import STOPS_NEXT, JobId, Report
from depthsweep.sweeps.domain.records import (
    RETRAINED,
    Replicate,
    Trial,
)
from depthsweep.sweeps.domain.replicates import join, not_worth_training, split
from depthsweep.sweeps.domain.states import UNFINISHED, TrialState
from depthsweep.sweeps.ledger import outbox, schema
from depthsweep.sweeps.ledger.reading import E
from depthsweep.sweeps.ledger.transaction import SweepTransaction
from depthsweep.trainers.interface import TEST_MISTAKES, Metrics, Outlook


class Judge(NamedTuple):
    """A trial's stopper. Each function says why the trial should stop, or gives None."""

    at_epoch: Callable[[int, Metrics], str | None]
    """Given an epoch that all of the trial's seeds have reached."""
    after_replicate: Callable[[Sequence[Replicate]], str | None]
    """Given the trial's replicates, when one more of them is complete."""


class Recorded(NamedTuple):
    trial: Trial
    job_state: TrialState
    unused_models: list[str]


def record_step(
    sweep: SweepTransaction, job: JobId, report: Report, judge: Judge | None
) -> Recorded:
    """Store a job's step, with the decision on it. An epoch that is known is left as it is.

    A trial is pruned only where it has more epochs. Until that shows, the verdict waits.
    """
    if report.starts_over:
        _forget_epochs(sweep, job)
    before, of_job = sweep.trial(job.trial), unfinished(sweep, job)
    first = before.settled_epochs + 1
    leads = of_job and job.first_replicate in before.curve_replicates
    if leads and (verdict := before.details.get(STOPS_NEXT)):
        before = _after_waiting(sweep, before, of_job, report, verdict)
        of_job = unfinished(sweep, job)
    if report.earlier and judge and not job.first_replicate and not before.state.ended:
        report = _until_stopped(report, judge, first)
        first = max(first, report.epoch or 0)
    if of_job:
        _store(sweep, of_job, report)
    model = _better_model(sweep, before, report) if of_job else {}
    details = before.details | report.details | model.pop("details", {})
    if TEST_MISTAKES in before.details:  # Each job tells only of its own seeds.
        details[TEST_MISTAKES] = before.details[TEST_MISTAKES] | details[TEST_MISTAKES]
    trial = derive_trial(sweep, before, details=details, **model)
    for epoch in range(first, trial.settled_epochs + 1):
        if judge is None or before.state.ended or STOPS_NEXT in trial.details:
            break
        curve = [sweep.replicates(job.trial)[index] for index in trial.curve_replicates]
        verdict = judge.at_epoch(
            epoch, join([sweep.recorded(replicate, epoch) for replicate in curve])
        )
        if not verdict or report.state is not TrialState.RUNNING:
            continue
        has_more = report.outlook in (Outlook.PLANS_MORE, Outlook.GOES_ON)
        if has_more or any(replicate.epochs_done > epoch for replicate in curve):
            trial = prune(sweep, trial, verdict)
        else:
            trial = derive_trial(sweep, trial, details=trial.details | {STOPS_NEXT: verdict})
    is_complete = report.state is TrialState.COMPLETE and not trial.state.ended
    if judge and is_complete and (verdict := judge.after_replicate(sweep.replicates(job.trial))):
        trial = prune(sweep, trial, verdict)
    state = sweep.replicates(job.trial)[job.first_replicate].state
    unused = [name for name in (before.model, report.model) if name and name != trial.model]
    return Recorded(trial, state, unused)


def _store(sweep: SweepTransaction, of_job: list[Replicate], report: Report) -> None:
    is_new = (report.epoch or 0) > of_job[0].epochs_done
    repeated = report.epoch is not None and not is_new and not report.state.ended
    # Work that a crash has us repeat is no cost of the replicate's. A retry's is.
    seconds, rows = 0.0 if repeated and not of_job[0].attempt else report.seconds / len(of_job), []
    for place, replicate in enumerate(of_job):
        metrics = split(report.metrics, place)
        new = [
            (n, split(each, place)) for n, each in _numbered(report) if n > replicate.epochs_done
        ]
        values: dict[str, Any] = {"state": report.state, "reason": report.reason}
        values["seconds"] = replicate.seconds + seconds
        values["checkpoint"] = report.checkpoint or replicate.checkpoint
        if report.unstored or report.state is TrialState.COMPLETE:
            values["unstored"] = report.unstored
        if (report.epoch or 0) > max(replicate.epochs_done, replicate.epochs_lost):
            values["crashes"] = 0
        if is_new:
            latest = {name: value for _, each in new for name, value in each.items()}
            values |= {"epochs_done": report.epoch, "metrics": replicate.metrics | latest}
            common = {
                "trial": replicate.trial,
                "replicate": replicate.index,
                "seconds": seconds / len(new),
            }
            rows += [common | {"epoch": number, "metrics": each} for number, each in new]
        if report.state is TrialState.COMPLETE:
            values["metrics"] = split(report.result, place) if report.result else metrics
        sweep.change_replicate(replicate, **values)
    if rows:
        stamp = {"sweep_id": sweep.id, "recorded_at": time.time()}
        sweep.connection.execute(schema.epochs.insert(), [row | stamp for row in rows])


def _numbered(report: Report) -> list[tuple[int, Metrics]]:
    first = (report.epoch or 0) - len(report.earlier)
    return list(enumerate([*report.earlier, report.metrics], first))


def _until_stopped(report: Report, judge: Judge, first: int) -> Report:
    """The report as it would be had its epochs come one by one."""
    for place, (epoch, metrics) in enumerate(_numbered(report)[:-1]):
        if epoch >= first and judge.at_epoch(epoch, metrics):
            cut = replace(report, epoch=epoch, metrics=metrics, earlier=report.earlier[:place])
            return replace(cut, outlook=Outlook.GOES_ON)
    return report


def _after_waiting(
    sweep: SweepTransaction, trial: Trial, of_job: list[Replicate], report: Report, verdict: str
) -> Trial:
    """Prunes the trial at the epoch of its verdict if it has gone on, and spares one that ends."""
    is_new = (report.epoch or 0) > of_job[0].epochs_done
    # A job that was started again may be going through its earlier epochs.
    has_begun = report.outlook is Outlook.GOES_ON and report.epoch in (None, of_job[0].epochs_done)
    if not (report.state.ended or is_new or has_begun):
        return trial
    details = {name: value for name, value in trial.details.items() if name != STOPS_NEXT}
    trial = derive_trial(sweep, trial, details=details)
    if report.state.ended:
        return trial
    for replicate in of_job:
        sweep.change_replicate(replicate, seconds=replicate.seconds + report.seconds / len(of_job))
    return prune(sweep, trial, verdict)


def _forget_epochs(sweep: SweepTransaction, job: JobId) -> None:
    """The job starts again from nothing, and need not give the same values as before."""
    trial, of_job = sweep.trial(job.trial), unfinished(sweep, job)
    indices = [replicate.index for replicate in of_job]
    its_epochs = E.sweep_id == sweep.id, E.trial == job.trial, E.replicate.in_(indices)
    sweep.connection.execute(schema.epochs.delete().where(*its_epochs))
    for replicate in of_job:
        lost = max(replicate.epochs_lost, replicate.epochs_done)
        # Only a retry's work counts twice.
        seconds = replicate.seconds if replicate.attempt else 0.0
        sweep.change_replicate(
            replicate, epochs_done=0, epochs_lost=lost, metrics={}, seconds=seconds, checkpoint=None
        )
    details = trial.details
    if any(
        replicate.epochs_done and replicate.index in trial.curve_replicates for replicate in of_job
    ):
        details = {name: value for name, value in details.items() if name != STOPS_NEXT}
        outbox.outdate_run(sweep.connection, sweep.id, job.trial)
    sweep.update_trial(trial, details=details)


def unfinished(sweep: SweepTransaction, job: JobId) -> list[Replicate]:
    return [r for r in sweep.replicates(job.trial, *UNFINISHED) if r.job == job.first_replicate]


def derive_trial(sweep: SweepTransaction, trial: Trial, **values: Any) -> Trial:
    """Derive the trial, after giving up what it has no more use for."""
    replicates, reason = not_worth_training(sweep.replicates(trial.number))
    sweep.move_replicates(replicates, TrialState.CANCELLED, reason)
    if sweep.replicates(trial.number, TrialState.PRUNED, TrialState.DIVERGED):
        values["model"] = None
    return sweep.update_trial(trial, **values)


def prune(sweep: SweepTransaction, trial: Trial, reason: str) -> Trial:
    sweep.move_replicates(sweep.replicates(trial.number, *UNFINISHED), TrialState.PRUNED, reason)
    return derive_trial(sweep, trial)


def _better_model(sweep: SweepTransaction, trial: Trial, report: Report) -> dict[str, Any]:
    """A trial keeps the model of its best replicate. Empty if the one that it has is better."""
    if report.model is None:
        return {}
    rivals = [report.model_replicate]
    if trial.model:
        rivals.append(trial.details["model_replicate"])
    replicates = sweep.replicates(trial.number)
    best = sweep.objective.best_replicate({index: replicates[index].metrics for index in rivals})
    details: dict[str, Any] = {"model_replicate": best}
    if RETRAINED in trial.details:
        details[RETRAINED] = {}  # That was about the model which this one replaces.
    return {"model": report.model, "details": details} if best == report.model_replicate else {}
