"""Takes an ended job's model and outputs to the storage, at once or when that has room again."""

import json
import shutil
import tempfile
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from depthsweep.sweeps.domain.errors import StorageError
from depthsweep.sweeps.domain.jobs import Report
from depthsweep.sweeps.domain.records import FILES_LOST
from depthsweep.sweeps.domain.replicates import split
from depthsweep.sweeps.domain.states import TrialState
from depthsweep.sweeps.driver.failures import storage_fault
from depthsweep.sweeps.driver.messages import Job
from depthsweep.sweeps.storage import outputs, set_aside
from depthsweep.sweeps.storage.files import Storage
from depthsweep.trainers.interface import Training

FORMAT = 1
"""Of a replicate's `unstored`, and of the folder that it names."""
_OUTPUTS, _MODEL, _LEFT_OUT, _STORED = "outputs", "model", "left-out.json", "stored.json"
_RESULT_FIELDS = ("epoch", "metrics", "earlier", "result", "details", "reason", "model_replicate")


class Stored(NamedTuple):
    model: str | None


StoreSetAside = Callable[[Job], Stored | None]
"""Stores the files that a job has set aside. None if they cannot be found."""


@dataclass(frozen=True)
class JobFiles:
    job: Job
    training: Training
    node: str
    scratch: Path | None
    say: Callable[[str], None]

    def store_with(self, result: Report) -> Report:
        """If that fails, a job that would have to train again sets its result aside instead."""
        job, gathered = self.job, None
        try:
            folder = self._gather_outputs()
            if job.keep_model:
                result = self._gather_model(result, folder)
            gathered = folder
            return replace(result, model=_store(job, folder, keep_outputs=job.keep_model))
        except (StorageError, OSError) as error:
            fault = storage_fault(error, self.node, self.scratch)
            if not fault or (self.training.resumable and not job.is_script):
                raise
        unstored = {
            "format": FORMAT,
            "result": {name: getattr(result, name) for name in _RESULT_FIELDS},
            "node": self.node,
            "folder": gathered and set_aside.keep(gathered, job.sweep_id),
        }
        fault += f"; trial {job.id.trial} has finished, and will not be trained again"
        return Report(state=TrialState.PENDING, fault=fault, unstored=unstored)

    def store_outputs_of_failure(self) -> None:
        _store(self.job, self._gather_outputs(), keep_outputs=True)

    def _gather_outputs(self) -> Path:
        folder = Path(tempfile.mkdtemp(dir=self.scratch))
        if self.job.is_script:
            (folder / _OUTPUTS).mkdir()
            if left_out := self.training.export_outputs(folder / _OUTPUTS):
                (folder / _LEFT_OUT).write_text(json.dumps(left_out))
            for why, count in Counter(left_out.values()).items():
                self.say(f"{count:,} of the files that it wrote are not kept: {why}")
        return folder

    def _gather_model(self, report: Report, folder: Path) -> Report:
        """Exports the best replicate's model, and adds that replicate's index to the report."""
        job = self.job
        results = {
            place: split(report.result or report.metrics, place) for place in range(len(job.seeds))
        }
        best = job.objective.best_replicate(results) if job.objective else 0
        (folder / _MODEL).mkdir()
        self.training.export(folder / _MODEL, best)
        return replace(report, model_replicate=job.id.first_replicate + best)


def complete_unstored(job: Job, store: StoreSetAside) -> Report:
    """The result of a job that was trained earlier. It stands even if its files are gone."""
    assert job.unstored
    if job.unstored["format"] > FORMAT:
        raise StorageError("a result was set aside by a newer depthsweep; upgrade this one")
    result = Report(state=TrialState.COMPLETE, **job.unstored["result"])
    if stored := job.unstored["folder"] and store(job):
        return replace(result, model=stored.model)
    lost = f"its files could not be stored, and {job.unstored['node']} no longer has them"
    details = result.details | ({FILES_LOST: True} if job.keep_model else {})
    return replace(result, reason=result.reason or lost, details=details)


def store_from_this_machine(job: Job) -> Stored | None:
    """A note takes the files' place, in case the driver dies before it hears that they are safe."""
    assert job.unstored
    if not set_aside.is_here(folder := Path(job.unstored["folder"])):
        return None
    if not (note := folder / _STORED).exists():
        model = _store(job, folder, keep_outputs=job.keep_model)
        (draft := note.with_suffix(".part")).write_text(json.dumps(model))
        draft.rename(note)
    for name in (_OUTPUTS, _MODEL):
        shutil.rmtree(folder / name, ignore_errors=True)
    return Stored(json.loads(note.read_text()))


def _store(job: Job, folder: Path, *, keep_outputs: bool) -> str | None:
    """Stores what was gathered in the folder. Returns the model's name, if there is a model."""
    storage = Storage(job.storage_url, job.sweep_id)
    if (folder / _OUTPUTS).exists():
        listed = folder / _LEFT_OUT
        left_out = json.loads(listed.read_text()) if listed.exists() else {}
        outputs.store(storage, job.id, folder / _OUTPUTS, left_out, keep=keep_outputs)
    if not any((folder / _MODEL).glob("*")):
        return None
    storage.write_folder(name := f"models/{job.id.stem}.zip", folder / _MODEL)
    return name
