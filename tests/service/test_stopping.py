"""Stop signals, a terminal that closes, and draining the service."""

import os
import pty
import signal
import subprocess
import sys
from types import SimpleNamespace

import pytest
from fastapi.testclient import TestClient

from depthsweep.service.api.deps import Service
from depthsweep.service.runtime import server
from depthsweep.service.runtime.app import create_app
from depthsweep.service.supervisor.drivers import Drivers
from depthsweep.service.supervisor.supervisor import Supervisor
from depthsweep.sweeps.domain.waiting_for_jobs import waiting_for_jobs
from depthsweep.sweeps.ledger import leases
from depthsweep.sweeps.ledger.driver_writer import DriverWriter
from depthsweep.sweeps.processes.messages import Cluster, Status
from tests.service.test_supervision import ONE_GPU, StandIn
from tests.support.stack import toy_spec

STOPS = """
import os, signal, sys, threading
from depthsweep.service.runtime.stopping import handle_stop_signals
stop, hurry = threading.Event(), threading.Event()
handle_stop_signals(stop, hurry)
for number in sys.argv[1:]:
    signal.raise_signal(int(number))
print("Stopping", flush=True)
print("Still stopping", file=sys.stderr)
sys.exit(10 + stop.is_set() + hurry.is_set())
"""
GOES_ON, STOPS_GENTLY, STOPS_AT_ONCE = 10, 11, 12


@pytest.mark.parametrize(
    ("prefix", "signals", "outcome"),
    [
        ([], [signal.SIGHUP, signal.SIGHUP], STOPS_GENTLY),
        ([], [signal.SIGINT, signal.SIGHUP], STOPS_GENTLY),
        ([], [signal.SIGHUP, signal.SIGTERM], STOPS_AT_ONCE),
        (["nohup"], [signal.SIGHUP], GOES_ON),
    ],
)
def test_a_closed_terminal_stops_gently_and_breaks_no_write(tmp_path, prefix, signals, outcome):
    (terminal, to_terminal), (reader, to_reader) = pty.openpty(), os.pipe()
    os.close(terminal), os.close(reader)
    command = [*prefix, sys.executable, "-c", STOPS, *(str(int(one)) for one in signals)]
    streams = {"stdin": subprocess.DEVNULL, "stdout": to_reader, "stderr": to_terminal}
    done = subprocess.run(
        command, **streams, preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL)
    )
    os.close(to_terminal), os.close(to_reader)
    assert done.returncode == outcome


@pytest.fixture
def busy(rig, tmp_path):
    """A service with one sweep, whose driver stays until the test ends it."""
    supervisor, children = Supervisor(rig.settings, rig.db), []
    cluster = Cluster(address="head", node_id="n", node_folder=tmp_path, nodes=ONE_GPU)
    supervisor._cluster = SimpleNamespace(message=Status(cluster=cluster))
    supervisor._drivers = Drivers(
        rig.settings, rig.db, lambda: children.append(StandIn(rig.db)) or children[-1]
    )
    sweep_id = rig.submit(toy_spec())
    supervisor._drive()
    lease = leases.Lease(leases.driver(sweep_id), children[0].orders.lease_token)
    (writer := DriverWriter(rig.db, sweep_id, lease)).begin()
    service = Service(rig.settings, rig.db, supervisor)
    http = TestClient(create_app(service), base_url="http://127.0.0.1")
    return SimpleNamespace(
        id=sweep_id, service=service, http=http, writer=writer, children=children
    )


def test_a_drained_service_waits_for_its_jobs_and_keeps_its_sweeps_active(rig, busy):
    look = busy.service.supervisor._drive
    assert busy.http.post("/cluster/drain").json()["drain"] == "draining"
    look()
    assert (rig.sweep(busy.id).slots, busy.children[0].status) == (0, None)
    assert busy.http.get("/cluster").json()["drain"] == "draining"
    busy.children[0].kill(status=0)
    look()
    assert busy.http.get("/cluster").json()["drain"] == "drained"
    assert "Run sweeps again" in busy.http.get("/").text
    sweep = rig.sweep(busy.id)
    assert (sweep.state, sweep.slots, "drained" in sweep.reason) == ("queued", 0, True)
    assert busy.http.delete("/cluster/drain").json()["drain"] is None
    look()
    assert rig.sweep(busy.id).slots == 1


def test_a_service_that_stops_says_what_it_waits_for_and_waits(rig, busy):
    reason, said = waiting_for_jobs(busy.id, [7, 2], [3]), []
    busy.writer.note(seconds=0, closed=False, waiting_for=reason, workers=1)

    def say(line):
        said.append(line)
        if len(said) == 2:
            assert busy.http.delete("/cluster/drain").status_code == 409
            busy.children[0].kill(status=0)
        busy.service.supervisor._drive()

    server._drain(busy.service, say)
    assert "Ctrl-C again" in said[0]
    assert said[1:] == [
        f"Sweep {busy.id}: waiting for trials 2 and 7 to finish, "
        "since they may not be able to resume."
    ]
    assert (rig.sweep(busy.id).state, rig.sweep(busy.id).reason) == (
        "queued",
        "the service was stopped",
    )


def test_a_pause_can_be_made_one_at_once(rig, busy):
    for query, now in (("", False), ("?now=true", True), ("", True)):
        assert busy.http.post(f"/sweeps/{busy.id}/pause{query}").json()["state"] == "pausing"
        assert rig.sweep(busy.id).pause_now == now
    assert "/pause?now=true" in busy.http.get("/").text
    busy.http.post(f"/sweeps/{busy.id}/resume"), busy.http.post(f"/sweeps/{busy.id}/pause")
    assert not rig.sweep(busy.id).pause_now
