"""Pending work outside the ledger: MLflow's copy, webhooks, and files to remove."""

import time
from dataclasses import dataclass
from typing import Any, NamedTuple

import sqlalchemy as sa

from depthsweep.sweeps.domain.records import Trial
from depthsweep.sweeps.domain.states import SweepState
from depthsweep.sweeps.ledger import schema
from depthsweep.sweeps.ledger.database import Database
from depthsweep.sweeps.ledger.reading import TRIALS, S, T, as_trial


@dataclass(frozen=True)
class Behind:
    """A trial of which MLflow has less than the ledger."""

    trial: Trial
    mirrored_seeds: int | None
    """The replicates that its run was made for. Set before the run is made, as a mark."""
    mirrored_epochs: int


class UnmirroredSweep(NamedTuple):
    id: str
    deleted: bool
    revision: int
    active: bool


def unmirrored_sweeps(db: Database) -> list[UnmirroredSweep]:
    query = sa.select(S.id, S.deleted, S.revision, S.state).order_by(S.position)
    query = query.where(S.deleted | (S.revision != S.mirrored_revision))
    with db.reading() as connection:
        return [
            UnmirroredSweep(id, deleted, revision, SweepState(state).active and not deleted)
            for id, deleted, revision, state in connection.execute(query)
        ]


def unmirrored_trials(db: Database, sweep_id: str) -> list[Behind]:
    query = TRIALS.add_columns(T.mirrored_seeds, T.mirrored_epochs).order_by(T.number)
    query = query.where(T.sweep_id == sweep_id, T.revision != T.mirrored_revision)
    with db.reading() as connection:
        return [Behind(as_trial(row), *row[-2:]) for row in connection.execute(query)]


def mark_sweep(db: Database, sweep_id: str, **values: Any) -> None:
    """Store bookkeeping, which makes no new revision."""
    with db.writing() as connection:
        connection.execute(schema.sweeps.update().where(S.id == sweep_id), values)


def mark_trial(db: Database, sweep_id: str, number: int, **values: Any) -> None:
    update = schema.trials.update().where(T.sweep_id == sweep_id, T.number == number)
    with db.writing() as connection:
        connection.execute(update, values)


def start_mirror(db: Database, sweep_id: str, experiment_id: str, run_id: str) -> None:
    """The sweep has a new summary run, so all of it is to be copied again."""
    with db.writing() as connection:
        connection.execute(
            schema.sweeps.update().where(S.id == sweep_id),
            {"mlflow_experiment_id": experiment_id, "mlflow_run_id": run_id},
        )
        connection.execute(
            schema.trials.update().where(T.sweep_id == sweep_id),
            {"mlflow_run_id": None, "mirrored_epochs": 0, "mirrored_revision": -1},
        )


def purge(db: Database, sweep_id: str) -> None:
    with db.writing() as connection:
        for table in (schema.epochs, schema.replicates, schema.trials):
            connection.execute(table.delete().where(table.c.sweep_id == sweep_id))
        connection.execute(schema.sweeps.delete().where(S.id == sweep_id))


def sweeps_to_clean_up(db: Database, ended_before: float) -> list[str]:
    with db.reading() as connection:
        return list(
            connection.scalars(sa.select(S.id).where(S.needs_cleanup, S.ended_at < ended_before))
        )


def due_webhooks(db: Database, only: str | None) -> list[tuple[str, str]]:
    """Claim the webhooks that are due: each sweep's id and address.

    A claim puts the next try off, by longer as time passes, until `notify_at` is cleared.
    """
    now = time.time()
    query = sa.select(S.id, S.webhook, S.notify_at, S.ended_at).where(S.notify_at <= now)
    query = query.where(S.ended_at.is_not(None), S.id == only if only else sa.true())
    with db.reading() as connection:
        rows = connection.execute(query).all()
    claimed = []
    for row in rows:
        age = now - row.ended_at
        next_try = now + max(15.0, age) if age < 86_400 else None
        update = schema.sweeps.update().where(S.id == row.id, S.notify_at == row.notify_at)
        with db.writing() as connection:
            if connection.execute(update, {"notify_at": next_try}).rowcount:
                claimed.append((row.id, row.webhook))
    return claimed
