"""The Ray actor that Tune runs jobs in: one after another, or on a GPU several at once."""

import os
import signal
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

from ray import tune

from depthsweep.sweeps.domain.hardware import GpuFault, Resources
from depthsweep.sweeps.domain.jobs import Report
from depthsweep.sweeps.domain.states import TrialState
from depthsweep.sweeps.driver.messages import Job
from depthsweep.sweeps.driver.runner import JobRunner
from depthsweep.sweeps.tune import scratch
from depthsweep.sweeps.tune.environment import restore_home
from depthsweep.sweeps.tune.placement import Placement
from depthsweep.sweeps.tune.set_aside_files import store_from_any_node
from depthsweep.sweeps.tune.signals import Receiver
from depthsweep.trainers.data.dataset import Dataset
from depthsweep.trainers.packing import Pack

_REFILL_SECONDS = 0.2
"""The longest that a step of several jobs lasts. Only between steps can the worker take more."""


@dataclass(frozen=True, kw_only=True)
class Step:
    nodes: frozenset[str]
    reports: dict[int, Report] = field(default_factory=dict)
    """By the jobs' tickets."""
    gpu_faults: list[GpuFault] = field(default_factory=list)
    needs_whole_gpu: bool = False
    """It was given part of a GPU that only one process may open."""


class Worker(tune.Trainable):  # type: ignore[misc]
    """It starts with no job, and its first step only tells whether it is fit for one."""

    def setup(self, config: dict[str, Any], data: Dataset | None = None) -> None:
        restore_home()
        # Ray would raise SystemExit in the job, as if the trial had failed.
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        self._data = data
        self._runners: dict[int, JobRunner] = {}
        self._pack: Pack[int, Report] = Pack()
        self._at_exit = ExitStack()
        self._scratch = self._at_exit.enter_context(scratch.working_folder())
        if not config["is_script"]:  # A script's worker stays where Ray has unpacked its code.
            os.chdir(self._scratch)
        resources: Resources = config["resources"]
        self._placement = Placement(resources)
        self._is_new = True

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        """Takes the next job or, if there is none, only closes the last."""
        for ticket in list(self._runners):
            self.drop(ticket)
        if job := new_config.get("job"):
            self.take(job, new_config["ticket"])
        return True

    def take(self, job: Job, ticket: int) -> None:
        self._runners[ticket] = runner = JobRunner(
            job,
            self._data,
            Receiver(ticket),
            scratch_parent=self._scratch,
            hosts=self._placement.hosts,
            check_gpus=self._placement.gpu_faults,
            store_set_aside=store_from_any_node,
        )
        if job.packed:
            self._pack.add(ticket, runner.step)

    def drop(self, ticket: int) -> None:
        self._pack.remove(ticket)
        self._runners.pop(ticket).close()

    def step(self) -> dict[str, Step]:
        nodes = self._placement.nodes
        if self._is_new:
            self._is_new = False
            faults, exclusive = self._placement.probe_gpus()
            return {"step": Step(nodes=nodes, gpu_faults=faults, needs_whole_gpu=exclusive)}
        if len(self._pack):
            reports = self._pack.advance(_REFILL_SECONDS)
        else:
            reports = {ticket: runner.step() for ticket, runner in self._runners.items()}
        blamed = any(
            report.fault or report.state is TrialState.FAILED for report in reports.values()
        )
        if blamed and not scratch.is_intact(self._scratch):
            os._exit(1)  # The node has ended and taken its files. The job goes on elsewhere.
        faults = [fault for report in reports.values() for fault in report.gpu_faults]
        return {"step": Step(nodes=nodes, reports=reports, gpu_faults=faults)}

    def cleanup(self) -> None:
        self._pack.close()
        self.reset_config({})
        self._at_exit.close()
