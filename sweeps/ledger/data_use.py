"""Which sweeps were given which data."""

from typing import NamedTuple

import sqlalchemy as sa

from depthsweep.sweeps.domain.states import SweepState
from depthsweep.sweeps.ledger.database import Database
from depthsweep.sweeps.ledger.reading import S


class DataUse(NamedTuple):
    sweep_id: str
    state: SweepState
    dataset: str
    fingerprint: str | None


def uses(db: Database) -> list[DataUse]:
    """Oldest first."""
    name, fingerprint = (S.data[key].as_string() for key in ("name", "fingerprint"))
    query = sa.select(S.id, S.state, name, fingerprint).where(~S.deleted, name.is_not(None))
    with db.reading() as connection:
        rows = connection.execute(query.order_by(S.position)).all()
    return [DataUse(id, SweepState(state), *data) for id, state, *data in rows]
