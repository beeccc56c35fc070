"""Removes a data set, but never from under a sweep that has yet to train on it.

A removal holds the store's lock from its look at the ledger until the files are gone. Whatever
queues a sweep holds that lock too, through `data_held`.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from depthsweep.service.config.settings import Settings
from depthsweep.sweeps.domain.errors import Conflict
from depthsweep.sweeps.domain.users import User
from depthsweep.sweeps.ledger import data_use, leases
from depthsweep.sweeps.ledger.database import Database
from depthsweep.trainers.data.dataset import DataInfo
from depthsweep.trainers.data.named import NAMED
from depthsweep.trainers.data.store import DataStore

_MOST_NAMED = 5


def remove(settings: Settings, db: Database, name: str, user: User) -> None:
    """Ended sweeps keep all that they stored, since only training reads the images."""

    def needed_by_others(name: str) -> set[str]:
        if leases.BACKUP in leases.held(db):
            raise Conflict("a backup is being written; remove the data set once that has ended")
        uses = data_use.uses(db)
        if unfinished := [use for use in uses if use.dataset == name and not use.state.ended]:
            raise Conflict(_still_in_use(name, unfinished))
        return {use.fingerprint for use in uses if use.fingerprint and use.dataset != name}

    store = DataStore(settings.home)
    store.remove(name, needed_by_others, owner=user.name, as_admin=user.admin)


def _still_in_use(name: str, uses: list[data_use.DataUse]) -> str:
    named = ", ".join(f"{use.sweep_id} ({use.state})" for use in uses[:_MOST_NAMED])
    if more := len(uses[_MOST_NAMED:]):
        named += f" and {more} more"
    sweeps, them = ("sweep", "it") if len(uses) == 1 else ("sweeps", "them")
    return f"the data set '{name}' is in use by {sweeps} {named}; cancel {them}, or let {them} end"


def why_it_cannot_train(settings: Settings, data: DataInfo | None) -> str | None:
    """None unless a sweep's images have been removed."""
    if data is None or not _is_removable(data) or DataStore(settings.home).has_copy(data):
        return None
    return (
        f"the data set '{data.name}' has been removed, so this sweep cannot train any more; "
        "add the same files again, with the same options, and it can"
    )


@contextmanager
def data_held(settings: Settings, data: DataInfo | None) -> Iterator[None]:
    """For queuing a sweep. Raises `Conflict` if its images are gone, and keeps them meanwhile."""
    if data is None or not _is_removable(data):
        yield
        return
    with DataStore(settings.home).locked(shared=True):
        if why := why_it_cannot_train(settings, data):
            raise Conflict(why)
        yield


def _is_removable(data: DataInfo) -> bool:
    return data.fingerprint is not None and data.name not in NAMED
