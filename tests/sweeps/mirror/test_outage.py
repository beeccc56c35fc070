"""An outage of MLflow that lasts hours, on a clock that the tests move."""

from itertools import pairwise
from types import SimpleNamespace
from unittest.mock import Mock

from depthsweep.service.supervisor import child
from depthsweep.sweeps.ledger.outbox import UnmirroredSweep
from depthsweep.sweeps.mirror import jobs
from depthsweep.sweeps.processes.messages import Status
from tests.support.mirror import AtOnce

OUTAGE = 2 * 3600


class Clock:
    now = 0.0

    def monotonic(self):
        return self.now

    def wait(self, seconds):
        self.now += seconds
        return self.now > OUTAGE + 60


def assert_steady(tries, longest_pause):
    assert tries[-1] >= OUTAGE
    assert max(later - earlier for earlier, later in pairwise(tries)) <= longest_pause


def test_the_mirror_tries_every_few_seconds_until_mlflow_is_back(monkeypatch):
    clock, tries, errors = Clock(), [], []

    def copy(_):
        tries.append(clock.now)
        if clock.now < OUTAGE:
            raise ConnectionError("MLflow is down")
        return True

    monkeypatch.setattr(jobs, "time", clock)
    queue = jobs.JobQueue(AtOnce(), copy, width=1, first=0, interval=10)
    while not clock.wait(0.5) and not queue.offer(UnmirroredSweep("sweep", False, 1, False)):
        queue.start()
        queue.collect()
        errors.append(queue.errors.get("sweep"))
    assert_steady(tries, longest_pause=6)
    assert errors[-2:] == ["MLflow is down", None]


def test_an_active_sweep_waits_between_jobs_but_not_at_its_end(monkeypatch):
    clock, tries = Clock(), []
    monkeypatch.setattr(jobs, "time", clock)
    queue = jobs.JobQueue(
        AtOnce(), lambda _: not tries.append(clock.now), width=1, first=3, interval=10
    )
    for revision in range(30):
        queue.offer(UnmirroredSweep("sweep", False, min(revision, 25), revision < 25))
        queue.start()
        queue.collect()
        clock.wait(1)
    assert tries == [3, 13, 23, 25]


def test_a_server_that_keeps_dying_is_started_again_every_few_seconds(monkeypatch):
    clock, tries = Clock(), []

    def start():
        tries.append(clock.now)
        status = 1 if clock.now < OUTAGE else None
        return SimpleNamespace(
            status=status, started_at=clock.now, message=Status(), pid=0, kill=Mock()
        )

    monkeypatch.setattr("depthsweep.trainers.clock.now", clock.monotonic)
    helper = child.Helper("mlflow", start)
    while not clock.wait(1):
        helper.keep_alive()
    assert_steady(tries, longest_pause=11)
