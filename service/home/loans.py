"""Lends a home's sweep to a Slurm job, and takes it back once the job has no more use for it.

The job never opens the home's ledger or MLflow's store. It has a ledger of its own in
`slurm/ID/`, so any number of jobs, and whatever runs on the login node, can share one home.
"""

import json
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from pydantic import SecretStr

from depthsweep.service.config.settings import Settings
from depthsweep.service.home import turns
from depthsweep.service.home.ledger import slurm_folder
from depthsweep.service.slurm import commands
from depthsweep.service.slurm.allocation import Run
from depthsweep.service.slurm.commands import Job
from depthsweep.sweeps.domain.errors import Conflict, SweepError, Unavailable
from depthsweep.sweeps.ledger import control, lending, reading
from depthsweep.sweeps.ledger.database import Database
from depthsweep.sweeps.spec.model import spec_of

FORMAT = 1
_STATUS_AGE, _SUBMITTING_SECONDS = 10.0, 60.0


@dataclass(frozen=True, kw_only=True)
class Record:
    """It outlasts the loan, so that more work goes to Slurm in the same way."""

    options: Sequence[str]
    folder: str
    """Where they were given, for the paths among them."""
    job: str | None = None
    """The only job that may open the lent ledger."""
    cluster: str | None = None
    origin: str | None = None
    idle_runs: int = 0
    format: int = FORMAT


class Loan:
    def __init__(self, settings: Settings, sweep_id: str) -> None:
        self.sweep_id, self._home = sweep_id, settings.home
        self.folder = slurm_folder(settings.home) / sweep_id
        self.mailbox = self.folder / "mailbox"
        self.log = settings.home / "logs" / f"slurm-{sweep_id}.log"
        self._ledger, self._record = self.folder / "ledger.db", self.folder / "job.json"
        url = SecretStr(f"sqlite:///{self._ledger}")
        self.settings = settings.model_copy(update={"database_url": url})
        """The home's, but for the ledger."""

    def record(self) -> Record | None:
        """None unless the sweep last ran on Slurm."""
        try:
            fields = json.loads(self._record.read_bytes())
        except FileNotFoundError:
            return None
        if fields["format"] > FORMAT:
            raise Conflict(f"a newer depthsweep submitted sweep {self.sweep_id}; upgrade this one")
        return Record(**fields)

    def job(self) -> Job | None:
        record = self.record()
        return Job(record.job, record.cluster, record.origin) if record and record.job else None

    def keep(self, record: Record) -> None:
        from depthsweep.sweeps.storage.files import replacing  # It loads Arrow.

        with replacing(self._record) as file:
            file.write(json.dumps(asdict(record)).encode())

    def forget(self) -> None:
        """For a sweep that is not lent, and is deleted or runs here from now on."""
        shutil.rmtree(self.folder, ignore_errors=True)

    @contextmanager
    def turn(self, patience: float, run: Run | None = None) -> Iterator[Path]:
        """Whoever opens the lent ledger, or changes the record, has it alone."""
        what = f"the ledger of sweep {self.sweep_id}"
        with turns.turn(self.folder, what, patience=patience, alone=True, run=run) as claim:
            yield claim

    @contextmanager
    def ledger(self) -> Iterator[Database]:
        """During a turn."""
        with closing(Database(self.settings.ledger_url)) as lent:
            lent.migrate(self.settings.storage_url)
            lending.end_leases(lent)
            yield lent

    def submit(self, db: Database, options: Sequence[str], folder: Path) -> Job:
        """For a sweep that the caller keeps from other processes. If this fails, it is paused."""
        self.folder.mkdir(mode=0o700, exist_ok=True)
        self.log.parent.mkdir(exist_ok=True)
        record = Record(options=options, folder=str(folder))
        command = [sys.executable, "-P", "-m", "depthsweep", "slurm-job", self.sweep_id]
        command += ["--home", str(self._home)]
        with self.turn(_SUBMITTING_SECONDS):
            if self.sweep_id in lending.lent_sweeps(db):
                raise Conflict(f"sweep {self.sweep_id} has just been submitted by another process")
            self.keep(record)
            self._lend(db)
            try:
                self.keep(record := replace(record, origin=commands.this_cluster()))
                name = f"depthsweep-{self.sweep_id}"
                job = commands.submit(command, options, name=name, log=self.log, folder=folder)
            except SweepError as error:
                self.settle(db, f"it could not be submitted: {error}")
                raise
            self.keep(replace(record, job=job.id, cluster=job.cluster))
        return job

    def _lend(self, db: Database) -> None:
        self._remove_ledger()
        control.park(db, self.sweep_id, None)
        warm_starts = spec_of(reading.sweep(db, self.sweep_id)).warm_starts
        sources = [source for source in warm_starts if isinstance(source, str)]
        reason = f"it is with Slurm, and `depthsweep show {self.sweep_id}` tells how far it is"
        with self.ledger() as lent:
            lending.lend(db, lent, self.sweep_id, sources, reason)

    def settle(self, db: Database, why_no_job: str = "its submission was cut short") -> bool:
        """During a turn: take the sweep back unless its job has yet to run. True if it is back."""
        if self.sweep_id not in lending.lent_sweeps(db):
            return True
        record, job = self.record(), self.job()
        if not (record and self._ledger.exists()):
            raise Conflict(f"sweep {self.sweep_id} is with Slurm, but {self._ledger} is gone")
        with self.ledger() as lent:
            if reading.sweep(lent, self.sweep_id).state.active:
                self._park(lent, job, why_no_job)
            if reading.sweep(lent, self.sweep_id).state.active:
                return False
            self.keep(replace(record, job=None))  # First, so that no job can start on old rows.
            lending.take_back(db, lent, self.sweep_id)
        self._remove_ledger()
        with suppress(Unavailable):  # If it starts after all, it finds nothing to do.
            if job:
                commands.cancel_if_pending(job)
        return True

    def _park(self, lent: Database, job: Job | None, why_no_job: str) -> None:
        """Say what the sweep waits for, or pause it if no job will come."""
        reason, is_over = why_no_job, True
        if job:
            try:
                status = commands.status(job, max_age=_STATUS_AGE)
            except Unavailable as error:
                reason, is_over = str(error), False
            else:
                reason, is_over = self._describe(job, status), status.is_over
        sweep = reading.sweep(lent, self.sweep_id)
        if (sweep.state, sweep.reason) != ("queued", reason):
            control.park(lent, self.sweep_id, reason)
        if is_over and reading.sweep(lent, self.sweep_id).state.active:
            control.pause(lent, self.sweep_id, reason)

    def _describe(self, job: Job, status: commands.JobStatus) -> str:
        if status.is_over:
            how = "" if status.state == commands.FORGOTTEN else f" as {status.state}"
            cure = f"`depthsweep resume {self.sweep_id}` submits it again"
            return f"Slurm job {job.id} ended{how} before the sweep did; see {self.log}; {cure}"
        why = status.reason if status.state == "PENDING" else None
        return f"waiting for Slurm job {job.id}" + (f": {why}" if why else "")

    def _remove_ledger(self) -> None:
        for file in self.folder.glob(f"{self._ledger.name}*"):
            file.unlink()


def settle_all(settings: Settings, db: Database) -> None:
    """Take back each sweep whose job has left it. One that cannot be must not close the home."""
    for sweep_id in lending.lent_sweeps(db):
        loan = Loan(settings, sweep_id)
        with suppress(SweepError, OSError), loan.turn(patience=0):
            loan.settle(db)
