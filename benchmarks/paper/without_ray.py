"""Run sweeps of the built-in trainer in this process, on a GPU machine that has no Ray or MLflow.

The ledger, the search and the training are the service's own, so `depthsweep serve` opens the
home afterwards. Running the same command again goes on from where it stopped.
"""

import argparse
import math
import os
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

import torch

from depthsweep.service.config.settings import Settings
from depthsweep.service.home.ledger import open_ledger
from depthsweep.service.submission import submission
from depthsweep.service.submission.spec_files import read_spec
from depthsweep.sweeps.domain.hardware import Resources
from depthsweep.sweeps.domain.jobs import JobId, Report
from depthsweep.sweeps.domain.records import Sweep
from depthsweep.sweeps.driver.conductor import Conductor
from depthsweep.sweeps.driver.messages import Job, Signal
from depthsweep.sweeps.driver.runner import JobRunner
from depthsweep.sweeps.ledger import control, leases, reading
from depthsweep.sweeps.ledger.database import Database
from depthsweep.sweeps.ledger.driver_writer import DriverWriter
from depthsweep.sweeps.studies.results import finding
from depthsweep.trainers.data.store import DataStore
from depthsweep.trainers.loop.devices import use_all_queues
from depthsweep.trainers.packing import LANES_PER_GPU, Pack

_WORKER = "this process"
_POLL_SECONDS = 0.5


class _Driver:
    """One sweep's conductor, and the runners of its jobs."""

    def __init__(self, settings: Settings, db: Database, sweep: Sweep, at_exit: ExitStack) -> None:
        if not (lease := leases.acquire(db, leases.driver(sweep.id), os.getpid())):
            raise SystemExit(f"another process is running {sweep.name}")
        at_exit.callback(control.park, db, sweep.id, None)
        at_exit.enter_context(leases.kept_alive(db, lease, on_loss=lambda: None))
        control.grant(db, sweep.id, 1)
        self.conductor = Conductor(
            DriverWriter(db, sweep.id, lease),
            Resources(1, float(torch.cuda.is_available())),
            settings.storage_url,
            settings.checkpoint_seconds,
        )
        at_exit.callback(self.conductor.note)
        self._data = sweep.data and DataStore(settings.home).load(sweep.data.fingerprint)
        self._signals: dict[JobId, Signal] = {}
        self._runners: dict[JobId, JobRunner] = {}
        self.lanes: dict[JobId, int] = {}

    def poll(self, *, leaving: bool) -> None:
        self.conductor.leaving = leaving
        self._signals = self.conductor.poll().signals

    def start(self, job: Job) -> JobRunner:
        self.lanes[job.id] = len(job.seeds)
        self._runners[job.id] = JobRunner(job, self._data, partial(self._signal, job.id))
        return self._runners[job.id]

    def _signal(self, job: JobId) -> Signal | None:
        return self._signals.get(job)

    def record(self, job: JobId, report: Report) -> bool:
        """Returns whether the job goes on."""
        if report.ends_worker:
            raise SystemExit(f"CUDA has become unusable: {report.reason or report.crash}")
        if not (goes_on := self.conductor.reported(job, report)):
            self._runners.pop(job).close()
            del self.lanes[job]
        return goes_on


def _drive(drivers: Sequence[_Driver], deadline: float) -> None:
    """An earlier sweep has the first claim on a free lane."""
    polled_at = -math.inf
    with closing(Pack[tuple[_Driver, JobId], Report]()) as pack:
        while unfinished := [driver for driver in drivers if not driver.conductor.over]:
            if (now := time.monotonic()) - polled_at > _POLL_SECONDS:
                polled_at = now
                for driver in unfinished:
                    driver.poll(leaving=now > deadline)
            for driver in unfinished:
                while _lanes_in_use(drivers) < LANES_PER_GPU and (
                    job := driver.conductor.next_job(_WORKER)
                ):
                    pack.add((driver, job.id), driver.start(job).step)
            for (driver, job_id), report in pack.advance(_POLL_SECONDS).items():
                if not driver.record(job_id, report):
                    pack.remove((driver, job_id))


def _lanes_in_use(drivers: Sequence[_Driver]) -> int:
    return sum(sum(driver.lanes.values()) for driver in drivers)


def run(home: Path, specs: Sequence[str], overrides: Sequence[str], seconds: float) -> None:
    deadline, settings = time.monotonic() + seconds, Settings(home=home)
    db, sweeps = open_ledger(settings), []
    for spec in specs:
        plan = submission.with_data(settings, submission.plan(settings, read_spec(spec), overrides))
        sweeps.append(submission.submit(db, plan, idempotency_key=submission.digest(plan)))
    use_all_queues()
    with ExitStack() as at_exit:
        active = [sweep for sweep in sweeps if sweep.state.active]
        _drive([_Driver(settings, db, sweep, at_exit) for sweep in active], deadline)
    for sweep in (reading.sweep(db, sweep.id) for sweep in sweeps):
        print(f"{sweep.name} is {sweep.state}: {finding(sweep, reading.trials(db, sweep.id))}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.paper.without_ray", description=__doc__)
    parser.add_argument("home", type=Path)
    parser.add_argument("specs", nargs="+", metavar="spec", help="a file or a preset")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--seconds", type=float, default=math.inf, help="then save and stop")
    given = parser.parse_args()
    run(given.home, given.specs, given.set, given.seconds)
