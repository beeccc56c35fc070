"""A job's log: bounded in size, and copied to the storage as it grows."""

import re
import threading
from collections.abc import Sequence
from contextlib import suppress

from depthsweep.sweeps.domain.errors import StorageError
from depthsweep.sweeps.domain.jobs import JobId
from depthsweep.sweeps.domain.records import Replicate
from depthsweep.sweeps.domain.replicates import at_fault
from depthsweep.sweeps.storage.files import Storage

HEAD_BYTES = 256 * 1024
TAIL_BYTES = 768 * 1024
_GAP = b"\n[... output left out ...]\n"
_FLUSH_SECONDS = 2.0
_FOLDER = "logs"
_START_LINE = re.compile(r"^starting on \S+ with the seeds \[", re.MULTILINE)


class JobLog:
    """Keeps the start and the end of what is written. Safe to write to from several threads."""

    def __init__(self, storage: Storage, job: JobId, folder: str = _FOLDER) -> None:
        self._storage = storage
        self._name = _name(job, folder)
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


def _name(job: JobId, folder: str = _FOLDER) -> str:
    return f"{folder}/{job.stem}.txt"


def start_line(node: str, seeds: Sequence[int]) -> str:
    """What a job says first, each time that it starts, resumes or is retried."""
    return f"starting on {node} with the seeds {list(seeds)}"


def latest_start(text: str) -> int:
    """Where in a job's log the last `start_line` is."""
    return max((line.start() for line in _START_LINE.finditer(text)), default=0)


def read_log(storage: Storage, replicate: Replicate) -> bytes:
    """The log of the replicate's job, with how that ended if its worker could not tell."""
    log = storage.read(_name(JobId(replicate.trial, replicate.job))) or b""
    if log and replicate.reason:
        text = log.decode(errors="replace")
        if replicate.reason not in text[latest_start(text) :]:
            return log + f"{replicate.state}: {replicate.reason}\n".encode(errors="replace")
    return log


def read_logs(storage: Storage, replicates: Sequence[Replicate]) -> bytes:
    """A trial's log. Of several jobs each has a heading, and the one at fault comes last.

    Otherwise a failed trial's log would end in another seed's `complete`.
    """
    jobs = [replicate for replicate in replicates if replicate.index == replicate.job]
    culprit = at_fault(jobs)
    jobs.sort(key=lambda job: (job is culprit, at_fault([job]) is not None))
    logs = [(job, read_log(storage, job)) for job in jobs]
    if len(jobs) == 1 or not any(log for _, log in logs):
        return b"".join(log for _, log in logs)
    return b"".join(_heading(job, replicates) + log for job, log in logs if log or at_fault([job]))


def _heading(first: Replicate, replicates: Sequence[Replicate]) -> bytes:
    together = [replicate for replicate in replicates if replicate.job == first.job]
    names = ", ".join(f"replicate {r.index} (seed {r.seed})" for r in together)
    ending = " ".join(f"{first.state}: {first.reason}".split()) if first.reason else first.state
    return f"==> {names}: {ending} <==\n".encode(errors="replace")
