"""The life of one job on a worker: it starts, trains an epoch a step, and pauses or finishes."""

import math
import shutil
import socket
import tempfile
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path

from depthsweep.sweeps.domain.constraints import MODEL_SIZE
from depthsweep.sweeps.domain.errors import StorageError
from depthsweep.sweeps.domain.hardware import GpuFault
from depthsweep.sweeps.domain.jobs import Report
from depthsweep.sweeps.domain.records import PAUSED_AT
from depthsweep.sweeps.domain.states import TrialState
from depthsweep.sweeps.driver.checkpoints import Position
from depthsweep.sweeps.driver.epoch_summaries import Ending, summary_for
from depthsweep.sweeps.driver.failures import CheckGpus, report_of, why_stopped
from depthsweep.sweeps.driver.job_files import (
    JobFiles,
    StoreSetAside,
    complete_unstored,
    store_from_this_machine,
)
from depthsweep.sweeps.driver.job_log import start_line
from depthsweep.sweeps.driver.job_recorders import JobRecorders
from depthsweep.sweeps.driver.job_start import WrongNode, check_node, context_of
from depthsweep.sweeps.driver.messages import Job, Signal, versions
from depthsweep.sweeps.driver.reported_values import as_json, checked_metrics, means_text
from depthsweep.sweeps.driver.saving import Saver
from depthsweep.sweeps.storage.files import Storage
from depthsweep.trainers import clock
from depthsweep.trainers.data.dataset import Dataset
from depthsweep.trainers.expression_goal import ExpressionGoal
from depthsweep.trainers.interface import (
    FLAW,
    Crashed,
    Diverged,
    Failed,
    Host,
    Interrupted,
    Metrics,
    Outlook,
    StartOver,
    Training,
)
from depthsweep.trainers.script.environments.recipe import Preparing

