"""Copies a ledger of any known version between databases of either kind."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import sqlalchemy as sa

from depthsweep.sweeps.domain.errors import Conflict, SweepError
from depthsweep.sweeps.ledger.database import Database, upgrade
from depthsweep.sweeps.ledger.schema import VERSION_TABLE, VERSIONS
from depthsweep.trainers.error_text import first_line

LEDGER = "ledger.db"
"""Its name in a home, and in an archive."""


@contextmanager
def copy_errors() -> Iterator[None]:
    try:
        yield
    except sa.exc.DatabaseError as error:
        raise SweepError(f"cannot copy the ledger: {first_line(error.orig or error)}") from error


def copy_ledger(
    db: Database,
    target: sa.Connection,
    *,
    with_secrets: bool,
    begun: Callable[[], None] = lambda: None,
) -> int:
    """Copies one moment into an empty database, and holds up no writer.

    `begun` is called just after that moment. Returns how many sweeps' secrets were left out. They
    never reach the target, so not even its free pages hold them.
    """
    with db.reading() as source:
        source.exec_driver_sql("BEGIN" if db.is_sqlite else "BEGIN ISOLATION LEVEL REPEATABLE READ")
        version = source.scalar(sa.text(f"SELECT version_num FROM {VERSION_TABLE}"))
        begun()
        left_out = 0
        for table in _create_tables(target, version):
            secret = None if with_secrets or table.name != "sweeps" else table.c.get("secrets")
            _copy_table(table, source, target, without=secret)
            if secret is not None:
                left_out = sum(map(bool, source.scalars(sa.select(secret))))
        return left_out


def _create_tables(target: sa.Connection, version: str) -> list[sa.Table]:
    if version not in VERSIONS:
        raise Conflict("the ledger was written by a newer depthsweep; upgrade this one")
    upgrade(target, version)
    tables = sa.MetaData()
    # A restored sign-in might be one that has been ended since.
    left_out = ("leases", "sign_ins", VERSION_TABLE)
    tables.reflect(target, only=lambda name, _: name not in left_out)
    return tables.sorted_tables


def _copy_table(
    table: sa.Table, source: sa.Connection, target: sa.Connection, without: sa.Column[Any] | None
) -> None:
    columns = [column for column in table.c if column is not without]
    # JSON travels as text, which keeps its null apart from SQL's.
    query = sa.select(*(sa.cast(c, sa.Text) if isinstance(c.type, sa.JSON) else c for c in columns))
    target.execute(table.delete())  # What its migration has put there.
    untyped = sa.table(table.name, *(sa.column(column.name) for column in columns))
    for rows in source.execute(query.execution_options(yield_per=1000)).mappings().partitions():
        target.execute(untyped.insert(), [dict(row) for row in rows])
    if target.dialect.name == "postgresql" and (key := table.autoincrement_column) is not None:
        sequence = sa.func.pg_get_serial_sequence(table.name, key.name)
        target.execute(sa.select(sa.func.setval(sequence, sa.func.max(key))))
