"""Drivers are forked from a spare one. These are real processes, which stand in for drivers."""

import signal
import sys
import threading
import time

import psutil
import pytest

from depthsweep.service.supervisor import child
from depthsweep.service.supervisor.spare import SpareDriver
from tests.support.stack import eventually, is_alive

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="drivers are forked only on Linux")
DRIVER = """
import os, pathlib, subprocess, time
from depthsweep.sweeps.processes import lifeline
from depthsweep.sweeps.processes.messages import Status

while pathlib.Path(__file__).with_name("slow").exists():
    time.sleep(0.01)

def main():
    status, leaving = lifeline.attach(int, grace=30)
    print("driving", status, flush=True)
    orphan = "sleep 600 >/dev/null & echo $!"
    orphan = subprocess.check_output(orphan, shell=True, text=True, start_new_session=True)
    lifeline.tell(Status(working=True, error=orphan))
    leaving.wait()
    os._exit(status)
"""


class Spares:
    def __init__(self, folder):
        (folder / "driver.py").write_text(DRIVER)
        self.folder, self.started, self.drivers = folder, [], []
        self.spare = SpareDriver(self.start)

    def start(self):
        variables = {"PYTHONPATH": str(self.folder)}
        self.started.append(child.Child("driver", variables, self.folder / "driver.log"))
        return self.started[-1]

    def drive(self, status=0):
        self.drivers.append(driver := self.spare.next_driver())
        self.spare.take()
        driver.order(status)
        eventually(lambda: driver.message.working, "the driver to work")
        return driver


@pytest.fixture
def spares(tmp_path):
    made = Spares(tmp_path)
    eventually(lambda: made.started[0].has_loaded, "the spare to load")
    yield made
    for driver in made.drivers:
        driver.kill()
    made.spare.end()


def test_each_driver_is_a_copy_with_its_own_orders_and_exit_status(spares):
    first, second, third = (spares.drive(status) for status in (3, 0, 0))
    (spare,) = spares.started
    assert {psutil.Process(one.pid).ppid() for one in (first, second, third)} == {spare.pid}
    first.stop(threading.Event())
    psutil.Process(second.pid).send_signal(signal.SIGUSR2)
    eventually(lambda: second.status is not None, "its end to be noticed")
    assert (first.status, second.status, third.status) == (3, -signal.SIGUSR2, None)
    assert "driving 3\n" in (spares.folder / "driver.log").read_text()


def test_killing_a_driver_ends_what_it_started_and_nothing_else(spares):
    killed, other = spares.drive(), spares.drive()
    orphan, others_orphan = (psutil.Process(int(one.message.error)) for one in (killed, other))
    killed.kill()
    eventually(lambda: not is_alive(orphan), "its orphan to end")
    assert (killed.status, other.status, spares.started[0].status) == (-9, None, None)
    assert is_alive(others_orphan)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
def test_drivers_outlive_a_dead_or_frozen_spare_and_new_ones_start(spares, monkeypatch, number):
    earlier = spares.drive()
    monkeypatch.setattr(child, "_COPY_SECONDS", 0.1)
    (spare,) = spares.started
    spare.signal(number)
    assert spares.drive() is spares.started[1]
    assert (spare.status, earlier.status) == (-9, None)
    assert spare._family._guardian is None, "it would end the earlier driver along with the spare"
    earlier.stop(threading.Event())
    assert earlier.status is not None


def test_an_exit_status_is_not_lost_while_the_spare_is_held_up(spares, monkeypatch):
    monkeypatch.setattr(child, "FROZEN_SECONDS", 2.0)  # The driver is looked at every 0.1 s.
    driver, (spare,) = spares.drive(status=3), spares.started
    monkeypatch.setattr(spare, "_is_frozen", lambda _: False)
    process = psutil.Process(driver.pid)
    spare.signal(signal.SIGSTOP)
    driver.ask_to_leave()
    eventually(lambda: not is_alive(process), "the driver to end")
    time.sleep(0.5)
    spare.signal(signal.SIGCONT)
    assert eventually(lambda: driver.status) == 3


def test_a_driver_is_killed_even_while_the_spare_is_frozen(spares):
    driver = spares.drive()
    spares.started[0].signal(signal.SIGSTOP)
    driver.kill()
    assert (driver.status, spares.started[0].status) == (-9, None)


def test_a_spare_that_is_still_loading_takes_the_sweep_itself(tmp_path):
    (tmp_path / "slow").touch()
    spares = Spares(tmp_path)
    assert spares.spare.next_driver() is spares.spare.next_driver() is spares.started[0]
    (tmp_path / "slow").unlink()
    spares.drive().kill()
    spares.spare.replace_if_used()
    assert len(spares.started) == 2
    spares.spare.end()


def test_a_helper_that_starts_ahead_writes_nothing_until_it_has_a_log(tmp_path):
    (tmp_path / "driver.py").write_text(DRIVER)
    early, log = child.Child("driver", {"PYTHONPATH": str(tmp_path)}, None), tmp_path / "a" / "log"
    try:
        early.log_to(log)
        early.order(7)
        eventually(lambda: early.message.working, "the helper to work")
    finally:
        early.kill()
    assert log.read_text() == "driving 7\n"
