"""Copies a ledger of any known version between databases of either kind."""

from contextlib import closing

import sqlalchemy as sa

from depthsweep.sweeps.domain.errors import Conflict, SweepError
from depthsweep.sweeps.ledger.database import Database, upgrade
from depthsweep.sweeps.ledger.schema import VERSION_TABLE, VERSIONS
from depthsweep.trainers.error_text import first_line


def copy_ledger(source_url: str, target_url: str) -> None:
    """Copies one moment, in one transaction, and holds up no writer. Leases are left out."""
    try:
        with closing(Database(source_url)) as old, closing(Database(target_url)) as new:
            with new.reading() as target:
                if sa.inspect(target).get_table_names():
                    raise Conflict("the database has tables already; restore into an empty one")
                if new.is_sqlite:
                    target.exec_driver_sql("PRAGMA journal_mode=WAL")
            with old.reading() as source, new.writing() as target:
                isolation = "" if old.is_sqlite else "ISOLATION LEVEL REPEATABLE READ"
                source.exec_driver_sql(f"BEGIN {isolation}")
                for table in _create_tables(source, target):
                    _copy_table(table, source, target)
    except sa.exc.DatabaseError as error:
        raise SweepError(f"cannot copy the ledger: {first_line(error.orig or error)}") from error


def _create_tables(source: sa.Connection, target: sa.Connection) -> list[sa.Table]:
    version = source.scalar(sa.text(f"SELECT version_num FROM {VERSION_TABLE}"))
    if version not in VERSIONS:
        raise Conflict("the ledger was written by a newer depthsweep; upgrade this one")
    upgrade(target, version)
    tables = sa.MetaData()
    tables.reflect(target, only=lambda name, _: name not in ("leases", VERSION_TABLE))
    return tables.sorted_tables


def _copy_table(table: sa.Table, source: sa.Connection, target: sa.Connection) -> None:
    # JSON travels as text, which keeps its null apart from SQL's.
    query = sa.select(*(sa.cast(c, sa.Text) if isinstance(c.type, sa.JSON) else c for c in table.c))
    target.execute(table.delete())  # What its migration has put there.
    untyped = sa.table(table.name, *map(sa.column, table.c.keys()))
    for rows in source.execute(query.execution_options(yield_per=1000)).mappings().partitions():
        target.execute(untyped.insert(), [dict(row) for row in rows])
    if target.dialect.name == "postgresql" and (key := table.autoincrement_column) is not None:
        sequence = sa.func.pg_get_serial_sequence(table.name, key.name)
        target.execute(sa.select(sa.func.setval(sequence, sa.func.max(key))))
