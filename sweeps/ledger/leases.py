"""Leases: the right of one process at a time to start, to drive or to mirror a sweep.

A lease lapses when it is not renewed, or at once when its process is seen to be dead. A driver's
writes check its token, so one that has lost its lease can change nothing.
"""

import os
import secrets
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import psutil
import sqlalchemy as sa

from depthsweep.sweeps.domain.errors import Unavailable
from depthsweep.sweeps.domain.states import SweepState
from depthsweep.sweeps.ledger import schema
from depthsweep.sweeps.ledger.database import Database

LIFETIME = 20.0
STARTING = "starting"
"""Held while a `run` finds or makes its sweep, which until then no other process may take."""
_STARTER = "starter/"
L = schema.leases.c
_LOCK = sa.select(schema.leases).where(L.name == sa.bindparam("name")).with_for_update()


@dataclass(frozen=True)
class Lease:
    name: str
    token: str


def driver(sweep_id: str) -> str:
    return f"driver/{sweep_id}"


def starter(sweep_id: str) -> str:
    """Held by the `run` that the sweep belongs to. No other process drives it meanwhile."""
    return _STARTER + sweep_id


def acquire(db: Database, name: str, pid: int) -> Lease | None:
    """Take the lease for a process on this machine; None while another holds it."""
    lease = Lease(name, secrets.token_hex(16))
    started = _started_at(pid)
    if started is None:
        return None
    try:
        with db.writing() as connection:
            row = _row(connection, name)
            if row and _alive(row):
                return None
            if row:
                connection.execute(schema.leases.delete().where(L.token == row.token))
            connection.execute(
                schema.leases.insert().values(
                    name=name,
                    token=lease.token,
                    machine=_machine(),
                    pid=pid,
                    process_started_at=started,
                    expires_at=time.time() + LIFETIME,
                )
            )
    except sa.exc.IntegrityError:
        return None
    return lease


def renew(db: Database, lease: Lease) -> bool:
    update = schema.leases.update().where(L.token == lease.token)
    with db.writing() as connection:
        return connection.execute(update, {"expires_at": time.time() + LIFETIME}).rowcount > 0


def release(db: Database, lease: Lease) -> None:
    with db.writing() as connection:
        connection.execute(schema.leases.delete().where(L.token == lease.token))


def is_mine(connection: sa.Connection, lease: Lease) -> bool:
    """Whether the lease is still ours. If so, it stays ours until the transaction ends."""
    row = _row(connection, lease.name)
    return row is not None and row.token == lease.token


def is_held(connection: sa.Connection, name: str) -> bool:
    row = _row(connection, name)
    return row is not None and _alive(row)


def held(db: Database) -> dict[str, bool]:
    """By name, each with whether another process than this one holds it."""
    with db.reading() as connection:
        rows = filter(_alive, connection.execute(sa.select(schema.leases)))
        return {row.name: (row.machine, row.pid) != (_machine(), os.getpid()) for row in rows}


def remove_unused(db: Database) -> None:
    """Those that a killed process left, on a sweep that was deleted or has no more use for them."""
    sweeps = schema.sweeps.c
    active = sa.select(sweeps.id).where(sweeps.state.in_([s for s in SweepState if s.active]))
    with db.reading() as connection:
        lapsed = [row for row in connection.execute(sa.select(schema.leases)) if not _alive(row)]
        # While the database was down, the holder of an active sweep's lease could not renew it.
        spared = set(connection.scalars(active.where(~sweeps.deleted))) if lapsed else set()
    for row in lapsed:
        if row.name.rpartition("/")[2] not in spared:
            with db.writing() as connection:
                unchanged = L.token == row.token, L.expires_at == row.expires_at
                connection.execute(schema.leases.delete().where(*unchanged))


@contextmanager
def kept_alive(db: Database, lease: Lease, on_loss: Callable[[], object]) -> Iterator[None]:
    """Renew the lease from a thread while the block runs, then release it."""
    done = threading.Event()

    def keep() -> None:
        while not done.wait(LIFETIME / 8):
            with suppress(Unavailable):
                if not renew(db, lease) and not done.is_set():
                    on_loss()

    threading.Thread(target=keep, daemon=True).start()
    try:
        yield
    finally:
        done.set()
        with suppress(Unavailable):
            release(db, lease)


def _row(connection: sa.Connection, name: str) -> sa.Row[*tuple[Any, ...]] | None:
    return connection.execute(_LOCK, {"name": name}).one_or_none()


def _alive(row: sa.Row[*tuple[Any, ...]]) -> bool:
    is_renewed: bool = row.expires_at >= time.time()
    if row.machine != _machine():
        return is_renewed
    if not is_renewed and not row.name.startswith(_STARTER):  # Ctrl-Z does not give a sweep away.
        return False
    started = _started_at(row.pid)
    return started is not None and bool(abs(started - row.process_started_at) < 2)


def _started_at(pid: int) -> float | None:
    try:
        process = psutil.Process(pid)
        return None if process.status() == psutil.STATUS_ZOMBIE else float(process.create_time())
    except psutil.NoSuchProcess:
        return None


@cache
def _machine() -> str:
    """Where a process id has meaning. Containers may share a host name but not their ids."""
    namespace = Path("/proc/self/ns/pid")
    return f"{socket.gethostname()}/{namespace.readlink() if namespace.is_symlink() else ''}"
