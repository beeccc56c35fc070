"""An outage of MLflow that lasts hours, on a clock that the tests move."""

from itertools import pairwise
from types import SimpleNamespace
from unittest.mock import Mock

from depthsweep.service.supervisor import child
from depthsweep.sweeps.mirror.environment import MLFLOW_ENVIRONMENT
from depthsweep.sweeps.processes.messages import MirrorOrders, Status

OUTAGE = 2 * 3600


class Clock:
    """Also stands in for the event that tells the mirror to leave."""

    now = 0.0

    def monotonic(self):
        return self.now

    def wait(self, seconds):
        self.now += seconds
        return self.now > OUTAGE + 60


def assert_steady(tries, longest_pause):
    assert tries[-1] >= OUTAGE
    assert max(later - earlier for earlier, later in pairwise(tries)) <= longest_pause


def test_the_mirror_tries_every_few_seconds_until_mlflow_is_back(tmp_path, monkeypatch):
    for name, value in MLFLOW_ENVIRONMENT.items():
        monkeypatch.setenv(name, value)
    from depthsweep.sweeps.mirror import process

    clock, tries, behind, told = Clock(), [], [("sweep", False)], []

    def mirror_sweep(*_):
        tries.append(clock.now)
        if clock.now < OUTAGE:
            raise ConnectionError("MLflow is down")
        behind.clear()

    monkeypatch.setattr(process, "time", clock)
    monkeypatch.setattr(process, "Tracking", Mock())
    monkeypatch.setattr(process, "give_way", Mock())  # It would lower pytest's own priority.
    monkeypatch.setattr(process, "mirror_sweep", mirror_sweep)
    monkeypatch.setattr(process.outbox, "unmirrored_sweeps", lambda _: list(behind))
    monkeypatch.setattr(process.lifeline, "tell", lambda said: told.append(said.error))
    orders = dict.fromkeys(["own_store", "tracking_uri", "storage_url", "only"])
    process.sync_loop(MirrorOrders(home=tmp_path, database_url="sqlite:///unused", **orders), clock)
    assert_steady(tries, longest_pause=6)
    assert told[-2:] == ["MLflow is down", None]


def test_a_server_that_keeps_dying_is_started_again_every_few_seconds(monkeypatch):
    clock, tries = Clock(), []

    def start():
        tries.append(clock.now)
        status = 1 if clock.now < OUTAGE else None
        return SimpleNamespace(
            status=status, started_at=clock.now, message=Status(), pid=0, kill=Mock()
        )

    monkeypatch.setattr(child, "time", clock)
    helper = child.Helper("mlflow", start)
    while not clock.wait(1):
        helper.keep_alive()
    assert_steady(tries, longest_pause=11)
