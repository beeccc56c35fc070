"""The Ray actor that Tune runs jobs in, one after another."""

import os
from contextlib import ExitStack
from typing import Any

from ray import tune

from depthsweep.sweeps.domain.states import TrialState
from depthsweep.sweeps.driver.runner import JobRunner
from depthsweep.sweeps.tune import scratch
from depthsweep.sweeps.tune.environment import restore_home
from depthsweep.sweeps.tune.signals import Receiver
from depthsweep.trainers.data.dataset import Dataset


class Worker(tune.Trainable):  # type: ignore[misc]
    """It starts with no job, and its first step only tells that it is ready for one."""

    def setup(self, config: dict[str, Any], data: Dataset | None = None) -> None:
        restore_home()
        self._data = data
        self._runner: JobRunner | None = None
        self._at_exit = ExitStack()
        self._scratch = self._at_exit.enter_context(scratch.working_folder())
        if not config["is_script"]:  # A script's worker stays where Ray has unpacked its code.
            os.chdir(self._scratch)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        """Takes the next job or, if there is none, only closes the last."""
        self._close_runner()
        if job := new_config.get("job"):
            signal = Receiver(new_config["ticket"])
            self._runner = JobRunner(job, self._data, signal, scratch_parent=self._scratch)
        return True

    def step(self) -> dict[str, Any]:
        report = self._runner.step() if self._runner else None
        blamed = report and (report.fault or report.state is TrialState.FAILED)
        if blamed and not scratch.is_intact(self._scratch):
            os._exit(1)  # The node has ended and taken its files. The job goes on elsewhere.
        return {"report": report}

    def cleanup(self) -> None:
        self._close_runner()
        self._at_exit.close()

    def _close_runner(self) -> None:
        if self._runner:
            self._runner.close()
        self._runner = None
