"""Brings one trial's MLflow run level with the ledger."""

from typing import NamedTuple

from depthsweep.sweeps.domain.jobs import JobId
from depthsweep.sweeps.domain.records import Sweep, Trial
from depthsweep.sweeps.domain.states import TrialState
from depthsweep.sweeps.driver.job_log import read_logs
from depthsweep.sweeps.ledger import outbox, reading
from depthsweep.sweeps.ledger.database import Database
from depthsweep.sweeps.mirror import entries
from depthsweep.sweeps.mirror.tracking import Tracking
from depthsweep.sweeps.storage.files import Storage
from depthsweep.sweeps.storage.steps import read_steps


class Place(NamedTuple):
    """Where a trial's run belongs, and its link back to the dashboard."""

    experiment: str
    summary: str
    link: str


def sync_trial(
    db: Database,
    tracking: Tracking,
    sweep: Sweep,
    place: Place,
    behind: outbox.Behind,
    storage: Storage,
) -> None:
    trial = behind.trial
    # Nothing to show yet; or seeds are being added, and the old run stands until they are done.
    if trial.open_jobs and (trial.started_at is None or trial.state is TrialState.COMPLETE):
        return
    run, cursor = _run_for(db, tracking, sweep, place, behind)
    # One epoch back, since the final values are set against the last one.
    epochs = reading.epochs(db, sweep.id, number=trial.number, after=cursor - 1)
    # A point cannot be rewritten, so its mean waits for every seed that is still to come.
    epochs = [e for e in epochs if e.epoch <= trial.settled_epochs or trial.state.ended]
    if epochs and epochs[-1].epoch > trial.settled_epochs:
        outbox.mark_trial(db, sweep.id, trial.number, mirrored_seeds=None)  # A retry starts anew.
    points = entries.epoch_points([epoch for epoch in epochs if epoch.epoch > cursor])
    if trial.state is TrialState.COMPLETE:
        points += entries.final_points(trial, epochs[-1] if epochs else None)
    if trial.state.ended:
        points += entries.step_points(trial, read_steps(storage, JobId(trial.number, 0).stem, 1000))
    params = None if cursor else entries.as_text(trial.params)
    tags = entries.trial_tags(sweep, trial)
    if trial.state is TrialState.PRUNED:
        tags["mlflow.runName"] = f"{_name(trial)} (pruned)"
    tracking.log(run, points=points, params=params, tags=tags)
    if trial.state in (TrialState.FAILED, TrialState.DIVERGED):
        log = read_logs(storage, reading.replicates(db, sweep.id, trial.number))
        tracking.log_text(run, "log.txt", log.decode(errors="replace") or str(trial.reason))
    status = entries.STATUS[trial.state]
    tracking.set_status(run, status, entries.milliseconds(trial.ended_at))
    outbox.mark_trial(
        db,
        sweep.id,
        trial.number,
        mlflow_run_id=run,
        mirrored_epochs=epochs[-1].epoch if epochs else cursor,
        mirrored_revision=trial.revision,
    )


def _run_for(
    db: Database,
    tracking: Tracking,
    sweep: Sweep,
    place: Place,
    behind: outbox.Behind,
) -> tuple[str, int]:
    """The trial's run, and how many epochs it has."""
    trial, run = behind.trial, behind.trial.mlflow_run_id
    tried = behind.mirrored_seeds == len(trial.seeds)
    if run and tried and tracking.revive_run(run):
        return run, behind.mirrored_epochs
    if run and not tried:  # More seeds give other means, and points cannot be rewritten.
        tracking.delete_run(run)
    fresh = {"mlflow_run_id": None, "mirrored_seeds": len(trial.seeds), "mirrored_epochs": 0}
    outbox.mark_trial(db, sweep.id, trial.number, **fresh)
    key = f"trial-{trial.number}-of-{len(trial.seeds)}-seeds"
    # An earlier try may have made the run, though its answer was lost.
    run = tracking.find_run(place.experiment, key) if tried else None
    started_at = entries.milliseconds(trial.started_at or trial.ended_at)
    run = run or tracking.create_run(
        place.experiment, key, _name(trial), started_at, place.summary, sweep.owner, place.link
    )
    return run, 0


def _name(trial: Trial) -> str:
    suffix = "" if trial.confirms is None else f" (confirms {trial.confirms})"
    return f"trial {trial.number}{suffix}"
