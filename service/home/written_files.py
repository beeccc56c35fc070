"""Hands out the files that a script's runs wrote, or says why they are gone."""

import zipfile
from typing import IO

from depthsweep.service.presentation import schemas
from depthsweep.sweeps.analysis.feasibility import breach
from depthsweep.sweeps.domain.errors import NotFound
from depthsweep.sweeps.domain.jobs import JobId
from depthsweep.sweeps.domain.records import Sweep, Trial
from depthsweep.sweeps.domain.states import TrialState
from depthsweep.sweeps.ledger import reading
from depthsweep.sweeps.ledger.database import Database
from depthsweep.sweeps.spec.model import spec_of
from depthsweep.sweeps.storage import outputs
from depthsweep.sweeps.storage.files import Storage


class WrittenFiles:
    def __init__(self, db: Database, storage_url: str, sweep_id: str) -> None:
        self._db, self._sweep = db, reading.sweep(db, sweep_id)
        self._storage = Storage(storage_url, self._sweep.id)

    def kept(self) -> list[schemas.Outputs]:
        numbers = sorted({job.trial for job in outputs.kept(self._storage)})
        return [run for number in numbers for run in self.of_trial(number) if not run.dropped]

    def of_trial(self, number: int) -> list[schemas.Outputs]:
        """Of each run that wrote anything, and has completed or failed."""
        trial = reading.trial(self._db, self._sweep.id, number)
        return [
            schemas.Outputs(
                trial=number,
                replicate=replicate.index,
                seed=replicate.seed,
                files=found.files,
                dropped=None if found.is_kept else _why_dropped(self._sweep, trial),
                left_out=found.left_out,
                left_out_count=found.left_out_count,
            )
            for replicate in reading.replicates(self._db, self._sweep.id, number)
            if (found := outputs.read(self._storage, JobId(number, replicate.index)))
        ]

    def archive(self, number: int, replicate: int) -> IO[bytes]:
        """A zip, for the caller to close."""
        name = f"replicate {replicate} of trial {number}"
        run = next(
            (outputs for outputs in self.of_trial(number) if outputs.replicate == replicate), None
        )
        if run is None:
            raise NotFound(f"{name} has no outputs")
        if run.dropped:
            raise NotFound(f"the outputs of {name} were dropped: {run.dropped}")
        if file := outputs.open_archive(self._storage, JobId(number, replicate)):
            return file
        raise NotFound(f"the outputs of {name} are missing from the storage, or damaged")


def member(archive: IO[bytes], name: str) -> tuple[IO[bytes], int]:
    """One of its files, and that file's size."""
    files = zipfile.ZipFile(archive)
    if name.endswith("/") or name not in files.namelist():
        raise NotFound(f"the run wrote no file {name!r}")
    return files.open(name), files.getinfo(name).file_size


def _why_dropped(sweep: Sweep, trial: Trial) -> str:
    if not (keep := spec_of(sweep).keep_models):
        return "the spec has keep_models: 0"
    if trial.state is not TrialState.COMPLETE:
        return f"the trial is {trial.state}, and only the best complete ones keep theirs"
    if broken := breach(spec_of(sweep).objective, trial):
        return f"the trial breaks a constraint ({broken})"
    return f"the trial has been outside the best {keep} (keep_models)"
