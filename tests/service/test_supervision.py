"""The supervisor's decisions about drivers, with stand-ins for their processes."""

import json
import os
import threading

import pytest

from depthsweep.service.supervisor import drivers
from depthsweep.service.supervisor.child import Child
from depthsweep.sweeps.domain.hardware import Node
from depthsweep.sweeps.ledger import control, leases
from depthsweep.sweeps.ledger.driver_writer import DriverWriter
from depthsweep.sweeps.processes.messages import Cluster, Status
from tests.support.stack import eventually, packed_spec, toy_spec

ONE_GPU = [Node(id="n", name="n", address="n", cpus=8, gpus=1)]


class StandIn:
    pid = os.getpid()

    def __init__(self, db):
        self.db = db
        self.status, self.message, self.orders, self.asked = None, Status(), None, False

    def order(self, orders):
        self.orders = orders

    def ask_to_leave(self):
        self.asked = True

    def kill(self, status=-9):
        self.status = status if self.status is None else self.status
        leases.release(self.db, leases.Lease("", self.orders.lease_token))


@pytest.fixture
def tick(rig, tmp_path):
    """Supervises once, and returns the drivers that are running."""
    made = []
    supervised = drivers.Drivers(
        rig.settings, rig.db, lambda: made.append(StandIn(rig.db)) or made[-1]
    )

    def once(nodes=ONE_GPU):
        cluster = Cluster(
            address="head", node_id="n", node_folder=tmp_path, nodes=nodes, may_autoscale=True
        )
        supervised.tick(cluster, None, None)
        return [child for child in made if child.orders and child.status is None]

    return once


def test_a_sweep_that_has_a_whole_gpu_shares_it_with_a_newcomer(rig, tick):
    first = rig.submit(toy_spec())
    (driver,) = tick()
    assert driver.orders.resources.gpus == 1
    second = rig.submit(toy_spec())
    tick()
    assert driver.asked
    driver.kill(status=0)
    assert [child.orders.resources.gpus for child in tick()] == [0.5, 0.5]
    assert [rig.sweep(id).slots for id in (first, second)] == [1, 1]


def test_a_sweep_that_lacks_memory_gets_whole_gpus_and_keeps_them(rig, tick):
    sweep_id = rig.submit(toy_spec(x=[0, 1, 2, 3]))
    (driver,) = tick()
    assert driver.orders.resources.gpus == 0.25
    driver.message = Status(working=True, needs_whole_gpu=True)
    driver.kill(status=0)
    tick()
    (driver,) = tick()
    assert (driver.orders.resources.gpus, rig.sweep(sweep_id).slots) == (1, 1)
    assert not driver.asked


def test_a_sweep_that_packs_its_jobs_has_one_process_on_a_gpu(rig, tick):
    sweep_id = rig.submit(packed_spec(x=list(range(40))))
    (driver,) = tick()
    assert (driver.orders.resources.gpus, rig.sweep(sweep_id).slots) == (1, 1)


@pytest.mark.parametrize(
    ("spec", "nodes", "asked"),
    [
        (toy_spec(x=[0, 1, 2], top={"resources": {"gpus": 1}}), [], [[1, 1, 1]] * 3),
        (toy_spec(x=[0, 1, 2], top={"resources": {"gpus": 1}}), ONE_GPU, [[1, 1, 1]] * 2),
        (toy_spec(x=list(range(99)), top={"resources": {"gpus": 0}}), [], [[1, 0, 1]] * 16),
        (toy_spec(x=[0, 1]), [], [[1, 0, 1], [1, 0, 1], [1, 1, 1]]),
        (packed_spec(x=list(range(40))), ONE_GPU, [[1, 1, 1]] * 2),
    ],
)
def test_an_autoscaler_is_shown_what_sweeps_wait_for(rig, tick, tmp_path, spec, nodes, asked):
    sweep_id = rig.submit(spec)
    tick(nodes)
    assert [each[:3] for each in json.loads((tmp_path / "demand.json").read_text())] == asked
    control.cancel(rig.db, sweep_id)
    tick(nodes)
    assert json.loads((tmp_path / "demand.json").read_text()) == []


def test_a_script_moves_to_gpus_that_join_and_is_not_cut_short_for_that(rig, tick):
    sweep_id = rig.submit({"command": ["true"], "seeds": 4})
    cpus_only = [Node(id="m", name="m", address="m", cpus=2, gpus=0)]
    (driver,) = tick(cpus_only)
    DriverWriter(
        rig.db, sweep_id, leases.Lease(leases.driver(sweep_id), driver.orders.lease_token)
    ).begin()
    assert tick(cpus_only + ONE_GPU) == [driver]
    assert (rig.sweep(sweep_id).slots, driver.asked) == (0, False)
    driver.kill(status=0)
    (driver,) = tick(cpus_only + ONE_GPU)
    assert driver.orders.resources.gpus == 0.25


def test_a_sweep_that_fits_no_node_waits_and_says_why(rig, tick):
    sweep_id = rig.submit(toy_spec(top={"resources": {"gpus": 2}}))
    assert tick() == []
    assert "waiting for a node to join" in rig.sweep(sweep_id).reason
    assert len(tick([Node(id="m", name="m", address="m", cpus=8, gpus=2)])) == 1


@pytest.mark.parametrize(
    ("message", "state"), [(Status(), "paused"), (Status(working=True), "queued")]
)
def test_drivers_that_die_before_any_work_pause_their_sweep(rig, tick, message, state):
    sweep_id = rig.submit(toy_spec())
    for _ in range(10):
        for driver in tick():
            driver.message = message
            driver.kill(status=-11)
    sweep = rig.sweep(sweep_id)
    assert sweep.state == state
    assert ("status -11" in (sweep.reason or "")) == (state == "paused")


def test_a_driver_that_stays_after_a_cancel_is_killed(rig, tick, monkeypatch):
    monkeypatch.setattr(drivers, "_UNWANTED_SECONDS", 3.0)
    sweep_id = rig.submit(toy_spec())
    (driver,) = tick()
    control.cancel(rig.db, sweep_id)
    eventually(lambda: not tick(), "the driver to be killed")
    assert driver.status == -9


def test_a_helper_has_its_whole_grace_however_often_it_is_asked_to_leave(tmp_path):
    (tmp_path / "slow_saver.py").write_text(
        "import time\n"
        "from depthsweep.sweeps.processes import lifeline\n"
        "def main():\n"
        "    lifeline.attach(str, grace=30)[1].wait()\n"
        "    time.sleep(2)\n"
    )
    child = Child("slow_saver", {"PYTHONPATH": str(tmp_path)}, tmp_path / "log")
    child.order("save")
    child.ask_to_leave()
    child.stop(threading.Event())
    assert child.status == 0
