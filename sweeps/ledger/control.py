"""What users and the supervisor may do to a sweep. `Conflict` means that its state forbids it."""

import secrets
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any

import sqlalchemy as sa

from depthsweep.sweeps.domain import amendments
from depthsweep.sweeps.domain.errors import Conflict, NotFound
from depthsweep.sweeps.domain.records import Code, Sweep, Trial, has_auto_seeds, most_seeds
from depthsweep.sweeps.domain.states import UNFINISHED, SweepState, TrialState
from depthsweep.sweeps.domain.users import ADMIN
from depthsweep.sweeps.ledger import leases, reading, schema
from depthsweep.sweeps.ledger.database import Database
from depthsweep.sweeps.ledger.reading import R, S, T
from depthsweep.sweeps.ledger.transaction import SweepTransaction, editing
from depthsweep.trainers.data.dataset import DataInfo


def new_id() -> str:
    # It starts with a letter, so that YAML never reads one as a number.
    return secrets.choice("abcdef") + secrets.token_hex(5)[1:]


def create(
    db: Database,
    sweep_id: str,
    *,
    name: str,
    spec: dict[str, Any],
    digest: str,
    planned: int | None,
    warnings: list[str] | None = None,
    data: DataInfo | None = None,
    webhook: str | None = None,
    idempotency_key: str | None = None,
    owner: str = ADMIN.name,
    code: Code | None = None,
    secret_values: dict[str, str] | None = None,
) -> Sweep:
    """Queue a sweep, or return the one that the key has made before."""
    insert = schema.sweeps.insert().values(
        id=sweep_id,
        name=name,
        state=SweepState.QUEUED,
        spec=spec,
        digest=digest,
        planned=planned,
        warnings=warnings or [],
        data=data and asdict(data),
        counts=dict.fromkeys(map(str, TrialState), 0),
        webhook=webhook,
        idempotency_key=idempotency_key,
        owner=owner,
        code=code and asdict(code),
        secrets=secret_values,
        created_at=time.time(),
    )
    # The key's sweep may be made, or deleted, between any two of these steps.
    while not (earlier := submitted_before(db, idempotency_key, digest)):
        try:
            with db.writing() as connection:
                connection.execute(insert)
                made = connection.execute(reading.SWEEPS.where(S.id == sweep_id)).one()
                return reading.as_sweep(made)
        except sa.exc.IntegrityError as error:
            if "idempotency_key" not in str(error.orig):
                raise
    return earlier


def submitted_before(db: Database, idempotency_key: str | None, digest: str) -> Sweep | None:
    if not (found := idempotency_key and reading.sweep_with_key(db, idempotency_key)):
        return None
    earlier, its_digest = found
    if its_digest != digest:
        raise Conflict(
            f"this Idempotency-Key was used for sweep {earlier.id}, which has another spec"
        )
    return earlier


def pause(db: Database, sweep_id: str, reason: str | None = None) -> None:
    with editing(db, sweep_id) as sweep:
        running = sweep.state is SweepState.RUNNING
        if sweep.state is not SweepState.PAUSING:
            sweep.move(SweepState.PAUSING if running else SweepState.PAUSED, reason)


def resume(db: Database, sweep_id: str) -> None:
    with editing(db, sweep_id) as sweep:
        if sweep.state not in (SweepState.PAUSED, SweepState.PAUSING):
            raise Conflict(f"the sweep is {sweep.state}; only a paused one can be resumed")
        sweep.move(SweepState.QUEUED if sweep.state is SweepState.PAUSED else SweepState.RUNNING)


def cancel(db: Database, sweep_id: str) -> None:
    """The spec is left with the seeds that every complete trial really has."""
    with editing(db, sweep_id) as sweep:
        sweep.move(SweepState.CANCELLED, "cancelled by request")
        row, searched = sweep.row, (T.sweep_id == sweep_id) & T.confirms.is_(None)
        trained = sa.select(sa.func.count(R["index"].distinct())).where(
            R.sweep_id == sweep_id,
            R.trial == T.number,
            R.state == TrialState.COMPLETE,
        )
        fewest = sa.select(sa.func.min(trained.scalar_subquery())).select_from(schema.trials)
        seeds = sweep.connection.scalar(fewest.where(searched, T.state == TrialState.COMPLETE))
        cut = sa.select(T.number).where(searched, T.state == TrialState.CANCELLED).limit(1)
        room = not row.closed and (row.planned is None or row.planned > row.searched)
        cut_short = row.search_cancelled or room or sweep.connection.scalar(cut) is not None
        sweep.set(search_cancelled=cut_short)
        if seeds and not has_auto_seeds(row.spec):
            sweep.set(spec=row.spec | {"seeds": min(row.spec["seeds"], seeds)})


def retry(db: Database, sweep_id: str) -> None:
    """Take up the failed replicates again, with any that were given up on."""
    with editing(db, sweep_id) as sweep:
        if sweep.state is SweepState.CANCELLED:
            raise Conflict("the sweep is cancelled; extend it to take it up again")

        def wanted(trial: Trial) -> bool:
            return trial.state is not TrialState.CANCELLED or not sweep.row.search_cancelled

        if not _take_up(sweep, most_seeds(sweep.row.spec), wanted):
            raise Conflict("the sweep has no failed trial to retry")
        if sweep.state.ended:
            sweep.move(SweepState.QUEUED)


