"""Makes a request that is sent again act once. Its receipt is stored with what it changed."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from depthsweep.sweeps.domain.errors import Conflict
from depthsweep.sweeps.ledger import schema
from depthsweep.sweeps.ledger.database import Database
from depthsweep.sweeps.ledger.transaction import SweepTransaction, editing

_RECEIPT = schema.receipts.c


@dataclass(frozen=True)
class KeyedRequest:
    key: str
    """Its sender's `Idempotency-Key`."""
    digest: str
    """Of what it asks for, so that a key cannot stand for two requests."""


class AlreadyDone(Exception):
    """The request was carried out before, with this `outcome`."""

    def __init__(self, outcome: dict[str, Any]) -> None:
        super().__init__()
        self.outcome = outcome


@contextmanager
def editing_once(
    db: Database, sweep_id: str, request: KeyedRequest | None
) -> Iterator[SweepTransaction]:
    """As `editing`, but raises `AlreadyDone` for a repeat. A refused request leaves no receipt."""
    with editing(db, sweep_id) as sweep:
        check_is_new(sweep.connection, sweep_id, request)
        yield sweep
        store(sweep, request, {})


def check_is_new(connection: sa.Connection, sweep_id: str, request: KeyedRequest | None) -> None:
    if request is None:
        return
    query = schema.receipts.select().where(
        _RECEIPT.sweep_id == sweep_id, _RECEIPT["key"] == request.key
    )
    if receipt := connection.execute(query).first():
        if receipt.digest != request.digest:
            raise Conflict(f"this Idempotency-Key was used for another change of sweep {sweep_id}")
        raise AlreadyDone(receipt.outcome)


def store(sweep: SweepTransaction, request: KeyedRequest | None, outcome: dict[str, Any]) -> None:
    if request:
        receipt = vars(request) | {"sweep_id": sweep.id, "outcome": outcome}
        sweep.connection.execute(schema.receipts.insert(), receipt)
