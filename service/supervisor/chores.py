"""What follows a sweep's end, and the watch on the disk."""

import logging
import shutil
import time
from contextlib import suppress
from pathlib import Path

import httpx

from depthsweep.service.config.settings import Settings
from depthsweep.service.presentation import schemas
from depthsweep.service.submission.submission import webhook_allowed
from depthsweep.sweeps.domain.errors import Conflict, NotFound
from depthsweep.sweeps.driver import checkpoints
from depthsweep.sweeps.ledger import control, leases, outbox, reading
from depthsweep.sweeps.ledger.database import Database
from depthsweep.sweeps.storage import set_aside
from depthsweep.sweeps.storage.files import Storage

RESERVE_BYTES = 32 * 2**20
_LAST_WRITES_SECONDS = 3.0
_ABANDONED_SECONDS = 86_400.0
log = logging.getLogger(__name__)


def remove_checkpoints(settings: Settings, db: Database) -> None:
    """Of sweeps that ended a moment ago: a cancelled job's worker may still have been saving.

    What a retry would go on from is kept.
    """
    leases.remove_unused(db)
    for sweep_id in outbox.sweeps_to_clean_up(db, time.time() - _LAST_WRITES_SECONDS):
        storage = Storage(settings.storage_url, sweep_id)
        failed = reading.trials_with_failures(db, sweep_id)
        kept = {f"{checkpoints.FOLDER}/{number}" for number in failed}
        for folder in {*storage.names(checkpoints.FOLDER)} - kept if kept else [checkpoints.FOLDER]:
            storage.remove(folder)
        storage.remove_drafts()
        set_aside.remove(sweep_id)
        _remove_abandoned_data(settings.home / "datasets")
        outbox.mark_sweep(db, sweep_id, needs_cleanup=False)


def _remove_abandoned_data(root: Path) -> None:
    """What a killed upload or download left. Only its age tells it from another service's work."""
    for path in (*root.glob(".incoming-*"), *root.glob("[!.]*/.*.part")):
        with suppress(OSError):  # Its owner, or another service, has just removed it.
            written_at = max(entry.lstat().st_mtime for entry in (path, *path.rglob("*")))
            if time.time() - written_at > _ABANDONED_SECONDS:
                (shutil.rmtree if path.is_dir() else Path.unlink)(path)


def pause_if_disk_is_full(settings: Settings, db: Database, only: str | None) -> None:
    """While there is still room for the ledger to record why."""
    free = shutil.disk_usage(settings.home).free
    if free >= RESERVE_BYTES:
        return
    reason = f"the disk is full: {free // 2**20} MiB are left in {settings.home}; free some space"
    for sweep in reading.active_sweeps(db):
        if only in (None, sweep.id):
            with suppress(Conflict, NotFound):
                control.pause(db, sweep.id, reason)


def call_webhooks(settings: Settings, db: Database, only: str | None, mlflow_url: str) -> None:
    for sweep_id, url in outbox.due_webhooks(db, only):
        if not webhook_allowed(settings, url):
            log.warning("a webhook's host is no longer allowed", extra={"sweep": sweep_id})
            continue
        sweep = schemas.Sweep.of(reading.sweep(db, sweep_id), mlflow_url)
        try:
            # No redirect is followed, and no more than the status is read.
            body = sweep.model_dump(mode="json")
            with httpx.stream("POST", url, json=body, timeout=10) as response:
                trouble = None if response.is_success else f"status {response.status_code}"
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            trouble = type(error).__name__  # Its text may hold the address.
        if trouble:
            log.warning("a webhook failed", extra={"sweep": sweep_id, "cause": trouble})
        else:
            outbox.mark_sweep(db, sweep_id, notify_at=None)
