"""Plays Tune's loop, around the real pool, workers and conductor. No cluster is needed."""

import os
from itertools import count
from types import SimpleNamespace

import pytest

from depthsweep.sweeps.tune import pool, worker


class Placement:
    """Each worker is on a node of its own, and finds the next of the `findings` about its GPUs."""

    def __init__(self, node, findings):
        self.nodes, self.hosts, self._findings = frozenset([node]), (), findings

    def probe_gpus(self):
        return self._findings.pop(0) if self._findings else ([], False)

    def gpu_faults(self, open_here):
        return self.probe_gpus()[0]


class Trial:
    def __init__(self, number, resources):
        self.trial_id, self.status = str(number), "RUNNING"
        self.temporary_state = SimpleNamespace(ray_actor=self)
        self.config, self.dead, self.stepping = {}, False, True
        self.get_pickled_error, self.get_error = lambda: None, lambda: "the actor died"
        self.worker = worker.Worker.__new__(worker.Worker)
        self.worker.setup({"is_script": True, "resources": resources})
        self.take = SimpleNamespace(remote=self.worker.take)
        self.drop = SimpleNamespace(remote=self.worker.drop)

    def set_config(self, config):
        self.config = config


class Tune:
    def __init__(self, rig, monkeypatch, spec, slots, gpus=0):
        self.driver = rig.driver(rig.submit(spec), slots, gpus=gpus)
        self.sweep_id = self.driver.sweep_id
        self.pool = pool.Pool(self.driver.conductor, lambda: False, lambda: None)
        self.trials, self.started, self.sent = [], 0, {}
        self.draining, self.gpu_findings, self.held = set(), [], []
        self.most_jobs = []
        """For each turn, on any one worker."""
        self.pool._signals = SimpleNamespace(send=lambda sent: setattr(self, "sent", sent))
        nodes = map(str, count())
        monkeypatch.setattr(pool, "_POLL_SECONDS", 0)
        monkeypatch.setattr(pool.ray, "kill", lambda actor: setattr(actor, "dead", True))
        monkeypatch.setattr(pool, "draining_nodes", lambda: self.draining)
        monkeypatch.setattr(pool, "hold", lambda *held: self.held.append(held))
        monkeypatch.setattr(
            worker, "Placement", lambda _: Placement(next(nodes), self.gpu_findings)
        )
        monkeypatch.setattr(worker, "Receiver", lambda ticket: lambda: self.sent.get(ticket))
        monkeypatch.setattr(worker, "signal", SimpleNamespace(signal=max, SIGTERM=0, SIG_DFL=0))
        monkeypatch.setitem(os.environ, "DEPTHSWEEP_NODE_FOLDER", str(rig.settings.home))

    def pause_trial(self, trial, should_checkpoint):
        trial.stepping = True
        if not trial.dead:
            trial.worker.reset_config(trial.config)

    def turns(self, number):
        for _ in range(number):
            self.pool.poll()
            while self.pool.wants_worker:
                self.trials.append(Trial(self.started, self.driver.conductor.resources))
                self.pool.on_trial_add(self, self.trials[-1])
                self.started += 1
            self.pool.choose_trial_to_run(self)
            for trial in list(self.trials):
                if trial.dead and trial.stepping:  # Only a step shows Tune that an actor has died.
                    trial.worker.cleanup()
                    self.trials.remove(trial)
                    self.pool.on_trial_error(self, trial)
                elif trial.stepping:
                    answer = self.pool.on_trial_result(self, trial, trial.worker.step())
                    trial.stepping = answer == "CONTINUE"
            self.most_jobs.append(max(self.jobs(), default=0))
        return self

    def jobs(self):
        return [len(one.jobs) for one in self.pool._workers.values()]

    def finish(self):
        with pytest.raises(pool.Leave) as leave:
            self.turns(100_000)
        return leave.value.__cause__
