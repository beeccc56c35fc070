"""What users and the supervisor may do to a sweep. `Conflict` means that its state forbids it.

Given a `request` that was carried out before, a function raises `AlreadyDone`.
"""

import math
import secrets
import time
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import sqlalchemy as sa

from depthsweep.sweeps.domain import amendments
from depthsweep.sweeps.domain.errors import Conflict, NotFound
from depthsweep.sweeps.domain.records import RETRAINED, Code, Sweep, Trial
from depthsweep.sweeps.domain.states import UNFINISHED, SweepState, TrialState
from depthsweep.sweeps.domain.users import ADMIN
from depthsweep.sweeps.ledger import leases, reading, schema
from depthsweep.sweeps.ledger.database import Database
from depthsweep.sweeps.ledger.reading import IS_RERUN, R, S, T
from depthsweep.sweeps.ledger.receipts import KeyedRequest, editing_once
from depthsweep.sweeps.ledger.transaction import SweepTransaction, editing
from depthsweep.sweeps.spec.model import Spec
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


def pause(
    db: Database,
    sweep_id: str,
    reason: str | None = None,
    *,
    now: bool = False,
    request: KeyedRequest | None = None,
) -> None:
    """Jobs that cannot resume are left to finish, unless the pause is `now`."""
    with editing_once(db, sweep_id, request) as sweep:
        if sweep.state is SweepState.RUNNING:
            sweep.move(SweepState.PAUSING, reason)
            sweep.set(pause_cause=reason, pause_now=now)
        elif sweep.state is SweepState.PAUSING:
            if now:
                sweep.set(reason=sweep.row.pause_cause, pause_now=True)
        elif not (now and sweep.state is SweepState.PAUSED):  # Its last job may just have ended.
            sweep.move(SweepState.PAUSED, reason)


def resume(db: Database, sweep_id: str, request: KeyedRequest | None = None) -> None:
    with editing_once(db, sweep_id, request) as sweep:
        if sweep.state not in (SweepState.PAUSED, SweepState.PAUSING):
            raise Conflict(f"the sweep is {sweep.state}; only a paused one can be resumed")
        sweep.move(SweepState.QUEUED if sweep.state is SweepState.PAUSED else SweepState.RUNNING)


def cancel(db: Database, sweep_id: str, request: KeyedRequest | None = None) -> None:
    """The spec is left with the seeds that every complete trial really has."""
    with editing_once(db, sweep_id, request) as sweep:
        sweep.move(SweepState.CANCELLED, "cancelled by request")
        row, searched = sweep.row, (T.sweep_id == sweep_id) & ~IS_RERUN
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
        if seeds and (asked := sweep.spec.fixed_seeds):
            sweep.set(spec=row.spec | {"seeds": min(asked, seeds)})


def retry(db: Database, sweep_id: str, request: KeyedRequest | None = None) -> None:
    """Take up the failed replicates again, with any that were given up on.

    A finished sweep whose best trial has lost its model is queued too, to train that again.
    """
    with editing_once(db, sweep_id, request) as sweep:
        if sweep.state is SweepState.CANCELLED:
            raise Conflict("the sweep is cancelled; extend it to take it up again")

        def wanted(trial: Trial) -> bool:
            return trial.state is not TrialState.CANCELLED or not sweep.row.search_cancelled

        if not (take_up(sweep, sweep.spec, wanted) or _best_lacks_its_model(sweep)):
            raise Conflict("the sweep has no failed trial to retry")
        if sweep.state.ended:
            sweep.move(SweepState.QUEUED)


def _best_lacks_its_model(sweep: SweepTransaction) -> bool:
    if not sweep.state.ended or sweep.row.best_number is None:
        return False
    best = sweep.trial(sweep.row.best_number)
    return best.lost_its_model or "failure" in best.details.get(RETRAINED, {})


def take_up(sweep: SweepTransaction, spec: Spec, wanted: Callable[[Trial], bool]) -> bool:
    """Retry the wanted trials' failed and cancelled replicates. False if there were none."""
    states, found = (TrialState.FAILED, TrialState.CANCELLED), False
    seeds = spec.fixed_seeds or math.inf
    for trial in filter(wanted, sweep.trials_with(*states)):
        ended = sweep.replicates(trial.number, *states)
        # Whole jobs, since a job's replicates share their checkpoint.
        again = [replicate for replicate in ended if replicate.job < max(seeds, trial.first_seeds)]
        if again and trial.state not in (TrialState.PRUNED, TrialState.DIVERGED):
            sweep.retry_replicates(again)
            sweep.update_trial(trial)
            found = True
    return found


def stop_trial(
    db: Database, sweep_id: str, number: int, request: KeyedRequest | None = None
) -> str | None:
    """It ends as pruned, so the search learns from it. Returns the model that it no longer has."""
    with editing_once(db, sweep_id, request) as sweep:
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
            sweep.move(SweepState.PAUSED, sweep.row.pause_cause)
        elif sweep.state is SweepState.RUNNING:
            sweep.move(SweepState.QUEUED, waiting_for)
        else:
            sweep.set(reason=waiting_for, slots=0)
