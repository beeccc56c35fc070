"""Connections, transactions and migrations."""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from pydantic_core import from_json

from depthsweep.sweeps.domain.errors import SweepError, Unavailable
from depthsweep.sweeps.ledger.schema import VERSION_TABLE, VERSIONS
from depthsweep.trainers import clock
from depthsweep.trainers.error_text import first_line

_MIGRATION_LOCK = 0x64737770
_OTHER_CONNECTIONS = """
    SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()
    AND usename = current_user AND backend_type = 'client backend' AND pid <> pg_backend_pid()"""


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
            json_serializer=json.JSONEncoder(separators=(",", ":")).encode,
            json_deserializer=_parse_json,
            # Only `writing` begins a transaction, which spares each read two round trips.
            connect_args={"timeout": 60, "isolation_level": None}
            if self.is_sqlite
            else {"connect_timeout": 5, "autocommit": True},
        )
        if self.is_sqlite:
            sa.event.listen(self._engine, "connect", _configure_sqlite)

    def _connect(self) -> sa.Connection:
        deadline = clock.now() + self._patience
        while True:
            try:
                return self._engine.connect()
            except sa.exc.OperationalError:
                if clock.now() >= deadline:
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

    def migrate(self, storage_url: str | None = None) -> None:
        """Bring the tables up to date. A ledger from a newer release is refused untouched.

        Give `storage_url` unless this ledger is a scratch copy: a migration may add files there.
        """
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
            upgrade(connection, "head", storage_url)

    def is_outdated_and_in_use(self) -> bool:
        """Whether it is of an earlier release, and another process has it open."""
        try:
            with self.reading() as connection:
                if _version(connection) in (None, VERSIONS[-1]):
                    return False
                if not self.is_sqlite:
                    return bool(connection.scalar(sa.text(_OTHER_CONNECTIONS)))
                try:
                    return not _can_lock_alone(connection)
                finally:
                    connection.invalidate()  # Closing it gives up the lock and the pragmas.
        except sa.exc.DatabaseError as error:
            raise SweepError(f"the ledger cannot be read: {error.orig}") from error

    def ping(self) -> None:
        with self.reading() as connection:
            connection.execute(sa.select(1))

    def close(self) -> None:
        self._engine.dispose()


def upgrade(connection: sa.Connection, version: str, storage_url: str | None = None) -> None:
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection, "storage_url": storage_url})
    scripts = Path(__file__).with_name("migrations")
    config.set_main_option("script_location", str(scripts).replace("%", "%%"))
    command.upgrade(config, version)


def without_lone_surrogates(text: str | bytes) -> bytes:
    """The JSON with "?" for each half of a surrogate pair, which no answer in UTF-8 can carry.

    Specs may not hold one, but a trial's details can, as in the name of a file.
    """
    return json.dumps(json.loads(text), ensure_ascii=False).encode(errors="replace")


def _parse_json(text: str | bytes) -> Any:
    try:
        return from_json(text)
    except ValueError:
        return from_json(without_lone_surrogates(text))


def _configure_sqlite(connection: Any, _record: object) -> None:
    # SQLite's own knows only ASCII.
    connection.create_function("lower", 1, lambda text: text and text.lower(), deterministic=True)
    connection.execute("PRAGMA foreign_keys=ON")
    connection.execute("PRAGMA synchronous=FULL")
    # Or the log would stay as large as the largest transaction, such as a migration.
    connection.execute(f"PRAGMA journal_size_limit={2**25}")


def _can_lock_alone(connection: sa.Connection) -> bool:
    """With a write-ahead log, even an idle connection holds a shared lock on the file."""
    connection.exec_driver_sql("PRAGMA busy_timeout=500")
    connection.exec_driver_sql("PRAGMA locking_mode=EXCLUSIVE")
    try:
        connection.exec_driver_sql("BEGIN EXCLUSIVE")
    except sa.exc.OperationalError as error:
        if not getattr(error.orig, "sqlite_errorname", "").startswith("SQLITE_BUSY"):
            raise
        return False
    return True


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
