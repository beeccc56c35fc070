"""Leases: the right of one process at a time to start, to drive or to mirror a sweep.

A lease lapses when it is not renewed, or at once when its process is seen to be dead. Time for
which the process that looks at a lease was itself frozen does not count, since the holder probably
was too. A driver's writes check its token, so one that has lost its lease can change nothing.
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
from depthsweep.trainers import clock

LIFETIME = clock.patience(20.0)
STARTING = "starting"
"""Held while a `run` finds or makes its sweep, which until then no other process may take."""
BACKUP = "backup"
"""Held while a backup runs, which needs the files of sweeps that are deleted meanwhile."""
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
    started = process_started_at(pid)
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
                    machine=this_machine(),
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
        return {row.name: (row.machine, row.pid) != (this_machine(), os.getpid()) for row in rows}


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
    is_renewed: bool = clock.seconds_since(row.expires_at - LIFETIME) <= LIFETIME
    if row.machine != this_machine():
        return is_renewed
    if not is_renewed and not row.name.startswith(_STARTER):  # Ctrl-Z does not give a sweep away.
        return False
    started = process_started_at(row.pid)
    return started is not None and bool(abs(started - row.process_started_at) < 2)


def process_started_at(pid: int) -> float | None:
    """Tells a process from a later one with the same id. None if there is no such process."""
    # Linux counts from the boot, whose own time changes whenever the wall clock is set.
    origin = psutil.boot_time() if psutil.LINUX else 0.0
    try:
        process = psutil.Process(pid)
        is_dead = process.status() == psutil.STATUS_ZOMBIE
        return None if is_dead else float(process.create_time() - origin)
    except psutil.NoSuchProcess:
        return None


@cache
def this_machine() -> str:
    """Where a process id has meaning: on one host, in one container, until the next boot."""
    namespace, boot = Path("/proc/self/ns/pid"), Path("/proc/sys/kernel/random/boot_id")
    container = namespace.readlink() if namespace.is_symlink() else ""
    return f"{socket.gethostname()}/{container}/{boot.read_text().strip() if boot.exists() else ''}"
