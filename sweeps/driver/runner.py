"""The life of one job on a worker: start or restore, train an epoch a step, save, finish."""

import json
import math
import shutil
import socket
import tempfile
import time
import traceback
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from statistics import fmean
from typing import Any

from depthsweep.sweeps.domain.constraints import MODEL_SIZE
from depthsweep.sweeps.domain.errors import StorageError
from depthsweep.sweeps.domain.hardware import GpuFault
from depthsweep.sweeps.domain.jobs import Report
from depthsweep.sweeps.domain.lineage import PAUSED_AT
from depthsweep.sweeps.domain.replicates import join, split
from depthsweep.sweeps.domain.states import TrialState
from depthsweep.sweeps.driver.checkpoints import Checkpoints, Position
from depthsweep.sweeps.driver.failures import CheckGpus, report_of, why_stopped
from depthsweep.sweeps.driver.job_log import JobLog
from depthsweep.sweeps.driver.messages import MARKER, Job, Signal, versions
from depthsweep.sweeps.storage import outputs
from depthsweep.sweeps.storage.files import Storage
from depthsweep.sweeps.storage.steps import StepLog
from depthsweep.trainers.best_epoch import BestEpoch
from depthsweep.trainers.data.dataset import Dataset
from depthsweep.trainers.expression_goal import ExpressionGoal
from depthsweep.trainers.interface import (
    FLAW,
    Context,
    Crashed,
    Diverged,
    Failed,
    Fold,
    Host,
    Interrupted,
    Metrics,
    Outlook,
    StartOver,
    Training,
)
from depthsweep.trainers.recent_reports import RecentReports
from depthsweep.trainers.script.environments.recipe import Preparing

_MOST_EPOCHS, _SAID_EPOCHS = 5000, 20
"""Of those that come at once: how many are recorded together, and written to the log."""
_WORK_PER_SAVE = 10


class _WrongNode(Exception):
    """This node cannot train the sweep as the others do."""


