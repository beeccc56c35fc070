"""What waits for another process does not blame it for a freeze that both were in."""

import os
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from ray.exceptions import GetTimeoutError

from depthsweep.sweeps.ledger import leases
from depthsweep.sweeps.tune import ray_internals
from tests.support.clocks import Machine
from tests.support.stack import toy_spec


@pytest.fixture
def machine(monkeypatch):
    machine = Machine(monkeypatch)
    monkeypatch.setattr(leases, "time", machine)
    return machine


@pytest.mark.parametrize("kind", ["freeze", "sleep"])
def test_a_lease_outlasts_a_freeze_and_lapses_only_in_waking_time(rig, machine, kind):
    assert leases.acquire(rig.db, "job", os.getpid())
    getattr(machine, kind)(3600)
    machine.run(18)
    assert leases.acquire(rig.db, "job", os.getpid()) is None
    machine.run(3)
    assert leases.acquire(rig.db, "job", os.getpid())


@pytest.mark.skipif(not psutil.LINUX, reason="only Linux counts a process's start from the boot")
def test_setting_the_wall_clock_does_not_make_a_leases_holder_another_process(rig, monkeypatch):
    assert leases.acquire(rig.db, "job", os.getpid())
    moved = psutil.boot_time() + 60
    monkeypatch.setattr("psutil._pslinux.boot_time", lambda: moved)
    assert "job" in leases.held(rig.db)


@pytest.mark.parametrize("kind", ["freeze", "sleep"])
def test_a_freeze_spends_neither_trial_timeout_nor_time_budget(rig, machine, monkeypatch, kind):
    def epoch(_):
        machine.run(1)
        getattr(machine, kind)(3600)
        return {"val_error": [1.0]}

    monkeypatch.setattr("toy_trainer.ToyTraining.train_epoch", epoch)
    spec = toy_spec(x=[0, 1], top={"trial_timeout": 10, "time_budget": 20})
    sweep = rig.run(rig.submit(spec), slots=1)
    assert [trial.state for trial in rig.trials(sweep.id)] == ["complete"] * 2
    assert 6 <= sweep.seconds <= 12


class Head:
    """A Ray node and its head, to which the first calls are late."""

    node_id, gcs_address = "01", "head:6379"

    def __init__(self, delays, is_own):
        self.delays, self.is_head = list(delays), lambda: is_own

    def dead_processes(self):
        return []

    def get_gcs_client(self):
        return self

    def get_all_node_info(self, timeout, state_filter):
        if self.delays:
            self.delays.pop()(timeout)
            raise GetTimeoutError
        names = {"node_manager_hostname": "box", "node_manager_address": "127.0.0.1"}
        info = SimpleNamespace(
            node_id=b"\1", resources_total={"CPU": 2}, labels={}, is_head_node=True, **names
        )
        return {info.node_id: info}

    def get_all_resource_usage(self, timeout):
        return SimpleNamespace(resource_usage_data=SimpleNamespace(batch=[]))

    def get_draining_nodes(self, timeout):
        return {}


@pytest.mark.parametrize("is_own", [True, False])
def test_one_late_status_call_does_not_end_a_node(machine, is_own):
    for delay in (machine.run, lambda _: machine.freeze(3600)):
        assert ray_internals.survey(Head([delay], is_own), Path()).own_node.cpus == 2


def test_a_silent_head_is_given_up_but_our_own_has_longer(machine):
    assert ray_internals.survey(Head([machine.run] * 6, is_own=True), Path()).nodes
    for head in (Head([machine.run] * 2, is_own=False), Head([machine.run] * 12, is_own=True)):
        with pytest.raises(ConnectionError, match="has gone"):
            ray_internals.survey(head, Path())
