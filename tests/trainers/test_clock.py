"""The clock that leaves frozen time out."""

import signal
import subprocess
import sys
import time

import pytest

from depthsweep.trainers import clock
from tests.support.clocks import Machine


@pytest.fixture
def machine(monkeypatch):
    return Machine(monkeypatch)


@pytest.mark.parametrize("kind", ["freeze", "sleep"])
def test_a_freeze_counts_for_a_second_at_most(machine, kind):
    began, timestamp = clock.now(), machine.time()
    machine.run(7)
    getattr(machine, kind)(3600)
    later = machine.time()
    machine.run(3)
    assert 10 <= clock.now() - began <= 11
    assert 10 <= clock.seconds_since(timestamp) <= 11
    assert clock.seconds_since(later) == 3


def test_a_wall_clock_that_jumps_ahead_and_back_leaves_no_freeze_behind(machine):
    for jump in (3600, -3600):
        machine.sleep(jump)
        machine.run(1)
    timestamp = machine.time()
    machine.run(30)
    assert clock.seconds_since(timestamp) == 30


def test_a_long_call_that_holds_the_gil_is_no_freeze(machine):
    began = clock.now()
    machine.cpu += 40
    machine.freeze(40)
    assert clock.now() - began == 40


def test_a_librarys_timeout_that_ran_out_in_a_freeze_is_given_again(machine):
    given = []

    def call(seconds):
        given.append(seconds)
        (machine.freeze if len(given) == 1 else machine.run)(seconds)
        raise TimeoutError

    with pytest.raises(TimeoutError):
        clock.call_with_timeout(call, 20, TimeoutError)
    assert given == [20, 19]


def test_a_real_process_counts_its_waiting_but_not_its_being_stopped():
    script = (
        "import time; from depthsweep.trainers import clock\n"
        "began, really = clock.now(), time.monotonic(); print(flush=True); input()\n"
        "print(clock.now() - began, time.monotonic() - really)"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as process:
        process.stdout.readline()
        for number in (signal.SIGSTOP, signal.SIGCONT):
            process.send_signal(number)
            time.sleep(1.6)
        counted, passed = map(float, process.communicate("\n")[0].split())
    assert 2 < counted < passed - 0.4
