"""Lets one machine at a time open the SQLite files of a folder on a network file system.

SQLite's write-ahead log needs memory that its users share, and file locks may hold on one machine
only. So a process first leaves a claim in the folder, and goes on only if it then sees no other
machine's. A claim never lapses with time, since its holder may only be frozen. It is void once its
process is seen to be dead, or once Slurm says that its job has ended.
"""

import fcntl
import json
import os
import random
import secrets
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from depthsweep.service.slurm import commands
from depthsweep.service.slurm.allocation import Run
from depthsweep.service.slurm.commands import Job
from depthsweep.sweeps.domain.errors import Conflict, Unavailable
from depthsweep.sweeps.ledger.leases import process_started_at, this_machine

FORMAT = 1
LAST_WRITES_SECONDS = 5
"""Helpers outlive a killed process by less than this, and so does a job that has lost its claim."""
_FOLDER, _STATUS_AGE = "claims", 10.0
# The pipe closes with no word if the holder is killed. Other machines could not tell.
_GUARDIAN = 'read all_is_well || { sleep "$1"; rm -f -- "$0"; }'


@dataclass(frozen=True, kw_only=True)
class Claim:
    host: str
    machine: str
    pid: int
    started_at: float | None
    job: str | None
    cluster: str | None
    origin: str | None = None
    restarts: int
    format: int = FORMAT

    def is_of_this_host(self) -> bool:
        """Since its last boot. Two clusters may also have nodes of one name."""
        boots = {machine.rpartition("/")[2] for machine in (self.machine, this_machine())}
        return self.host == socket.gethostname() and len(boots) == 1

    def is_void(self) -> bool:
        if self.machine == this_machine():
            started = process_started_at(self.pid)
            return started is None or abs(started - (self.started_at or 0)) >= 2
        if not self.job:
            return self.host == socket.gethostname() and not self.is_of_this_host()
        with suppress(Unavailable):
            job = commands.status(Job(self.job, self.cluster, self.origin), max_age=_STATUS_AGE)
            return job.has_ended_run(self.restarts)
        return False


class Busy(Conflict):
    def __init__(self, what: str, file: Path, claim: Claim) -> None:
        who = f"Slurm job {claim.job}" if claim.job else f"process {claim.pid}"
        super().__init__(
            f"{what} is in use on {claim.host}, by {who}, and only one machine at a time may open "
            f"it. Work on that machine, or wait. If you are sure that it has ended, remove {file}"
        )
        self.file, self.claim = file, claim


@contextmanager
def turn(
    folder: Path, what: str, *, patience: float, alone: bool = False, run: Run | None = None
) -> Iterator[Path]:
    """Gives the claim's file, or raises `Busy`. Unless `alone`, one machine's processes share.

    `what` names the files for the user. `run` is the job whose end would void the claim.
    """
    own = folder / _FOLDER / f"{socket.gethostname()}-{os.getpid()}-{secrets.token_hex(4)}.json"
    own.parent.mkdir(exist_ok=True)
    deadline = time.monotonic() + patience
    while rival := next(_rivals(own, alone), None) or _rival_after_claiming(own, alone, run):
        if time.monotonic() >= deadline:
            raise Busy(what, *rival)
        time.sleep(random.uniform(0.05, 0.3))
    try:
        with _guarded(own):
            _remove_void(own)
            yield own
    finally:
        own.unlink(missing_ok=True)


def is_standing(file: Path) -> bool:
    """Whether that claim is there, and is not void."""
    return any(found == file and not claim.is_void() for found, claim in _claims(file.parent))


def check_has_locks(folder: Path) -> None:
    """SQLite's processes on one machine need them, even though two machines do not."""
    with tempfile.TemporaryFile(dir=folder) as file:
        try:
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            raise Unavailable(
                f"files in {folder} cannot be locked on {socket.gethostname()} ({error.strerror}), "
                "which the ledger needs; give --home a folder on another shared file system"
            ) from error


def _rival_after_claiming(own: Path, alone: bool, run: Run | None) -> tuple[Path, Claim] | None:
    """Of two that claim at once, at least one sees the other, and withdraws."""
    run = run or Run.of_this_process()
    claim = Claim(
        host=socket.gethostname(),
        machine=this_machine(),
        pid=os.getpid(),
        started_at=process_started_at(os.getpid()),
        job=run.job.id if run else None,
        cluster=run.job.cluster if run else None,
        origin=run.job.origin if run else None,
        restarts=run.restarts if run else 0,
    )
    try:
        own.with_suffix(".part").write_text(json.dumps(asdict(claim)))
        own.with_suffix(".part").rename(own)
        rival = next(_rivals(own, alone), None)
    except BaseException:
        own.unlink(missing_ok=True)
        raise
    if rival:
        own.unlink()
    return rival


def _rivals(own: Path, alone: bool) -> Iterator[tuple[Path, Claim]]:
    for file, claim in _claims(own.parent):
        may_share = claim.is_of_this_host() and not alone
        if file != own and not may_share and not claim.is_void():
            yield file, claim


def _remove_void(own: Path) -> None:
    """A job on a node that Slurm has lost may still run. It ends when it misses its claim."""
    void = [(file, claim) for file, claim in _claims(own.parent) if claim.is_void()]
    for file, _ in void:
        file.unlink(missing_ok=True)
    if any(claim.host != socket.gethostname() for _, claim in void):
        time.sleep(LAST_WRITES_SECONDS)


def _claims(folder: Path) -> Iterator[tuple[Path, Claim]]:
    """Opening a folder makes NFS read it afresh."""
    for file in folder.glob("*.json"):
        try:
            fields = json.loads(file.read_bytes())
        except OSError:
            if file in folder.glob("*.json"):
                raise
            continue  # It was given up just now.
        except ValueError:  # A crash of its machine has left it empty.
            continue
        if fields["format"] > FORMAT:
            raise Conflict(f"a newer depthsweep is using {folder.parent}; upgrade this one")
        yield file, Claim(**fields)


@contextmanager
def _guarded(file: Path) -> Iterator[None]:
    guardian = subprocess.Popen(
        ["/bin/sh", "-c", _GUARDIAN, file, str(LAST_WRITES_SECONDS)],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    try:
        yield
    finally:
        guardian.communicate(b"all is well\n")