def _take_up(sweep: SweepTransaction, seeds: int, wanted: Callable[[Trial], bool]) -> bool:
    """Retry the wanted trials' failed and cancelled replicates. False if there were none."""
    states, found = (TrialState.FAILED, TrialState.CANCELLED), False
    for trial in filter(wanted, sweep.trials_with(*states)):
        ended = sweep.replicates(trial.number, *states)
        # Whole jobs, since a job's replicates share their checkpoint.
        again = [one for one in ended if one.job < max(seeds, trial.first_seeds)]
        if again and trial.state not in (TrialState.PRUNED, TrialState.DIVERGED):
            sweep.retry_replicates(again)
            sweep.update_trial(trial)
            found = True
    return found


def amend(
    db: Database,
    sweep_id: str,
    old: dict[str, Any],
    new: dict[str, Any],
    size: int | Callable[[Sequence[Trial]], int | None] | None,
    *,
    new_budget: bool,
    warnings: Sequence[str] = (),
) -> None:
    """Replace the spec `old` by `new`. An ended sweep with more to do is queued again.

    `size` is how many trials it plans, or gives that from those that it has.
    `new_budget` is whether the change names one, even the same, which resumes a cancelled search.
    """
    with editing(db, sweep_id) as sweep:
        row, more_seeds = sweep.row, new["seeds"] != old["seeds"]
        if row.spec != old:
            raise Conflict("the sweep was changed by another request meanwhile; try again")
        if sweep.state is SweepState.FAILED:
            raise Conflict("the sweep is failed, so it cannot be changed; retry it first")
        if more_seeds and not sweep.state.ended:
            raise Conflict(f"the sweep is {sweep.state}; seeds can be added once it has finished")
        planned = size(sweep.searched()) if callable(size) else size
        if old.get("pbt"):  # Its forks add to its plan.
            planned = row.planned
        changed = amendments.differences(old, new)
        confirms = new.get("confirm") != old.get("confirm")
        resumed = new_budget and row.search_cancelled
        still_cancelled = row.search_cancelled and not resumed
        room = planned is None or planned > row.searched
        opening = ("time_budget", "patience", "parameters", "try_first")
        opened = any(key.startswith(opening) for key, _, _ in changed)
        more_trials = room and (planned != row.planned or opened)
        revived = sweep.state is SweepState.CANCELLED and (more_seeds or new_budget or confirms)
        if sweep.state is SweepState.CANCELLED and old.get("pbt"):
            raise Conflict("the sweep is cancelled, and pbt cannot go on without its checkpoints")
        if sweep.state is SweepState.CANCELLED and not revived:
            raise Conflict("the sweep is cancelled; give it seeds, a run_cap or a time_budget")

        def wanted(trial: Trial) -> bool:
            if trial.state is TrialState.CANCELLED:
                return resumed or trial.confirms is not None
            return (more_seeds or has_auto_seeds(new)) and trial.state is TrialState.COMPLETE

        sweep.set(spec=new, planned=planned, warnings=[*row.warnings, *warnings])
        for difference in changed:
            sweep.log(*difference)
        sweep.set(closed=still_cancelled, search_cancelled=still_cancelled)
        if more_seeds or resumed or revived:
            _take_up(sweep, most_seeds(new), wanted)
        if sweep.state.ended and (more_seeds or more_trials or resumed or revived or confirms):
            sweep.move(SweepState.QUEUED)


def stop_trial(db: Database, sweep_id: str, number: int) -> str | None:
    """It ends as pruned, so the search learns from it. Returns the model that it no longer has."""
    with editing(db, sweep_id) as sweep:
        if number >= sweep.counts.total():
            raise NotFound(f"sweep {sweep_id} has no trial {number}")
        if (trial := sweep.trial(number)).state.ended:
            raise Conflict(f"trial {number} is {trial.state}, so it cannot be stopped")
        reason = f"Stopped at epoch {trial.settled_epochs}: by request"
        sweep.move_replicates(sweep.replicates(number, *UNFINISHED), TrialState.PRUNED, reason)
        sweep.update_trial(trial, model=None)
        sweep.log(amendments.STOPPED, None, number)
        return trial.model


def delete(db: Database, sweep_id: str) -> None:
    """Hide the sweep at once. Its rows stay until its files and MLflow runs are gone."""
    with editing(db, sweep_id) as sweep:
        if sweep.state in (SweepState.RUNNING, SweepState.PAUSING):
            raise Conflict(f"the sweep is {sweep.state}; cancel it before you delete it")
        sweep.set(deleted=True, idempotency_key=None, notify_at=None, secrets=None)


def replace_secrets(db: Database, sweep_id: str, values: dict[str, str]) -> None:
    with editing(db, sweep_id) as sweep:
        sweep.note(secrets=values)


def grant(db: Database, sweep_id: str, slots: int) -> None:
    with editing(db, sweep_id) as sweep:
        if sweep.state.active:
            sweep.set(slots=slots)


def park(db: Database, sweep_id: str, waiting_for: str | None) -> None:
    """Record that a sweep has no driver: it waits in the queue, or its pause is complete."""
    with editing(db, sweep_id) as sweep:
        if not sweep.state.active or leases.is_held(sweep.connection, leases.driver(sweep_id)):
            return
        sweep.release_replicates()
        sweep.note(workers=0)
        if sweep.state is SweepState.PAUSING:
            sweep.move(SweepState.PAUSED, sweep.row.reason)
        elif sweep.state is SweepState.RUNNING:
            sweep.move(SweepState.QUEUED, waiting_for)
        else:
            sweep.set(reason=waiting_for, slots=0)
