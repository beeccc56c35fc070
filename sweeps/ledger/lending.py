"""Moves a sweep into a ledger of its own, which another machine works on, and back.

Meanwhile the first ledger keeps the sweep as it was, with a lease on it that never lapses. So no
service there runs it, and nothing there may change it.
"""

import secrets
from collections.abc import Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa

from depthsweep.sweeps.domain.errors import Conflict
from depthsweep.sweeps.domain.states import UNFINISHED
from depthsweep.sweeps.ledger import leases, schema, users
from depthsweep.sweeps.ledger.database import Database
from depthsweep.sweeps.ledger.reading import R, S

_ELSEWHERE, _NEVER = "lent", 1e15
_PARTS = (schema.trials, schema.replicates, schema.epochs, schema.receipts)
_NO_CHORES = {"mirrored_revision": S.revision, "needs_cleanup": False, "notify_at": None}
"""For a copy that is not the true one. Its files and its MLflow runs must be left alone."""
L, U = schema.leases.c, schema.users.c


class Progress(NamedTuple):
    """Of the work that a restart would not lose."""

    ended: int
    furthest_epochs: int
    """Summed over the unfinished replicates that have a checkpoint."""


def lend(db: Database, to: Database, sweep_id: str, sources: Sequence[str], reason: str) -> None:
    """`to` is a new ledger. It also gets the trials of `sources`, which guide the search."""
    with db.writing() as home:
        row = home.execute(sa.select(schema.sweeps).where(S.id == sweep_id).with_for_update()).one()
        if leases.is_held(home, leases.driver(sweep_id)) or _is_lent(home, sweep_id):
            raise Conflict(f"another process is running sweep {sweep_id}")
        with to.writing() as lent:
            lent.execute(schema.users.delete())
            _copy(schema.users, U.name == row.owner, home, lent)
            lent.execute(schema.users.update().values(token_hash=None, cpu_hours=0, gpu_hours=0))
            _copy(schema.sweeps, S.id.in_([sweep_id, *sources]), home, lent)
            others = schema.sweeps.update().where(S.id != sweep_id)
            lent.execute(others.values(secrets=None, **_NO_CHORES))
            for table in _PARTS:
                ids = [sweep_id, *sources] if table is schema.trials else [sweep_id]
                _copy(table, table.c.sweep_id.in_(ids), home, lent)
        home.execute(
            schema.sweeps.update().where(S.id == sweep_id).values(reason=reason, **_NO_CHORES)
        )
        home.execute(schema.leases.delete().where(L.name == leases.starter(sweep_id)))
        lease = {"name": leases.starter(sweep_id), "token": secrets.token_hex(16), "pid": 0}
        lasting = {"machine": _ELSEWHERE, "process_started_at": 0, "expires_at": _NEVER}
        home.execute(schema.leases.insert(), lease | lasting)


def take_back(db: Database, source: Database, sweep_id: str) -> None:
    """All or nothing, and only once."""
    with db.writing() as home, source.reading() as lent:
        if not home.execute(schema.leases.delete().where(*_lease_on(sweep_id))).rowcount:
            return
        for table in _PARTS:
            home.execute(table.delete().where(table.c.sweep_id == sweep_id))
        home.execute(schema.sweeps.delete().where(S.id == sweep_id))
        _copy(schema.sweeps, S.id == sweep_id, lent, home)
        for table in _PARTS:
            _copy(table, table.c.sweep_id == sweep_id, lent, home)
        for user in lent.execute(sa.select(schema.users)):
            users.charge(home, user.name, user.cpu_hours * 3600, user.gpu_hours * 3600)


def lent_sweeps(db: Database) -> list[str]:
    with db.reading() as connection:
        names = connection.scalars(sa.select(L.name).where(L.machine == _ELSEWHERE))
        return [name.removeprefix(leases.starter("")) for name in names]


def end_leases(db: Database) -> None:
    """For whoever has a lent ledger to itself, and so knows that their holders are dead."""
    if leases.held(db):
        with db.writing() as connection:
            connection.execute(schema.leases.delete())


def progress(db: Database, sweep_id: str) -> Progress:
    """A script that starts over each time makes none, once it gets no further than before."""
    furthest = sa.case((R.epochs_lost > R.epochs_done, R.epochs_lost), else_=R.epochs_done)
    is_unfinished, own = R.state.in_(UNFINISHED), R.sweep_id == sweep_id
    ended = sa.select(sa.func.count()).where(own, ~is_unfinished)
    saved = sa.select(sa.func.sum(furthest)).where(own, is_unfinished, R.checkpoint.is_not(None))
    with db.reading() as connection:
        return Progress(connection.scalar(ended) or 0, connection.scalar(saved) or 0)


def _lease_on(sweep_id: str) -> list[sa.ColumnElement[bool]]:
    return [L.name == leases.starter(sweep_id), L.machine == _ELSEWHERE]


def _is_lent(connection: sa.Connection, sweep_id: str) -> bool:
    return connection.scalar(sa.select(L.name).where(*_lease_on(sweep_id))) is not None


def _copy(
    table: sa.Table, which: sa.ColumnElement[bool], source: sa.Connection, target: sa.Connection
) -> None:
    # JSON travels as text, which keeps its null apart from SQL's.
    columns: list[Any] = [
        sa.cast(column, sa.Text) if isinstance(column.type, sa.JSON) else column
        for column in table.c
    ]
    untyped = sa.table(table.name, *(sa.column(column.name) for column in table.c))
    query = sa.select(*columns).where(which).execution_options(yield_per=1000)
    for rows in source.execute(query).mappings().partitions():
        target.execute(untyped.insert(), [dict(row) for row in rows])
