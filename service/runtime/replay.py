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
from depthsweep.sweeps.domain.records import FORKED_AT, Role
from depthsweep.sweeps.domain.replicates import split
from depthsweep.sweeps.domain.states import TrialState
from depthsweep.sweeps.driver import checkpoints
from depthsweep.sweeps.driver.failures import why_stopped
from depthsweep.sweeps.driver.messages import MARKER, Job, versions
from depthsweep.sweeps.driver.runner import JobRunner
from depthsweep.sweeps.spec.model import Spec
from depthsweep.sweeps.spec.space import Space
from depthsweep.sweeps.storage.files import Storage
from depthsweep.sweeps.studies.kinds import study_for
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
    commit: str | None = None
    """Set if it runs one of the revisions in `code`."""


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
        for job in _in_segments(sweep, spec, last, lineage):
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
        trainer = trainer.for_sweep(sweep.id, given.secrets, given.packages, given.commit)
        trainer.recipe = replace(trainer.recipe, started_by=given.starter)
    return Job(
        sweep_id=sweep.id,
        id=JobId(trial.number, replicate.index),
        attempt=0,
        trainer=trainer,
        is_script=spec.is_script,
        params=trial.params,
        seeds=(replicate.seed,),
        several_seeds=spec.varies_seed(sweep.amendments, replicate.index, trial.role is Role.RERUN),
        epochs_recorded=0,
        objective=spec.objective_on(data),
        reading=spec.metric.reading,
        best=spec.metric.best,
        validation=spec.validation,
        running_statistics=sweep.running_statistics,
        fold=spec.replication.fold(replicate.index),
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


def _in_segments(
    sweep: schemas.Sweep, spec: Spec, whole: Job, lineage: Sequence[schemas.Trial]
) -> Iterator[Job]:
    """Each is trained as the ancestor that trained it, which hands its checkpoint down."""
    ancestors = {trial.details.get(FORKED_AT, 0): trial for trial in lineage}
    taking_over = [(epoch, trial.params) for epoch, trial in ancestors.items()]
    start, job = 0, whole
    for segment in study_for(spec).segments(Space(spec, whole.trainer, sweep.data), taking_over):
        if trial := ancestors.get(start):
            parent = job.id
            job = replace(job, id=parent._replace(trial=trial.number), is_fork=start > 0)
            if job.is_fork:
                checkpoints.hand_down(Storage(job.storage_url, sweep.id), parent, job.id)
        yield replace(
            job,
            params=segment.params,
            epochs_recorded=start,
            pause_at=segment.pause_at,
            generation_end=segment.last_epoch,
        )
        start = segment.pause_at or 0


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
