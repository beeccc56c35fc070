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
from tests.support.clocks import Machine
from tests.support.stack import eventually, packed_spec, toy_spec

ONE_GPU = [Node(id="n", name="n", address="n", cpus=8, gpus=1)]


class StandIn:
    pid, has_loaded = os.getpid(), True

    def __init__(self, db):
        self.db = db
        self.status, self.message, self.orders = None, Status(), None

    def copy(self):
        """As on a system where drivers cannot be forked."""

    def order(self, orders):
        self.orders = orders

    def kill(self, status=-9):
        self.status = status if self.status is None else self.status
        leases.release(self.db, leases.Lease("", self.orders.lease_token))


@pytest.fixture
def machine(monkeypatch):
    machine = Machine(monkeypatch)
    monkeypatch.setattr(leases, "time", machine)
    return machine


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
    lease = leases.Lease(leases.driver(first), driver.orders.lease_token)
    DriverWriter(rig.db, first, lease).begin()
    second = rig.submit(toy_spec())
    assert driver in tick()
    assert rig.sweep(first).slots == 0
    driver.kill(status=0)
    assert [child.orders.resources.gpus for child in tick()] == [0.5, 0.5]
    assert [rig.sweep(id).slots for id in (first, second)] == [1, 1]


def test_a_sweep_that_lacks_memory_gets_whole_gpus_and_keeps_them(rig, tick):
    sweep_id = rig.submit(toy_spec(x=[0, 1, 2, 3]))
    (driver,) = tick()
    assert driver.orders.resources.gpus == 0.25
    lease = leases.Lease(leases.driver(sweep_id), driver.orders.lease_token)
    DriverWriter(rig.db, sweep_id, lease).claim_whole_gpus()
    driver.kill()
    tick()
    (driver,) = tick()
    assert (driver.orders.resources.gpus, rig.sweep(sweep_id).slots) == (1, 1)
    assert tick() == [driver]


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
    assert rig.sweep(sweep_id).slots == 0
    driver.kill(status=0)
    (driver,) = tick(cpus_only + ONE_GPU)
    assert driver.orders.resources.gpus == 0.25


def test_a_sweep_stays_queued_until_the_jobs_that_hold_its_share_have_ended(rig, tick):
    two_cpus = [Node(id="m", name="m", address="m", cpus=2, gpus=0)]
    first = rig.submit({"command": ["true"], "seeds": 4})
    (driver,) = tick(two_cpus)
    lease = leases.Lease(leases.driver(first), driver.orders.lease_token)
    (writer := DriverWriter(rig.db, first, lease)).begin()
    writer.note(seconds=1, closed=False, waiting_for=None, workers=2)
    second = rig.submit(toy_spec(top={"time_budget": 5}))
    assert tick(two_cpus) == [driver]
    waiting = rig.sweep(second)
    assert (waiting.state, rig.sweep(first).slots) == ("queued", 1)
    assert waiting.reason == f"waiting for a CPU; admin's other sweep {first} uses both"
    writer.note(seconds=9, closed=False, waiting_for=None, workers=1)
    assert [child.orders.sweep_id for child in tick(two_cpus)] == [first, second]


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


@pytest.mark.parametrize("has_loaded", [True, False])
def test_a_driver_with_a_lapsed_lease_is_killed_unless_it_is_still_importing(
    machine, rig, tick, has_loaded
):
    rig.submit(toy_spec())
    (driver,) = tick()
    driver.has_loaded = has_loaded
    machine.freeze(3600)
    for second in range(40):
        assert tick() == [driver] or second > 30
        machine.run(1)
    assert (driver.status == -9) == has_loaded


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
