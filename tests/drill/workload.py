"""Keeps several sweeps running, and checks each as soon as it ends."""

import math
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count

import httpx

from depthsweep.service.client import ApiError
from tests.drill.calm import differences, outcome
from tests.drill.kinds import JOBS, KINDS, PROGRAMS, RESUMED, Kind
from tests.support.checks import assert_mirrored, assert_undisturbed
from tests.support.stack import Stack, eventually

SIDE_BY_SIDE = 4
_SHOWN_DIFFERENCES = 8
_PATIENCE = 0.25
"""The watchdogs are this much quicker. That saves waiting, and makes each freeze a harder test."""


@dataclass(eq=False)
class DrilledSweep:
    id: str
    kind: Kind
    seed: int
    state: str = "queued"
    trials: list = field(default_factory=list)
    faults: list = field(default_factory=list)
    expected: dict | None = None
    work_at_last_fault: float = 0.0
    """Infinite from a fault until the next look, since a last report may be on its way."""

    @property
    def work(self):
        return sum(trial.seconds for trial in self.trials)

    @property
    def has_recovered(self):
        """Whether it has trained since the last fault that met it."""
        return self.state == "running" and self.work > self.work_at_last_fault

    def __str__(self):
        return f"{self.kind.name} {self.id}"


def new_stack(home):
    """No sweep has to wait for a CPU, so none is stopped to make room for another."""
    settings = {"cpus": SIDE_BY_SIDE * JOBS, "gpus": 0, "checkpoint_seconds": 0.5}
    return Stack(home, patience=_PATIENCE, programs_dir=PROGRAMS, **settings)


class Workload:
    def __init__(self, stack, calm, first_seed, say):
        self.stack, self._calm, self._say = stack, calm, say
        self._seeds = count(first_seed)
        self.active, self.ended, self._unmirrored = [], [], []
        self._started, self.struck = Counter(), Counter()
        """By kind: the sweeps that were started, and the faults that met one under way."""
        self.scripts_resumed = 0

    def look(self, *, replace=True, restart=True):
        """Catch up with the service. With `restart`, also pause, resume and extend sweeps."""
        for drilled in list(self.active):
            sweep = self.stack.client.sweep(drilled.id)
            drilled.state, drilled.trials = sweep.state, list(self.stack.client.trials(drilled.id))
            drilled.work_at_last_fault = min(drilled.work_at_last_fault, drilled.work)
            seeds = drilled.kind.added_seeds
            is_whole = not seeds or sweep.spec["seeds"] == seeds
            if sweep.state.ended and (is_whole or sweep.state != "finished"):
                self._check(drilled)
            elif restart:
                self._act_as_its_user(drilled, sweep)
        while replace and len(self.active) < SIDE_BY_SIDE:
            self._submit()
        self._check_mirrored()

    def until(self, condition, what, timeout=300, **options):
        def check():
            self.look(**options)
            return condition()

        return eventually(check, what, timeout)

    def _act_as_its_user(self, drilled, sweep):
        client = self.stack.client
        if sweep.state == "finished":
            client.extend(sweep.id, seeds=drilled.kind.added_seeds)
        elif sweep.state == "paused":
            assert sweep.reason is None, f"{drilled} paused by itself: {sweep.reason}"
            client.resume(sweep.id)
        elif sweep.state == "running" and "stalled" in (sweep.reason or ""):
            drilled.state = client.pause(sweep.id, now=True).state  # That ends the frozen worker.

    def _submit(self):
        running = [drilled.kind.name for drilled in self.active]
        kind = min(
            (kind for kind in KINDS if kind.name not in running),
            key=lambda kind: (self.struck[kind.name] > 0, self._started[kind.name]),
        )
        seed = next(self._seeds)
        try:
            sweep = self.stack.client.submit(kind.spec(seed))
        except ApiError as error:
            assert error.status == 503, f"the {kind.name} sweep was refused: {error}"
            raise
        self.active.append(DrilledSweep(sweep.id, kind, seed))
        self._started[kind.name] += 1

    def note_fault(self, name, sweeps):
        for drilled in sweeps:
            if drilled.state == "running" and drilled.kind.is_under_way(drilled.trials):
                self.struck[drilled.kind.name] += 1
            drilled.faults.append(name)
            drilled.work_at_last_fault = math.inf

    def _check(self, drilled):
        drilled.expected = drilled.expected or self._calm.outcome_of(drilled.kind, drilled.seed)
        self._compare(drilled)
        if drilled.kind.trials_stand_alone:
            assert_undisturbed(self.stack, drilled.id)
        if drilled.kind.name == "script":
            logs = (self.stack.client.logs(drilled.id, trial.number) for trial in drilled.trials)
            self.scripts_resumed += sum(log.count(RESUMED) for log in logs)
        self.active.remove(drilled)
        self.ended.append(drilled)
        self._unmirrored.append(drilled)
        self._say(f"{drilled} equals an undisturbed run, after {len(drilled.faults)} faults")

    def _compare(self, drilled):
        if found := differences(outcome(self.stack.client, drilled.id), drilled.expected):
            raise AssertionError(
                f"{drilled}, with seed {drilled.seed}, differs from an undisturbed run in "
                f"{len(found)} places.\nIt met: {'; '.join(drilled.faults) or 'no fault'}\n"
                + "\n".join(found[:_SHOWN_DIFFERENCES])
            )

    def _check_mirrored(self):
        """It waits neither for the mirror nor for MLflow, which a fault may have met."""
        for drilled in self._unmirrored[:1]:
            with suppress(httpx.TransportError):
                if self.stack.client.sweep(drilled.id).mirrored:
                    httpx.get(f"{self.stack.mlflow_url}/health", timeout=1)
                    self._compare_mlflow(drilled)
                    self._unmirrored.remove(drilled)

    def _compare_mlflow(self, drilled):
        try:
            assert_mirrored(self.stack, drilled.id)
        except AssertionError as error:
            error.add_note(f"MLflow differs from the ledger for {drilled}.")
            raise

    def finish(self):
        """Later faults, and above all a restore, must have left the earlier sweeps as they were."""
        self.until(lambda: not self.active, "the sweeps to end", timeout=900, replace=False)
        for drilled in self.ended:
            self._compare(drilled)
            eventually(lambda d=drilled: self._compare_mlflow(d) or True, "MLflow to answer")