class JobRunner:
    """`signal` tells what the driver wants of this job just now."""

    def __init__(
        self,
        job: Job,
        data: Dataset | None,
        signal: Callable[[], Signal | None],
        node: str = "",
        scratch_parent: Path | None = None,
        hosts: Sequence[Host] = (),
        check_gpus: CheckGpus = lambda open_here: [],
    ) -> None:
        self._job = job
        self._data = data
        self._signal = signal
        self._node = node or socket.gethostname()
        self._scratch_parent = scratch_parent
        self._hosts, self._check_gpus = hosts, check_gpus
        self._training: Training | None = None
        self._log: JobLog | None = None
        self._steps: StepLog | None = None
        self._scratch: Path | None = None
        self._checkpoints: Checkpoints | None = None
        self._position, self._save_seconds = Position(), 0.0
        self._saved_at = self._step_began = time.monotonic()

    @property
    def seconds_left(self) -> float:
        return (self._job.seconds_allowed or math.inf) - self._seconds_spent

    @property
    def _seconds_spent(self) -> float:
        return self._position.seconds + time.monotonic() - self._step_began

    def step(self) -> Report:
        """Never raises: whatever happens to the job is in the report."""
        if not (self._training and self._training.runs_between_calls):
            self._step_began = time.monotonic()
        try:
            report = self._step()
        except Preparing as busy:
            report = self._preparing(busy)
        except (StorageError, _WrongNode) as error:
            report = Report(state=TrialState.PENDING, fault=f"node {self._node}: {error}")
        except Diverged as error:
            report = Report(state=TrialState.DIVERGED, reason=str(error) or "the loss diverged")
        except (Exception, SystemExit) as error:
            if not isinstance(error, Failed):
                self._say(traceback.format_exc())
            if isinstance(error, Failed) and not isinstance(error, Crashed):
                with suppress(Failed, OSError, StorageError):  # Its own failure is the news.
                    self._keep_outputs(keep=True)
            report = report_of(error, self._job, self._node, self._scratch, self._gpu_faults)
            if report.ends_worker and not self._job.is_script:
                # Freeing what a broken CUDA context holds can abort the process.
                self._abandoned, self._training = (self._training, error), None
        seconds = time.monotonic() - self._step_began
        self._position = replace(self._position, seconds=self._seconds_spent)
        self._step_began = time.monotonic()
        report = replace(
            report,
            seconds=seconds,
            seconds_left=self.seconds_left if self._job.timeout else None,
            checkpoint=self._checkpoints.newest if self._checkpoints else None,
        )
        if report.state is not TrialState.RUNNING:
            why = why_stopped(report)
            word = "stopped, to go on later" if report.state is TrialState.PENDING else report.state
            self._say(f"{word}: {why}" if why else word)
            self.close()
        return report

    def _preparing(self, busy: Preparing) -> Report:
        """This is no training time. Only the job that builds has work to lose by giving way."""
        self._step_began = time.monotonic()
        if self._signal() is Signal.YIELD and not busy.building:
            return Report(state=TrialState.PENDING)
        return Report(preparing=busy.doing, packages=busy.packages, resumable=not busy.building)

    def _gpu_faults(self, open_here: bool) -> list[GpuFault]:
        if self._job.is_script:  # While it lives, a GPU in exclusive mode would not open.
            self._close_training()
        return self._check_gpus(open_here)

    def _close_training(self) -> None:
        training, self._training = self._training, None
        try:
            if training is not None:
                training.close()
        except Exception:
            self._say(traceback.format_exc())

    def close(self) -> None:
        self._close_training()
        for log in (self._log, self._steps):
            if log is not None:
                log.flush()
        if self._scratch is not None:
            shutil.rmtree(self._scratch, ignore_errors=True)

    def _step(self) -> Report:
        job = self._job
        last_epoch, resumed = job.trainer.epochs(job.params), self._training is None
        training = self._training or self._start()
        if resumed and job.epochs_recorded < self._position.epoch != last_epoch:
            return self._report(training, self._position.epoch)
        try:
            # A script ends its generation itself.
            if job.pause_at and not job.is_script and self._position.epoch >= job.pause_at:
                return self._pause(training)
            if self._position.epoch != last_epoch:
                trained = self._train_epoch(training)
                if trained and self._position.epoch != last_epoch:
                    return self._report(training, self._position.epoch)
            if job.pause_at:
                return self._pause(training)
            # The last epoch is told with the final values, so that it is never pruned.
            return self._finish(
                training, last_epoch if self._position.epoch == last_epoch else None
            )
        except Interrupted:
            if self._is_behind_and_goes_on():
                return Report(state=TrialState.PENDING, outlook=Outlook.GOES_ON)
            self._save()
            if self.seconds_left <= 0:
                raise Failed(job.timed_out) from None
            return Report(state=TrialState.PENDING)
        except StartOver as cause:
            assert self._checkpoints
            self._say(f"{cause}, so it starts over in a clean folder")
            self._checkpoints.discard()
            return Report(state=TrialState.PENDING)

    def _pause(self, training: Training) -> Report:
        if not training.has_state:
            raise Failed("it saved no checkpoint, which pbt needs to go on and to fork")
        job, epochs = self._job, self._position.epoch
        if not epochs or (not job.epochs_recorded and epochs > (job.pause_at or 0) + 1):
            raise Failed(
                f"it was to train until epoch {job.pause_at}, and reported {epochs} epochs; "
                "under pbt a script must report its goal once an epoch, and end where it is told"
            )
        self._save()
        return Report(state=TrialState.PENDING, details={PAUSED_AT: job.pause_at})

    def _train_epoch(self, training: Training) -> bool:
        """False if the trainer had no more."""
        alone_until = self._job.alone_until
        if self._should_stop() or (alone_until is not None and self._position.epoch > alone_until):
            raise Interrupted
        if (metrics := training.train_epoch()) is None:
            return False
        more = (training.train_epoch() or {} for _ in range(min(training.backlog, _MOST_EPOCHS)))
        *earlier, metrics = epochs = [self._measured(training, one) for one in (metrics, *more)]
        epoch = self._position.epoch + len(epochs)
        for number, one in list(enumerate(epochs, self._position.epoch + 1))[-_SAID_EPOCHS:]:
            self._say(f"epoch {number}: {_means(one)}")
        kept = self._best_epochs(training, epochs) or self._recent_reports(training, epochs)
        best = [vars(one) for one in kept]
        self._position = replace(
            self._position, epoch=epoch, metrics=metrics, earlier=earlier, best=best
        )
        # Counting the next epoch in, so that no crash costs more than one epoch or this long.
        self._save_if_due(ahead=time.monotonic() - self._step_began)
        return True

    def _best_epochs(self, training: Training, further: Sequence[Metrics] = ()) -> list[BestEpoch]:
        job = self._job
        if not (job.best and job.objective) or training.picks_best_epoch:
            return []
        best = [BestEpoch(**one) for one in self._position.best] or [BestEpoch() for _ in job.seeds]
        for metrics in further:
            goal = job.objective.metric
            best = [one.after(split(metrics, k), goal, job.best) for k, one in enumerate(best)]
        return best

    def _recent_reports(
        self, training: Training, further: Sequence[Metrics] = ()
    ) -> list[RecentReports]:
        job = self._job
        if not (job.reading.mean_of and job.objective) or training.picks_best_epoch:
            return []
        recent = [RecentReports(**one) for one in self._position.best or [{}] * len(job.seeds)]
        for metrics in further:
            for own, value in zip(recent, metrics.get(job.objective.metric, ()), strict=False):
                own.add(value, job.reading)
        return recent

    def _measured(self, training: Training, metrics: Metrics) -> Metrics:
        return self._with_goal(training, _checked(metrics, self._job))

    def _with_goal(self, training: Training, metrics: Metrics) -> Metrics:
        """A script's training works `metric.expression` out itself, since that ends its epochs."""
        job = self._job
        if not (job.reading.expression and job.objective) or job.is_script:
            return metrics
        goal = ExpressionGoal(job.reading.expression, job.params)
        return goal.added_to(metrics, job.objective.metric, training.details())

    def _start(self) -> Training:
        job = self._job
        self._storage = Storage(job.storage_url, job.sweep_id)
        self._check_node()
        self._log = JobLog(self._storage, job.id)
        self._steps = StepLog(self._storage, job.id.stem)
        try:
            self._scratch = Path(tempfile.mkdtemp("", "depthsweep-job-", self._scratch_parent))
        except OSError as error:
            raise StorageError(f"cannot make a temporary folder: {error}") from error
        self._say(f"starting on {self._node} with the seeds {list(job.seeds)}")
        context = Context(
            seeds=job.seeds,
            trial=job.id.trial,
            first_replicate=job.id.first_replicate,
            several_seeds=job.several_seeds,
            data=self._data,
            validation=job.validation,
            fold=Fold(job.id.first_replicate, job.folds) if job.folds else None,
            goes_on=job.pause_at is not None,
            generation_end=job.generation_end,
            metric=job.objective.metric if job.objective else None,
            reading=replace(
                job.reading, needed=(*job.objective.needs[1:],) if job.objective else ()
            ),
            best=job.best,
            scratch=self._scratch,
            threads=max(1, int(job.resources.cpus)),
            gpus=job.resources.gpus,
            hosts=self._hosts,
            log=self._say,
            log_step=self._steps.add,
            should_stop=self._should_stop,
            checkpoint=self._save_if_due,
        )
        self._training = training = job.trainer.start(job.params, context)
        self._checkpoints = Checkpoints(self._storage, job.id, self._scratch / "checkpoint")
        self._position, damaged = self._checkpoints.restore(training)
        if job.is_fork and self._checkpoints.newest is None:
            raise Failed("the checkpoint that it was forked from is lost")
        if self._position.attempt != job.attempt:  # A retry has its whole timeout again.
            self._position = replace(self._position, attempt=job.attempt, seconds=0.0)
        for name in damaged:
            self._say(f"passing over the damaged checkpoint {name}")
        if self._position.epoch:
            self._say(f"going on from the checkpoint of epoch {self._position.epoch}")
        self._saved_at = self._step_began = time.monotonic()
        return training

    def _check_node(self) -> None:
        for name in ("depthsweep", "torch"):
            here, there = versions()[name], self._job.versions[name]
            if here.partition("+")[0] != there.partition("+")[0]:  # CPU and CUDA builds may mix
                raise _WrongNode(f"it runs {name} {here}, but the service runs {there}")
        if self._storage.read(MARKER) is None:
            raise _WrongNode(
                "it cannot see the sweep's files; DEPTHSWEEP_STORAGE must be a folder that all "
                "nodes mount at the same path, or an s3:// address"
            )

    def _should_stop(self) -> bool:
        signal = self._signal()
        gives_way = signal is Signal.YIELD and bool(self._training and self._training.resumable)
        must_stop = signal is Signal.STOP or self.seconds_left <= 0
        return gives_way or must_stop or self._is_behind_and_goes_on()

    def _is_behind_and_goes_on(self) -> bool:
        goes_on = self._training is not None and self._training.outlook is Outlook.GOES_ON
        return goes_on and self._signal() is Signal.STOP_IF_IT_GOES_ON

    def _save_if_due(self, ahead: float = 0.0) -> None:
        # A script is held still while it is saved, so a large folder is saved less often.
        rest = _WORK_PER_SAVE * (self._save_seconds - 1) if self._job.is_script else 0.0
        if time.monotonic() + ahead - self._saved_at >= max(self._job.checkpoint_seconds, rest):
            self._save()

    def _save(self) -> None:
        if self._checkpoints and self._training and self._training.has_state:
            position, began = replace(self._position, seconds=self._seconds_spent), time.monotonic()
            self._checkpoints.save(self._training, position)
            self._saved_at = time.monotonic()
            self._save_seconds = self._saved_at - began

    def _report(self, training: Training, epoch: int | None) -> Report:
        return Report(
            epoch=epoch,
            metrics=self._position.metrics,
            earlier=self._position.earlier if epoch else (),
            details={"node": self._node, "versions": versions()} | _as_json(training.details()),
            resumable=training.resumable,
            outlook=training.outlook,
        )

    def _finish(self, training: Training, epoch: int | None) -> Report:
        job = self._job
        own = _checked(training.finish(), job)
        final = own if training.picks_best_epoch else self._position.metrics | own
        final = self._with_goal(training, final)
        told = final.keys() | (training.details().keys() & {MODEL_SIZE})
        for name in job.objective.needs if job.objective else ():
            if name not in told:
                others = f"; it reported {', '.join(final)}" if final else ""
                raise Failed(f"the trial never reported the metric {name!r}{others}")
        best = [one.laid_over(split(final, k)) for k, one in enumerate(self._best_epochs(training))]
        result = join(best) or None
        if job.objective and (window := job.reading.mean_of):
            means = [one.mean(window) for one in self._recent_reports(training) if one.count]
            result = final | {job.objective.metric: means} if means else None
        self._say(f"final: {_means(result or final)}")
        report = self._report(training, epoch)
        report = replace(report, state=TrialState.COMPLETE, metrics=final, result=result)
        report = replace(report, reason=report.details.get(FLAW))
        self._keep_outputs(keep=job.keep_model)
        return self._keep_model(training, report) if job.keep_model else report

    def _keep_outputs(self, *, keep: bool) -> None:
        if not (self._training and self._job.is_script):
            return
        (folder := Path(tempfile.mkdtemp(dir=self._scratch), "outputs")).mkdir()
        left_out = self._training.export_outputs(folder)
        outputs.store(self._storage, self._job.id, folder, left_out, keep=keep)
        for why, count in Counter(left_out.values()).items():
            self._say(f"{count:,} of the files that it wrote are not kept: {why}")

    def _keep_model(self, training: Training, report: Report) -> Report:
        job = self._job
        results = {
            place: split(report.result or report.metrics, place) for place in range(len(job.seeds))
        }
        best = job.objective.best_replicate(results) if job.objective else 0
        with tempfile.TemporaryDirectory(dir=self._scratch) as folder:
            training.export(Path(folder), best)
            if not any(Path(folder).iterdir()):
                return report
            self._storage.write_folder(name := f"models/{job.id.stem}.zip", Path(folder))
        return replace(report, model=name, model_replicate=job.id.first_replicate + best)

    def _say(self, line: str) -> None:
        if self._log is not None:
            self._log.write(line)


