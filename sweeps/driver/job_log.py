"""A job's log: bounded in size, and copied to the storage as it grows."""

import threading
from collections.abc import Sequence
from contextlib import suppress

from depthsweep.sweeps.domain.errors import StorageError
from depthsweep.sweeps.domain.jobs import JobId
from depthsweep.sweeps.domain.records import Replicate
from depthsweep.sweeps.storage.files import Storage

HEAD_BYTES = 256 * 1024
TAIL_BYTES = 768 * 1024
_GAP = b"\n[... output left out ...]\n"
_FLUSH_SECONDS = 2.0


class JobLog:
    """Keeps the start and the end of what is written. Safe to write to from several threads."""

    def __init__(self, storage: Storage, job: JobId) -> None:
        self._storage = storage
        self._name = _name(job)
        self._text = bytearray(storage.read(self._name) or b"")
        self._lock = threading.Lock()
        self._timer: threading.Timer | None = None

    def write(self, line: str) -> None:
        with self._lock:
            self._text += line.rstrip("\n").encode(errors="replace") + b"\n"
            if len(self._text) > HEAD_BYTES + 2 * TAIL_BYTES:
                self._trim()
            if self._timer is None:
                self._timer = threading.Timer(_FLUSH_SECONDS, self.flush)
                self._timer.daemon = True
                self._timer.start()

    def flush(self) -> None:
        # A full disk is reported by the next checkpoint; the log must not end the job.
        with self._lock, suppress(StorageError):
            if self._timer is not None:
                self._timer.cancel()
                self._timer = None
                self._trim()
                self._storage.write(self._name, bytes(self._text), durable=False)

    def _trim(self) -> None:
        if len(self._text) > HEAD_BYTES + len(_GAP) + TAIL_BYTES:
            self._text[HEAD_BYTES:-TAIL_BYTES] = _GAP


def _name(job: JobId) -> str:
    return f"logs/{job.stem}.txt"


def read_logs(storage: Storage, replicates: Sequence[Replicate]) -> bytes:
    """A trial's log: its jobs' in turn, each with how it ended if its worker could not tell."""
    parts = []
    for replicate in replicates:
        if replicate.index == replicate.job:
            parts.append(text := storage.read(_name(JobId(replicate.trial, replicate.job))) or b"")
            if text and replicate.reason and replicate.reason.encode() not in text:
                parts.append(f"{replicate.state}: {replicate.reason}\n".encode())
    return b"".join(parts)
