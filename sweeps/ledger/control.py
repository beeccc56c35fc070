"""What users and the supervisor may do to a sweep. `Conflict` means that its state forbids it."""

import secrets
import time
from dataclasses import asdict
from typing import Any

import sqlalchemy as sa

from depthsweep.sweeps.domain.errors import Conflict
from depthsweep.sweeps.domain.states import SweepState, TrialState
from depthsweep.sweeps.ledger import leases, rendered, schema
from depthsweep.sweeps.ledger.database import Database
from depthsweep.sweeps.ledger.reading import S
from depthsweep.sweeps.ledger.transaction import editing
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
) -> str:
    """Queue a sweep. Returns its id, which is an earlier one's if the key was used before."""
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
        created_at=time.time(),
    )
    try:
        with db.writing() as connection:
            connection.execute(insert)
            rendered.fill(connection, sweep_id)
    except sa.exc.IntegrityError:
        if earlier := submitted_before(db, idempotency_key, digest):
            return earlier
        raise
    return sweep_id


def submitted_before(db: Database, idempotency_key: str | None, digest: str) -> str | None:
    if idempotency_key is None:
        return None
    with db.reading() as connection:
        query = sa.select(S.id, S.digest).where(S.idempotency_key == idempotency_key)
        row = connection.execute(query).one_or_none()
    if row and row.digest != digest:
        raise Conflict(f"this Idempotency-Key was used for sweep {row.id}, which has another spec")
    return row.id if row else None


def pause(db: Database, sweep_id: str, reason: str | None = None) -> None:
    with editing(db, sweep_id) as entry:
        running = entry.state is SweepState.RUNNING
        if entry.state is not SweepState.PAUSING:
            entry.move(SweepState.PAUSING if running else SweepState.PAUSED, reason)


def resume(db: Database, sweep_id: str) -> None:
    with editing(db, sweep_id) as entry:
        if entry.state not in (SweepState.PAUSED, SweepState.PAUSING):
            raise Conflict(f"the sweep is {entry.state}; only a paused one can be resumed")
        entry.move(SweepState.QUEUED if entry.state is SweepState.PAUSED else SweepState.RUNNING)


def cancel(db: Database, sweep_id: str) -> None:
    with editing(db, sweep_id) as entry:
        entry.move(SweepState.CANCELLED, "cancelled by request")


def retry(db: Database, sweep_id: str) -> None:
    """Run the failed trials again, with any that a failed sweep gave up on."""
    with editing(db, sweep_id) as entry:
        if entry.state.ended:
            entry.move(SweepState.QUEUED)
        again = entry.trials(TrialState.FAILED, TrialState.CANCELLED)
        if not entry.try_added_seeds_again() and not again:
            raise Conflict("the sweep has no failed trial to retry")
        for trial in again:
            entry.move_trial(trial, TrialState.PENDING, crashes=0)


def amend(
    db: Database, sweep_id: str, old: dict[str, Any], new: dict[str, Any], planned: int | None
) -> None:
    """Replace the spec `old` by `new`. A finished sweep with more to do is queued again."""
    with editing(db, sweep_id) as entry:
        if entry.row.spec != old:
            raise Conflict("the sweep was changed by another request meanwhile; try again")
        if entry.state in (SweepState.CANCELLED, SweepState.FAILED):
            hint = "; retry it first" if entry.state is SweepState.FAILED else ""
            raise Conflict(f"the sweep is {entry.state}, so it cannot be changed{hint}")
        more_seeds = new["seeds"] != old["seeds"]
        if more_seeds and entry.state is not SweepState.FINISHED:
            raise Conflict(f"the sweep is {entry.state}; seeds can be added once it has finished")
        if more_seeds:
            entry.try_added_seeds_again()
        entry.set(spec=new, planned=planned, closed=False)
        room = planned is None or planned > entry.row.searched
        more_time = new.get("time_budget") != old.get("time_budget")
        more_trials = room and (planned != entry.row.planned or more_time)
        if entry.state is SweepState.FINISHED and (more_seeds or more_trials):
            entry.move(SweepState.QUEUED)


def delete(db: Database, sweep_id: str) -> None:
    """Hide the sweep at once. Its rows stay until its files and MLflow runs are gone."""
    with editing(db, sweep_id) as entry:
        if entry.state in (SweepState.RUNNING, SweepState.PAUSING):
            raise Conflict(f"the sweep is {entry.state}; cancel it before you delete it")
        entry.set(deleted=True, idempotency_key=None, notify_at=None)


def grant(db: Database, sweep_id: str, slots: int) -> None:
    with editing(db, sweep_id) as entry:
        if entry.state.active:
            entry.set(slots=slots)


def park(db: Database, sweep_id: str, waiting_for: str | None) -> None:
    """Record that a sweep has no driver: it waits in the queue, or its pause is complete."""
    with editing(db, sweep_id) as entry:
        if not entry.state.active or leases.is_held(entry.connection, leases.driver(sweep_id)):
            return
        entry.release_trials()
        if entry.state is SweepState.PAUSING:
            entry.move(SweepState.PAUSED, entry.row.reason)
        elif entry.state is SweepState.RUNNING:
            entry.move(SweepState.QUEUED, waiting_for)
        else:
            entry.set(reason=waiting_for, slots=0)
