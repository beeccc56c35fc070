"""Gives a job the same folder at each of its starts, since checkpoints hold absolute paths."""

import fcntl
import os
import secrets
import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path

PREFIX = "depthsweep-run-"
_TRIES, _TRY_SECONDS = 5, 0.02


@contextmanager
def job_folder(parent: Path, name: str) -> Iterator[Path]:
    """It is locked while in use. A job whose usual folder is in use gets another."""
    remove_abandoned(parent)
    with ExitStack() as stack:
        for attempt in count():
            folder = parent / f"{PREFIX}{name}"
            if attempt >= _TRIES:
                folder = folder.with_name(f"{folder.name}-{secrets.token_hex(4)}")
            # Another job may take a new folder for an abandoned one, just before we lock it.
            with suppress(FileExistsError, BlockingIOError, _Gone):
                folder.mkdir(0o700)
                stack.enter_context(_locked(folder))
                break
            time.sleep(_TRY_SECONDS)
        stack.callback(shutil.rmtree, folder, ignore_errors=True)
        yield folder.resolve()


def remove_abandoned(parent: Path) -> None:
    """The folders of jobs whose workers were killed."""
    for folder in parent.glob(f"{PREFIX}*"):
        with suppress(OSError, _Gone), _locked(folder):
            shutil.rmtree(folder, ignore_errors=True)


class _Gone(Exception):
    """The folder was removed, or is another user's."""


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    try:
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    except FileNotFoundError:
        raise _Gone from None
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        status = os.fstat(descriptor)
        if not status.st_nlink or status.st_uid != os.geteuid():
            raise _Gone
        yield
    finally:
        os.close(descriptor)
