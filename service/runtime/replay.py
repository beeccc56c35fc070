"""Repeats one run of a sweep in this process, as a worker ran it. Nothing is stored."""

import io
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import chdir, closing
from dataclasses import dataclass, field, replace

from depthsweep.service.presentation import schemas
from depthsweep.sweeps.domain.errors import SweepError
from depthsweep.sweeps.domain.hardware import Resources
from depthsweep.sweeps.domain.jobs import JobId, Report
from depthsweep.sweeps.domain.lineage import FORKED_AT
from depthsweep.sweeps.domain.replicates import split
from depthsweep.sweeps.domain.states import TrialState
from depthsweep.sweeps.driver.failures import why_stopped
from depthsweep.sweeps.driver.messages import MARKER, Job, versions
from depthsweep.sweeps.driver.runner import JobRunner
from depthsweep.sweeps.spec.model import Spec
from depthsweep.sweeps.storage.files import Storage
from depthsweep.trainers.data.dataset import Dataset
from depthsweep.trainers.script.environments.recipe import Packages
from depthsweep.trainers.script.environments.starter import Starter
from depthsweep.trainers.script.trainer import ScriptTrainer

_MOST_STARTS = 3


@dataclass(frozen=True, kw_only=True)
class Ingredients:
    """All that a run depends on but its parameters and its seed."""

    data: Dataset | None = None
    code: bytes | None = None
    starter: Starter | None = None
    secrets: Mapping[str, str] = field(default_factory=dict, repr=False)
    packages: Packages | None = None


class _AudibleRunner(JobRunner):
    def __init__(self, job: Job, data: Dataset | None, say: Callable[[str], None]) -> None:
        super().__init__(job, data, signal=lambda: None)
        self._tell = say

    def _say(self, line: str) -> None:
        self._tell(line.rstrip("\n"))


def replay(
    sweep: schemas.Sweep,
    lineage: Sequence[schemas.Trial],
    replicate: schemas.Replicate,
    given: Ingredients,
    say: Callable[[str], None],
) -> dict[str, float]:
    """Returns its result. `lineage` ends with its trial, after those that it was forked from."""
    spec = Spec.from_json(sweep.spec)
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        if given.code:
            zipfile.ZipFile(io.BytesIO(given.code)).extractall()
        last = _job(sweep, spec, lineage[-1], replicate, given, storage_url=f"{folder}/storage")
        Storage(last.storage_url, sweep.id).write(MARKER, b"", durable=False)
        for job in _generations(spec, last, lineage) if spec.pbt else [last]:
            report = _run(job, given.data, say)
    return split(report.result or report.metrics, 0)


def _job(
    sweep: schemas.Sweep,
    spec: Spec,
    trial: schemas.Trial,
    replicate: schemas.Replicate,
    given: Ingredients,
    storage_url: str,
) -> Job:
    trainer, data = spec.make_trainer(), sweep.data
    if isinstance(trainer, ScriptTrainer):
        trainer = trainer.for_sweep(sweep.id, given.secrets, given.packages)
        trainer.recipe = replace(trainer.recipe, started_by=given.starter)
    has_no_validation = data and not (spec.validation or spec.folds or "val" in data.sizes)
    return Job(
        sweep_id=sweep.id,
        id=JobId(trial.number, replicate.index),
        attempt=0,
        trainer=trainer,
        is_script=spec.is_script,
        params=trial.params,
        seeds=(replicate.seed,),
        several_seeds=spec.varies_seed(
            sweep.amendments, replicate.index, trial.confirms is not None
        ),
        epochs_recorded=0,
        objective=None if has_no_validation else spec.objective,
        reading=spec.metric.reading,
        best=spec.metric.best,
        validation=spec.validation,
        folds=spec.folds,
        resources=Resources(spec.resources.cpus, _gpus(spec), spec.resources.processes or 1),
        may_have_gpu=False,
        packed=False,
        alone_until=None,
        timeout=None,
        keep_model=False,
        storage_url=storage_url,
        checkpoint_seconds=float("inf"),
        versions=versions(),
    )


def _gpus(spec: Spec) -> float:
    if spec.resources.gpus != "auto":
        return spec.resources.gpus
    if spec.is_script:  # Its libraries need not be ours.
        return float(bool(shutil.which("nvidia-smi")))
    import torch

    return float(torch.cuda.is_available())


def _generations(spec: Spec, last: Job, lineage: Sequence[schemas.Trial]) -> Iterator[Job]:
    """Each trains with the values of the ancestor that trained it."""
    assert spec.pbt
    every, name = spec.pbt.every, spec.pbt.epochs_parameter
    epochs = last.trainer.epochs(last.params) or last.params[name]
    for start in range(0, epochs, every):
        trial = [one for one in lineage if one.details.get(FORKED_AT, 0) <= start][-1]
        end = min(start + every, epochs)
        yield replace(
            last,
            params=trial.params | ({name: end} if spec.is_script else {}),
            epochs_recorded=start,
            pause_at=end if end < epochs else None,
            generation_end=end,
            is_fork=FORKED_AT in trial.details,
        )


def _run(job: Job, data: Dataset | None, say: Callable[[str], None]) -> Report:
    """To its end, or to that of its generation. A script may have to start over."""
    for _ in range(_MOST_STARTS):
        with closing(_AudibleRunner(job, data, say)) as runner:
            while (report := runner.step()).state is TrialState.RUNNING:
                pass
        if report.state is TrialState.COMPLETE or (job.pause_at and report.details):
            return report
        if report.state is not TrialState.PENDING or why_stopped(report):
            break
    raise SweepError(f"the run did not complete: {why_stopped(report) or 'it kept starting over'}")
