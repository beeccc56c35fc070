"""Pending work outside the ledger: MLflow's copy, webhooks, and files to remove."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import sqlalchemy as sa

from depthsweep.sweeps.domain.mirror_lag import MirrorLag
from depthsweep.sweeps.domain.records import Trial
from depthsweep.sweeps.domain.states import SweepState, TrialState
from depthsweep.sweeps.ledger import schema
from depthsweep.sweeps.ledger.database import Database
from depthsweep.sweeps.ledger.reading import BEST_FIRST, TRIALS, S, T, as_trial

OUTDATED = 0
"""As a trial's `mirrored_seeds`, this has its run replaced, since no trial has so few seeds."""


@dataclass(frozen=True)
class Behind:
    """A trial of which MLflow has less than the ledger."""

    trial: Trial
    mirrored_seeds: int | None
    """The replicates that its run was made for. Set first, so None means that it has no run."""
    mirrored_epochs: int


class UnmirroredSweep(NamedTuple):
    id: str
    deleted: bool
    revision: int
    active: bool
    empty: bool = False
    """Whether it has no trials."""


_SWEEP_IS_BEHIND = S.deleted | (S.revision != S.mirrored_revision)
# A trial that has not started has nothing to show. While seeds are added, the old run stands.
_TRIAL_IS_BEHIND = (T.revision != T.mirrored_revision) & ~(
    (T.open_jobs > 0) & (T.started_at.is_(None) | (T.state == TrialState.COMPLETE))
)
_IS_EMPTY = ~sa.exists().where(T.sweep_id == S.id)
_UNMIRRORED_SWEEPS = (
    sa.select(S.id, S.deleted, S.revision, S.state, _IS_EMPTY)
    .where(_SWEEP_IS_BEHIND)
    .order_by(S.deleted, _IS_EMPTY, S.ended_at.desc().nulls_first(), S.position.desc())
)


def unmirrored_sweeps(db: Database) -> list[UnmirroredSweep]:
    """The most urgent first: those that have trials, and of those the ones that ended last."""
    with db.reading() as connection:
        return [
            UnmirroredSweep(id, deleted, revision, SweepState(state).active and not deleted, empty)
            for id, deleted, revision, state, empty in connection.execute(_UNMIRRORED_SWEEPS)
        ]


def unmirrored_trials(db: Database, sweep_id: str) -> list[int]:
    """The numbers of the trials that MLflow lacks, in whole or in part, with the best first."""
    query = sa.select(T.number).join_from(schema.trials, schema.sweeps)
    query = query.where(S.id == sweep_id, _TRIAL_IS_BEHIND)
    winner_first = sa.case((T.number == S.best_number, 0), else_=1)
    with db.reading() as connection:
        return list(connection.scalars(query.order_by(winner_first, *BEST_FIRST)))


def trials_to_copy(db: Database, sweep_id: str, numbers: Sequence[int]) -> dict[int, Behind]:
    """Those of these trials that MLflow still lacks, by their numbers."""
    query = TRIALS.add_columns(T.mirrored_seeds, T.mirrored_epochs)
    query = query.where(T.sweep_id == sweep_id, T.number.in_(numbers), _TRIAL_IS_BEHIND)
    with db.reading() as connection:
        return {row.number: Behind(as_trial(row), *row[-2:]) for row in connection.execute(query)}


def mirror_lag(db: Database, sweep_id: str | None = None) -> MirrorLag:
    """Of one sweep, or of all. It is read from the ledger, so it is true while the mirror hangs."""
    chosen = _SWEEP_IS_BEHIND, ~S.deleted, S.id == sweep_id if sweep_id else sa.true()
    behind_since = sa.func.coalesce(S.unmirrored_since, S.ended_at, S.created_at)
    sweeps = sa.select(sa.func.count(), sa.func.min(behind_since)).where(*chosen)
    of_those = T.sweep_id.in_(sa.select(S.id).where(*chosen))
    trials = sa.select(sa.func.count()).where(of_those, _TRIAL_IS_BEHIND)
    with db.reading() as connection:
        count, since = connection.execute(sweeps).one()
        return MirrorLag(
            sweeps=count,
            trials=connection.execute(trials).scalar_one(),
            seconds=max(0.0, time.time() - since) if since else 0.0,
        )


def mark_mirrored(db: Database, sweep_id: str, revision: int, read_at: float) -> None:
    """MLflow has all of the sweep's `revision`, which was its latest at `read_at`."""
    since = sa.case((S.revision == revision, sa.null()), else_=sa.cast(read_at, sa.Double))
    update = schema.sweeps.update().where(S.id == sweep_id)
    with db.writing() as connection:
        connection.execute(update.values(mirrored_revision=revision, unmirrored_since=since))


def mark_sweep(db: Database, sweep_id: str, **values: Any) -> None:
    """Store bookkeeping, which makes no new revision."""
    with db.writing() as connection:
        connection.execute(schema.sweeps.update().where(S.id == sweep_id), values)


def mark_trial(db: Database, sweep_id: str, number: int, **values: Any) -> None:
    mark_trials(db, sweep_id, {number: values})


def mark_trials(db: Database, sweep_id: str, values: Mapping[int, Mapping[str, Any]]) -> None:
    """Store the bookkeeping of several trials, by their numbers. All set the same columns."""
    if not values:
        return
    update = schema.trials.update().where(T.sweep_id == sweep_id, T.number == sa.bindparam("of"))
    with db.writing() as connection:
        connection.execute(update, [{"of": number, **row} for number, row in values.items()])


def outdate_run(connection: sa.Connection, sweep_id: str, number: int) -> None:
    """MLflow cannot rewrite a point, so a trial whose history changes needs a new run."""
    its_row = T.sweep_id == sweep_id, T.number == number, T.mirrored_seeds.is_not(None)
    connection.execute(schema.trials.update().where(*its_row).values(mirrored_seeds=OUTDATED))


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
        for table in (schema.receipts, schema.epochs, schema.replicates, schema.trials):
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
