"""Runs sweeps in this process: the real ledger, conductor and runner, with no cluster."""

import json
import os
from contextlib import closing
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory

from depthsweep.service.config.settings import Settings
from depthsweep.service.home.ledger import open_ledger
from depthsweep.service.presentation import schemas
from depthsweep.service.submission import amending, submission
from depthsweep.sweeps.domain.hardware import Resources
from depthsweep.sweeps.driver.conductor import Conductor
from depthsweep.sweeps.driver.runner import JobRunner
from depthsweep.sweeps.ledger import control, leases, reading
from depthsweep.sweeps.ledger.database import Database
from depthsweep.sweeps.ledger.driver_writer import DriverWriter
from depthsweep.sweeps.studies.plan import make_plan


@cache
def _empty_ledger():
    """The migrations take longer than most tests do, so each process runs them only once."""
    with TemporaryDirectory() as folder:
        with closing(Database(f"sqlite:///{folder}/ledger.db")) as db:
            db.migrate()
        return Path(folder, "ledger.db").read_bytes()


class Rig:
    def __init__(self, home, **settings):
        self.settings = Settings(home=home, **settings)
        if not self.settings.database_url and not self.settings.home.exists():
            self.settings.home.mkdir(parents=True)
            (self.settings.home / "ledger.db").write_bytes(_empty_ledger())
        self.db = open_ledger(self.settings)

    def submit(self, spec):
        plan = make_plan(json.dumps(spec).encode(), datasets=None)
        return control.create(
            self.db,
            control.new_id(),
            name=plan.spec.name or "sweep",
            spec=submission.shown_spec(plan.spec),
            digest="",
            planned=plan.trials,
            webhook=plan.spec.webhook,
        ).id

    def change(self, sweep_id, **changes):
        amending.change(self.db, sweep_id, schemas.Change(**changes))

    def sweep(self, sweep_id):
        return reading.sweep(self.db, sweep_id)

    def trials(self, sweep_id):
        return reading.trials(self.db, sweep_id)

    def replicates(self, sweep_id, number=0):
        return reading.replicates(self.db, sweep_id, number)

    def driver(self, sweep_id, slots=2, checkpoint_seconds=0.0, gpus=0):
        return Driver(self, sweep_id, slots, checkpoint_seconds, gpus)

    def run(self, sweep_id, slots=2):
        self.driver(sweep_id, slots).finish()
        return self.sweep(sweep_id)


class Driver:
    def __init__(self, rig, sweep_id, slots, checkpoint_seconds, gpus):
        self.db, self.sweep_id = rig.db, sweep_id
        self.lease = leases.acquire(self.db, leases.driver(sweep_id), os.getpid())
        control.grant(self.db, sweep_id, slots)
        writer = DriverWriter(self.db, sweep_id, self.lease)
        storage = rig.settings.storage_url
        self.conductor = Conductor(writer, Resources(1, gpus), storage, checkpoint_seconds)
        self.runners, self.signals = {}, {}
        self.steps = 0
        self.job_changes, self.worker_has = {}, {}

    def start_jobs(self):
        while job := self.conductor.next_job():
            job = replace(job, **self.job_changes)
            self.runners[job.id] = JobRunner(
                job, None, partial(self.signal, job.id), **self.worker_has
            )
        return self

    def signal(self, job):
        return self.signals.get(job)

    def round(self):
        """One step of every job that may run. False once there is none."""
        if self.conductor.over:
            return False
        self.signals = self.conductor.poll().signals
        self.start_jobs()
        for job, runner in list(self.runners.items()):
            self.steps += 1
            if not self.conductor.reported(job, runner.step()):
                self.runners.pop(job).close()
        return True

    def rounds(self, count):
        for _ in range(count):
            self.round()
        return self

    def die(self):
        for runner in self.runners.values():
            runner.close()
        leases.release(self.db, self.lease)

    def finish(self):
        while self.round():
            pass
        self.conductor.note()
        self.die()
        control.park(self.db, self.sweep_id, None)
        return self


def outcome(rig, sweep_id):
    epochs = sorted((e.trial, e.epoch, e.metrics) for e in reading.epochs(rig.db, sweep_id))
    return [(t.params, t.state, t.seeds, t.metrics) for t in rig.trials(sweep_id)], epochs


def undisturbed(rig, spec, slots=2):
    return outcome(rig, rig.run(rig.submit(spec), slots).id)


def files(rig, sweep_id, folder):
    root = rig.settings.home / "sweeps" / sweep_id / folder
    return sorted(path for path in root.rglob("*") if path.is_file())
