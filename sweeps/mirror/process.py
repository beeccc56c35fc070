"""The mirror's helper process. It is apart from the service, whose answers it would slow."""

import logging
import os
import re
import threading
import time
from contextlib import suppress
from importlib import import_module
from pathlib import Path

from filelock import FileLock

from depthsweep.sweeps.domain.errors import NotFound, Unavailable
from depthsweep.sweeps.ledger import leases, outbox, reading
from depthsweep.sweeps.ledger.database import Database
from depthsweep.sweeps.mirror.sync import Mirror
from depthsweep.sweeps.mirror.tracking import Tracking
from depthsweep.sweeps.processes import lifeline
from depthsweep.sweeps.processes.imports import quick_imports
from depthsweep.sweeps.processes.messages import MirrorOrders, Status
from depthsweep.trainers.error_text import first_line
from depthsweep.trainers.orphans import end_own_group

_ROUND_SECONDS = 0.5
_REST_SECONDS = 10.0
"""Between copies of a sweep that is training. Each has a cost of its own, however little is new."""
_RETRY_SECONDS = 5.0
_NICENESS = 7
_FOR_THE_REPORT = ("depthsweep.sweeps.report.figures.curves", "sklearn.ensemble")
"""Imported ahead, rather than while the user waits at a sweep's end."""


def mirror_sweep(db: Database, mirror: Mirror, sweep_id: str, deleted: bool) -> None:
    if deleted and leases.driver(sweep_id) in leases.held(db):
        return
    lease = leases.acquire(db, f"mirror/{sweep_id}", os.getpid())
    if lease is not None:
        with leases.kept_alive(db, lease, on_loss=end_own_group), suppress(NotFound):
            (mirror.remove if deleted else mirror.sync)(sweep_id)


def sync_loop(orders: MirrorOrders, leaving: threading.Event) -> None:
    home = orders.home
    db = Database(orders.database_url)
    artifacts = home / "mlartifacts" if orders.own_store else None
    # Opening a new SQLite store makes its tables, which two processes must not do at once.
    with FileLock(home / "mlflow.lock"), quick_imports():
        tracking = Tracking(orders.tracking_uri, artifacts)
    mirror = Mirror(db, tracking, orders.storage_url, home / "results")
    lifeline.tell(Status(working=True))
    with quick_imports():
        for name in _FOR_THE_REPORT:
            import_module(name)
    give_way()
    retry_at: dict[str, float] = {}
    copied_at: dict[str, float] = {}
    last_round = False
    while not last_round:
        last_round = leaving.wait(_ROUND_SECONDS)
        copied_at = {
            id: at for id, at in copied_at.items() if time.monotonic() < at + _REST_SECONDS
        }
        for sweep_id, deleted in _behind(db, orders.only):
            if time.monotonic() < retry_at.get(sweep_id, 0):
                continue
            try:
                if sweep_id in copied_at and not last_round and _is_active(db, sweep_id):
                    continue
                mirror_sweep(db, mirror, sweep_id, deleted)
                copied_at[sweep_id] = time.monotonic()
                if retry_at.pop(sweep_id, None):
                    lifeline.tell(Status(working=True))
            except Exception as error:
                cause = describe(error)
                logging.warning("sweep %s is not mirrored yet: %s", sweep_id, cause)
                lifeline.tell(Status(working=True, error=cause))
                retry_at[sweep_id] = time.monotonic() + _RETRY_SECONDS


def give_way() -> None:
    """On a full machine, starting trials comes before copying them. Nothing is lost by waiting."""
    os.nice(_NICENESS)
    # Linux may share the cores between sessions first, and each helper has one of its own.
    if os.getsid(0) == os.getpid():
        with suppress(OSError):
            Path("/proc/self/autogroup").write_text(str(_NICENESS))


def describe(error: Exception) -> str:
    """One line, without the password that MLflow quotes as part of its address."""
    return first_line(re.sub(r"://[^/\s]*@", "://", str(error)), 300)


def _is_active(db: Database, sweep_id: str) -> bool:
    with suppress(NotFound):
        return reading.sweep(db, sweep_id).state.active
    return False


def _behind(db: Database, only: str | None) -> list[tuple[str, bool]]:
    with suppress(Unavailable):
        return [row for row in outbox.unmirrored_sweeps(db) if only in (None, row[0])]
    return []


def main() -> None:
    sync_loop(*lifeline.attach(MirrorOrders, grace=10))
    end_own_group()  # Python's own exit would spend a second on taking the modules apart.