def _checked(metrics: Metrics, job: Job) -> Metrics:
    try:
        plain = {str(name): [float(value) for value in values] for name, values in metrics.items()}
    except (AttributeError, TypeError, ValueError):
        plain = None
    if plain is None or any(len(values) > len(job.seeds) for values in plain.values()):
        form = "a mapping from names to lists of numbers, one for each of the context's seeds"
        raise Failed(f"the trainer's metrics must be {form}, not {metrics!r:.200}")
    finite = {name: list(takewhile(math.isfinite, values)) for name, values in plain.items()}
    for name in plain.keys() & {job.objective.metric} if job.objective else plain:
        if (place := len(finite[name])) < len(plain[name]):
            replicate = job.id.first_replicate + place
            raise Diverged(f"{name} is {plain[name][place]} in replicate {replicate}")
    return {name: values for name, values in finite.items() if values}


def _as_json(value: Any) -> Any:
    """The ledger refuses what JSON cannot hold, such as infinity or a path, so that is text."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        pairs = ((_as_json(key), _as_json(item)) for key, item in value.items())
        return {key if isinstance(key, str) else json.dumps(key): item for key, item in pairs}
    if isinstance(value, list | tuple):
        return [_as_json(item) for item in value]
    return json.loads(json.dumps(value, default=str), parse_constant=str)


def _means(metrics: Metrics) -> str:
    return "  ".join(f"{name} {fmean(values):.4g}" for name, values in metrics.items())
