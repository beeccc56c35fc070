"""What a job tells those who watch it: its log, its steps, its build and its use of resources.

None of these decides anything, so they go straight to the storage.
"""

from collections.abc import Sequence
from dataclasses import replace

from depthsweep.sweeps.driver.build_log import BuildLog
from depthsweep.sweeps.driver.job_log import JobLog
from depthsweep.sweeps.driver.messages import Job
from depthsweep.sweeps.driver.resource_sampling import JobUse
from depthsweep.sweeps.storage.files import Storage
from depthsweep.sweeps.storage.steps import StepLog
from depthsweep.trainers.interface import Context, Host


class JobRecorders:
    """They keep nothing until they are given the storage, which a node may be unable to reach."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self.steps = StepLog(None, job.id.stem)
        self._log: JobLog | None = None
        self._build_log: BuildLog | None = None
        self._use: JobUse | None = None

    def open_log(self, storage: Storage) -> None:
        self._log = JobLog(storage, self._job.id)

    def start(self, storage: Storage, hosts: Sequence[Host], context: Context) -> Context:
        """Returns the context with which a training logs its steps and its build."""
        job = self._job
        self.steps = StepLog(None if job.is_retrained else storage, job.id.stem)
        self._build_log = BuildLog(storage, job.id)
        self._use = self._use or JobUse(job, storage, hosts)
        return replace(
            context,
            log_build=self._build_log.write,
            log_step=self.steps.add,
            log_epoch_end=self.steps.end_epoch,
        )

    def say(self, line: str) -> None:
        if self._log is not None:
            self._log.write(line)

    def is_preparing(self) -> None:
        """Building an environment, or waiting for one, is no part of the training."""
        self.steps.restart_clock()
        if self._use:
            self._use.is_preparing()

    def stop_sampling(self) -> None:
        if self._use:
            self._use.close()

    def flush(self) -> None:
        for log in (self._log, self.steps, self._build_log):
            if log is not None:
                log.flush()
