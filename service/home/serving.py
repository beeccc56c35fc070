"""Tells a home's other users that a service is running on it, and so runs its sweeps."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

_LOCK, _NOTE = "service.lock", "service.json"


@contextmanager
def announced(home: Path, mlflow_url: str) -> Iterator[None]:
    """The system frees the lock when the service ends, however it ends."""
    lock = FileLock(home / _LOCK)
    with suppress(Timeout):  # Another service on this home has said so already.
        lock.acquire(timeout=0.5)
        with suppress(OSError):  # A full disk must not keep the service from starting.
            (home / _NOTE).write_text(json.dumps({"format": 1, "mlflow_url": mlflow_url}))
    try:
        yield
    finally:
        lock.release()


def has_been_served(home: Path) -> bool:
    return (home / _NOTE).exists()


def is_served(home: Path) -> bool:
    if not has_been_served(home):
        return False
    with suppress(Timeout), FileLock(home / _LOCK, timeout=0):
        return False
    return True


def mlflow_url(home: Path) -> str | None:
    """Of the service that is running on it."""
    with suppress(ValueError):
        return (
            str(json.loads((home / _NOTE).read_text())["mlflow_url"]) if is_served(home) else None
        )
    return None
