"""Runs sweeps in this process: the real ledger, conductor and runner, with no cluster."""

import json
import os
from dataclasses import replace

from depthsweep.service.config.settings import Settings
from depthsweep.service.home.ledger import open_ledger
from depthsweep.service.presentation import schemas
from depthsweep.service.submission import submission
from depthsweep.sweeps.driver.conductor import Conductor
from depthsweep.sweeps.driver.runner import TrialRunner
from depthsweep.sweeps.ledger import control, leases, reading
from depthsweep.sweeps.ledger.driver_writer import DriverWriter
from depthsweep.sweeps.scheduling.sharing import Resources
from depthsweep.sweeps.spec.plan import make_plan


class Rig:
    def __init__(self, home, **settings):
        self.settings = Settings(home=home, **settings)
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
        )

    def change(self, sweep_id, **changes):
        submission.change(self.db, sweep_id, schemas.Change(**changes))

    def sweep(self, sweep_id):
        return reading.sweep(self.db, sweep_id)

    def trials(self, sweep_id):
        return reading.trials(self.db, sweep_id)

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
        progress = DriverWriter(self.db, sweep_id, self.lease)
        storage = rig.settings.storage_url
        self.conductor = Conductor(progress, Resources(1, gpus), storage, checkpoint_seconds)
        self.runners, self.signals = {}, {}
        self.steps = 0
        self.job_changes = {}

    def round(self):
        """One step of every trial that may run. False once there is none."""
        self.signals, _ = self.conductor.poll()
        while job := self.conductor.next_job():
            job = replace(job, **self.job_changes)
            self.runners[job.number] = TrialRunner(
                job, None, lambda n=job.number: self.signals.get(n)
            )
            self.conductor.started(job.number)
        busy = bool(self.runners)
        for number, runner in list(self.runners.items()):
            self.steps += 1
            if not self.conductor.reported(number, runner.step()):
                self.runners.pop(number).close()
        return busy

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
        self.conductor.conclude()
        self.die()
        control.park(self.db, self.sweep_id, None)
        return self
