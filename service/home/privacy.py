"""Closes the service's folders to the OS users that uploaded code runs as."""

import stat
from pathlib import Path

from depthsweep.service.config.settings import Settings
from depthsweep.sweeps.domain.errors import BadInput, Mistake


def keep_from_others(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if (mode := folder.stat().st_mode) & stat.S_IRWXO:
            folder.chmod(mode & ~stat.S_IRWXO)
    except OSError as error:
        why = f"cannot close {folder} to other users, which must not read it: {error.strerror}"
        raise BadInput(Mistake("", why)) from error


def keep_state_from_others(settings: Settings) -> None:
    keep_from_others(settings.home)
    if "://" not in settings.storage_url:
        keep_from_others(Path(settings.storage_url, "sweeps"))
