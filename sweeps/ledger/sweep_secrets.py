"""Sweeps that lack the values of their secrets, as after a restore, and giving them those."""

from collections.abc import Mapping
from typing import Any

import sqlalchemy as sa

from depthsweep.sweeps.domain.errors import Conflict
from depthsweep.sweeps.domain.states import SweepState
from depthsweep.sweeps.ledger import schema
from depthsweep.sweeps.ledger.database import Database
from depthsweep.sweeps.ledger.transaction import editing
from depthsweep.sweeps.spec.model import Spec

S = schema.sweeps.c
_ROWS = sa.select(S.id, S.state, S.spec, S.secrets).where(~S.deleted).order_by(S.position)


def _lacking(row: sa.Row[*tuple[Any, ...]]) -> list[str]:
    wanted = Spec.from_json(row.spec).secret_names
    return [name for name in wanted if name not in (row.secrets or {})]


def _reason(row: sa.Row[*tuple[Any, ...]]) -> str | None:
    if not (names := _lacking(row)):
        return None
    what, them = ("secret", "it") if len(names) == 1 else ("secrets", "them")
    return (
        f"it needs the {what} {', '.join(names)}, which the backup left out; export {them}, "
        f"and run `depthsweep secrets {row.id}`"
    )


def why_it_cannot_run(db: Database, sweep_id: str) -> str | None:
    """None if the sweep has all of its secrets."""
    with db.reading() as connection:
        row = connection.execute(_ROWS.where(S.id == sweep_id)).one_or_none()
    return _reason(row) if row else None


def pause_those_that_lack_any(db: Database) -> dict[str, list[str]]:
    """Returns what each unfinished sweep lacks. No driver may be at work."""
    with db.reading() as connection:
        rows = connection.execute(_ROWS).all()
    unfinished = [row for row in rows if not SweepState(row.state).ended and _lacking(row)]
    for row in unfinished:
        with editing(db, row.id) as sweep:
            sweep.release_replicates()
            if sweep.state is SweepState.RUNNING:
                sweep.move(SweepState.PAUSING)
            if sweep.state is not SweepState.PAUSED:
                sweep.move(SweepState.PAUSED)
            sweep.set(reason=_reason(row))
    return {row.id: _lacking(row) for row in unfinished}


def give(db: Database, sweep_id: str, values: Mapping[str, str]) -> None:
    """Replace all of the sweep's secrets."""
    with editing(db, sweep_id) as sweep:
        if sweep.state in (SweepState.RUNNING, SweepState.PAUSING):
            why = "its jobs would keep the old values"
            raise Conflict(f"the sweep is {sweep.state}, and {why}; wait until it is paused")
        if sweep.row.reason and sweep.row.reason == _reason(sweep.row):
            sweep.set(reason=None)
        sweep.note(secrets=dict(values))
