"""Connections, transactions and migrations."""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from pydantic_core import from_json

from depthsweep.sweeps.domain.errors import SweepError, Unavailable
from depthsweep.sweeps.ledger.schema import VERSION_TABLE, VERSIONS
from depthsweep.trainers.error_text import first_line

_MIGRATION_LOCK = 0x64737770


class Database:
    """Raises `Unavailable` from any call while the database is down or full.

    `patience` is how many seconds to keep trying to connect. A transaction that has begun is
    never tried again, since its commit may have got through.
    """

    def __init__(self, url: str, patience: float = 0.0) -> None:
        self._patience = patience
        try:
            backend = sa.make_url(url).get_backend_name()
        except (sa.exc.ArgumentError, ValueError):
            backend = None
        if backend not in ("sqlite", "postgresql"):
            raise SweepError("the database's URL must start with sqlite:/// or postgresql://")
        self.is_sqlite = backend == "sqlite"
        self._engine = sa.create_engine(
            url,
            pool_size=10,
            max_overflow=40,
            pool_pre_ping=not self.is_sqlite,
            hide_parameters=True,
            json_serializer=partial(json.dumps, separators=(",", ":")),
            json_deserializer=_parse_json,
            # Only `writing` begins a transaction, which spares each read two round trips.
            connect_args={"timeout": 60, "isolation_level": None}
            if self.is_sqlite
            else {"connect_timeout": 5, "autocommit": True},
        )
        if self.is_sqlite:
            sa.event.listen(self._engine, "connect", _configure_sqlite)

    def _connect(self) -> sa.Connection:
        deadline = time.monotonic() + self._patience
        while True:
            try:
                return self._engine.connect()
            except sa.exc.OperationalError:
                if time.monotonic() >= deadline:
                    raise
                time.sleep(0.5)

    @contextmanager
    def reading(self) -> Iterator[sa.Connection]:
        try:
            with self._connect() as connection:
                yield connection
        except (sa.exc.OperationalError, sa.exc.InterfaceError, sa.exc.TimeoutError) as error:
            cause = first_line(getattr(error, "orig", None) or error)
            raise Unavailable(f"the ledger's database is unavailable: {cause}") from error

    @contextmanager
    def writing(self) -> Iterator[sa.Connection]:
        """One transaction, committed when the block ends."""
        with self.reading() as connection:
            # SQLite refuses at once a reader that turns writer; one that starts as a writer waits.
            connection.exec_driver_sql("BEGIN IMMEDIATE" if self.is_sqlite else "BEGIN")
            yield connection
            connection.commit()

    def migrate(self) -> None:
        """Bring the tables up to date. A ledger from a newer release is refused untouched."""
        try:
            with self.reading() as connection:
                if _version(connection) == VERSIONS[-1]:
                    return
                if self.is_sqlite:
                    connection.exec_driver_sql("PRAGMA journal_mode=WAL")
        except sa.exc.DatabaseError as error:
            raise SweepError(f"the ledger cannot be read: {error.orig}") from error

        with self.writing() as connection:
            if not self.is_sqlite:
                connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
            upgrade(connection, "head")

    def ping(self) -> None:
        with self.reading() as connection:
            connection.execute(sa.select(1))

    def close(self) -> None:
        self._engine.dispose()


def upgrade(connection: sa.Connection, version: str) -> None:
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    scripts = Path(__file__).with_name("migrations")
    config.set_main_option("script_location", str(scripts).replace("%", "%%"))
    command.upgrade(config, version)


def _parse_json(text: str | bytes) -> Any:
    try:
        return from_json(text)
    except ValueError:  # It is the faster, but refuses half of a surrogate pair.
        return json.loads(text)


def _configure_sqlite(connection: Any, _record: object) -> None:
    # SQLite's own knows only ASCII.
    connection.create_function("lower", 1, lambda text: text and text.lower(), deterministic=True)
    connection.execute("PRAGMA foreign_keys=ON")
    connection.execute("PRAGMA synchronous=FULL")
    # Or the log would stay as large as the largest transaction, such as a migration.
    connection.execute(f"PRAGMA journal_size_limit={2**25}")


def _version(connection: sa.Connection) -> str | None:
    if not sa.inspect(connection).has_table(VERSION_TABLE):
        return None
    version: str | None = connection.scalar(sa.text(f"SELECT version_num FROM {VERSION_TABLE}"))
    if version is not None and version not in VERSIONS:
        raise SweepError(
            f"the ledger has version {version}, written by a newer depthsweep; this one reads up "
            f"to version {VERSIONS[-1]}. Upgrade depthsweep. Nothing was changed."
        )
    return version