_MOST_EPOCHS, _SAID_EPOCHS = 5000, 20
"""Of those that come at once: how many are recorded together, and written to the log."""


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
        store_set_aside: StoreSetAside = store_from_this_machine,
    ) -> None:
        self._job = job
        self._data = data
        self._signal = signal
        self._node = node or socket.gethostname()
        self._scratch_parent = scratch_parent
        self._hosts, self._check_gpus = hosts, check_gpus
        self._store_set_aside = store_set_aside
        self._training: Training | None = None
        self._recorders = JobRecorders(job)
        self._scratch: Path | None = None
        self._position, self._step_began = Position(), clock.now()
        self._saver = Saver(job, self._node, self._position_now, self._say)

    @property
    def seconds_left(self) -> float:
        return (self._job.seconds_allowed or math.inf) - self._seconds_spent

    @property
    def _seconds_spent(self) -> float:
        return self._position.seconds + clock.now() - self._step_began

    def _position_now(self) -> Position:
        return replace(self._position, seconds=self._seconds_spent)

    def step(self) -> Report:
        """Never raises: whatever happens to the job is in the report."""
        if not (self._training and self._training.runs_between_calls):
            self._step_began = clock.now()
        try:
            report = self._step()
        except Preparing as busy:
            report = self._preparing(busy)
        except (StorageError, WrongNode) as error:
            report = Report(state=TrialState.PENDING, fault=f"node {self._node}: {error}")
        except Diverged as error:
            report = Report(state=TrialState.DIVERGED, reason=str(error) or "the loss diverged")
        except (Exception, SystemExit) as error:
            if not isinstance(error, Failed):
                self._say(traceback.format_exc())
            has_failed = isinstance(error, Failed) and not isinstance(error, Crashed)
            if has_failed and self._training and self._job.is_script:
                with suppress(Failed, OSError, StorageError):  # Its own failure is the news.
                    self._files(self._training).store_outputs_of_failure()
            report = report_of(error, self._job, self._node, self._scratch, self._gpu_faults)
            if report.ends_worker and not self._job.is_script:
                # Freeing what a broken CUDA context holds can abort the process.
                self._abandoned, self._training = (self._training, error), None
        seconds = clock.now() - self._step_began
        self._position = self._position_now()
        self._step_began = clock.now()
        if not report.state.ended and (fault := self._saver.take_new_fault()):
            report = replace(report, fault=report.fault or fault)
        report = replace(
            report,
            seconds=seconds,
            seconds_left=self.seconds_left if self._job.timeout else None,
            checkpoint=self._saver.newest,
        )
        if report.state is not TrialState.RUNNING:
            why = why_stopped(report)
            word = "stopped, to go on later" if report.state is TrialState.PENDING else report.state
            self._say(f"{word}: {why}" if why else word)
            self.close()
        return report

    def _preparing(self, busy: Preparing) -> Report:
        """This is no training time. Only the job that builds has work to lose by giving way."""
        self._recorders.is_preparing()
        self._step_began = clock.now()
        if self._signal() is Signal.YIELD and not busy.building:
            return Report(state=TrialState.PENDING)
        if not busy.doing:  # It is ready, and what it does from here on is work to lose.
            return Report(resumable=self._can_resume)
        return Report(preparing=busy.doing, packages=busy.packages, resumable=not busy.building)

    def _gpu_faults(self, open_here: bool) -> list[GpuFault]:
        if self._job.is_script:  # While it lives, a GPU in exclusive mode would not open.
            self._close_training()
        return self._check_gpus(open_here)

    def _close_training(self) -> None:
        training, self._training = self._training, None
        self._saver.close()
        try:
            if training is not None:
                training.close()
        except Exception:
            self._say(traceback.format_exc())

    def close(self) -> None:
        self._recorders.stop_sampling()
        self._close_training()
        self._recorders.flush()
        if self._scratch is not None:
            shutil.rmtree(self._scratch, ignore_errors=True)

    def _step(self) -> Report:
        job = self._job
        if job.unstored:
            self._open_storage()
            return complete_unstored(job, self._store_set_aside)
        last_epoch, resumed = job.trainer.epochs(job.params), self._training is None
        training = self._training or self._start()
        if resumed and job.epochs_recorded and not self._position.epoch:
            return Report(starts_over=True, resumable=self._can_resume)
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
            self._saver.save_or_go_on()
            if self.seconds_left <= 0:
                raise Failed(job.timed_out) from None
            if self._saver.fault and self._signal() is not Signal.STOP:
                return Report(resumable=False)
            return Report(state=TrialState.PENDING)
        except StartOver as cause:
            self._say(f"{cause}, so it starts over in a clean folder")
            self._saver.discard()
            return Report(state=TrialState.PENDING, starts_over=True)

    def _pause(self, training: Training) -> Report:
        if not training.has_state:
            raise Failed("it saved no checkpoint, which pbt needs to go on and to fork")
        job, epochs = self._job, self._position.epoch
        if not epochs or (not job.epochs_recorded and epochs > (job.pause_at or 0) + 1):
            raise Failed(
                f"it was to train until epoch {job.pause_at}, and reported {epochs} epochs; "
                "under pbt a script must report its goal once an epoch, and end where it is told"
            )
        self._saver.save()
        return Report(state=TrialState.PENDING, details={PAUSED_AT: job.pause_at})

    def _train_epoch(self, training: Training) -> bool:
        """False if the trainer had no more."""
        alone_until = self._job.alone_until
        may_be_packed = alone_until is not None and self._position.epoch > alone_until
        if self._should_stop() or (may_be_packed and self._can_resume):
            raise Interrupted
        if (metrics := training.train_epoch()) is None:
            return False
        more = (training.train_epoch() or {} for _ in range(min(training.backlog, _MOST_EPOCHS)))
        summary, best, epochs = summary_for(self._job, training), self._position.best, []
        for reported in chain([metrics], more):  # Lazily, since a summary may keep this model.
            epochs.append(self._measured(training, reported))
            best = summary.after_epoch(best, epochs[-1])
        *earlier, metrics = epochs
        epoch = self._position.epoch + len(epochs)
        for number, values in list(enumerate(epochs, self._position.epoch + 1))[-_SAID_EPOCHS:]:
            self._say(f"epoch {number}: {means_text(values)}")
        self._position = replace(
            self._position, epoch=epoch, metrics=metrics, earlier=earlier, best=best
        )
        if not self._job.is_script:  # A script runs ahead, and tells its own.
            self._recorders.steps.end_epoch(epoch)
        # Counting the next epoch in, so that no crash costs more than one epoch or this long.
        self._saver.save_if_due(ahead=clock.now() - self._step_began)
        return True

    def _measured(self, training: Training, metrics: Metrics) -> Metrics:
        return self._with_goal(training, checked_metrics(metrics, self._job))

    def _with_goal(self, training: Training, metrics: Metrics) -> Metrics:
        """A script's training works `metric.expression` out itself, since that ends its epochs."""
        job = self._job
        if not (job.reading.expression and job.objective) or job.is_script:
            return metrics
        goal = ExpressionGoal(job.reading.expression, job.params)
        return goal.added_to(metrics, job.objective.metric, training.details())

    def _open_storage(self) -> None:
        self._storage = Storage(self._job.storage_url, self._job.sweep_id)
        check_node(self._job, self._storage)
        self._recorders.open_log(self._storage)

    def _start(self) -> Training:
        job = self._job
        self._open_storage()
        try:
            self._scratch = Path(tempfile.mkdtemp("", "depthsweep-job-", self._scratch_parent))
        except OSError as error:
            raise StorageError(f"cannot make a temporary folder: {error}") from error
        self._say(start_line(self._node, job.seeds))
        context = replace(
            self._recorders.start(self._storage, self._hosts, context_of(job)),
            data=self._data,
            scratch=self._scratch,
            hosts=self._hosts,
            log=self._say,
            should_stop=self._should_stop,
            checkpoint=self._saver.save_if_due,
        )
        self._training = training = job.trainer.start(job.params, context)
        self._position = self._saver.restore(training, self._storage, self._scratch)
        self._recorders.steps.begin(self._position.epoch, resumes=self._saver.newest is not None)
        if self._position.attempt != job.attempt:  # A retry has its whole timeout again.
            self._position = replace(self._position, attempt=job.attempt, seconds=0.0)
        self._step_began = clock.now()
        return training

    @property
    def _can_resume(self) -> bool:
        return bool(self._training and self._training.resumable and not self._saver.fault)

    def _should_stop(self) -> bool:
        signal = self._signal()
        gives_way = signal is Signal.YIELD and self._can_resume
        must_stop = signal is Signal.STOP or self.seconds_left <= 0
        return gives_way or must_stop or self._is_behind_and_goes_on()

    def _is_behind_and_goes_on(self) -> bool:
        goes_on = self._training is not None and self._training.outlook is Outlook.GOES_ON
        return goes_on and self._signal() is Signal.STOP_IF_IT_GOES_ON

    def _report(self, training: Training, epoch: int | None) -> Report:
        return Report(
            epoch=epoch,
            metrics=self._position.metrics,
            earlier=self._position.earlier if epoch else (),
            details={"node": self._node, "versions": versions()} | as_json(training.details()),
            resumable=self._can_resume,
            outlook=training.outlook,
        )

    def _finish(self, training: Training, epoch: int | None) -> Report:
        job = self._job
        at_finish = checked_metrics(training.finish(), job)
        final = at_finish if training.picks_best_epoch else self._position.metrics | at_finish
        final = self._with_goal(training, final)
        told = final.keys() | (training.details().keys() & {MODEL_SIZE})
        for name in job.objective.needs if job.objective else ():
            if name not in told:
                others = f"; it reported {', '.join(final)}" if final else ""
                raise Failed(f"the trial never reported the metric {name!r}{others}")
        ending = Ending(self._position.metrics, at_finish, final)
        metrics, result, details = summary_for(job, training).outcome(self._position.best, ending)
        self._say(f"final: {means_text(result or metrics)}")
        report = self._report(training, epoch)
        report = replace(report, state=TrialState.COMPLETE, metrics=metrics, result=result)
        report = replace(report, reason=report.details.get(FLAW), details=report.details | details)
        return self._files(training).store_with(report)

    def _files(self, training: Training) -> JobFiles:
        return JobFiles(self._job, training, self._node, self._scratch, self._say)

    def _say(self, line: str) -> None:
        self._recorders.say(line)
