"""A trial's role, parent and group become columns, and a sweep stores the winner it is given."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "9"
down_revision = "8"
_ENDED = ("finished", "failed", "cancelled")
_DROPPING_FOLDS = {"type": "folds", "min_iter": None, "max_iter": None, "s": None, "eta": 3.0}


def upgrade() -> None:
    op.execute("ALTER TABLE trials RENAME COLUMN confirms TO parent")
    op.add_column("trials", sa.Column("role", sa.Text(), nullable=False, server_default="search"))
    op.add_column("trials", sa.Column("group", sa.JSON()))
    op.add_column("sweeps", sa.Column("winner", sa.Integer()))
    op.execute("UPDATE trials SET role = 'rerun' WHERE parent IS NOT NULL")
    connection, metadata = op.get_bind(), sa.MetaData()
    metadata.reflect(connection, only=["sweeps", "trials"])
    sweeps, trials = metadata.tables["sweeps"], metadata.tables["trials"]
    for sweep in connection.execute(
        sa.select(sweeps.c.id, sweeps.c.state, sweeps.c.spec, sweeps.c.best_number)
    ).all():
        if sweep.spec.get("versus") or sweep.spec.get("pbt"):
            _type_the_marks(connection, trials, sweep.id)
        if sweep.state not in _ENDED and _dropped_folds_unasked(sweep.spec):
            spec = sweep.spec | {"early_terminate": _DROPPING_FOLDS}
            connection.execute(sweeps.update().filter_by(id=sweep.id).values(spec=spec))
        query = sa.select(trials.c.number).filter_by(sweep_id=sweep.id, role="rerun")
        reruns = connection.scalars(query).all()
        # The ledger used to work the winner out itself, and kept only the outcome.
        has_raced = bool(reruns) and isinstance(sweep.spec.get("seeds"), dict)
        if has_raced or sweep.best_number in reruns:
            change = sweeps.update().filter_by(id=sweep.id)
            connection.execute(change.values(winner=sweep.best_number))


def _dropped_folds_unasked(spec: dict[str, Any]) -> bool:
    """A sweep under way goes on as it began, though these methods no longer do so by default."""
    is_design = (spec.get("auto_picked") or spec.get("method")) in ("grid", "random", "qmc")
    ruled_out = any(map(spec.get, ("early_terminate", "metrics", "versus")))
    return bool(spec.get("folds")) and is_design and not ruled_out


def _type_the_marks(connection: sa.Connection, trials: sa.Table, sweep_id: str) -> None:
    query = sa.select(trials.c.number, trials.c.draw, trials.c.details).filter_by(sweep_id=sweep_id)
    for number, draw, details in connection.execute(query).all():
        change = trials.update().filter_by(sweep_id=sweep_id, number=number)
        if group := draw.pop("search", None):
            connection.execute(change.values(group=group, draw=draw))
        elif "forked_at" in details:
            connection.execute(change.values(role="fork", parent=details["parent"]))
