"""`depthsweep run`, with all that it starts."""

import ipaddress
import json
import os
import re
import shutil
import signal
import subprocess
from contextlib import suppress

import pytest

from depthsweep.sweeps.domain.errors import SweepError
from depthsweep.sweeps.ledger import reading
from depthsweep.sweeps.ledger.database import Database
from tests.support.stack import COMMAND, Stack, eventually, toy_spec


@pytest.fixture
def stack(tmp_path):
    """Its environment and its watch on processes; it serves only if a test starts it."""
    made = Stack(tmp_path / "home", cpus=2, gpus=0)
    yield made
    made.stop()


def test_an_interrupted_run_leaves_no_process_and_is_continued(stack, tmp_path):
    spec = tmp_path / "spec.json"
    spec.write_text(json.dumps(toy_spec(x=[0, 1], epochs=4, sleep=2.5)))
    command = [*COMMAND, "run", spec, "--json"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "env": stack.env}

    def has_trained():
        with suppress(SweepError):
            return any(reading.epochs(db, sweep.id) for sweep in reading.sweeps(db)[0])

    with subprocess.Popen(command, **pipes) as first:
        eventually((stack.home / "logs").exists, "the home")
        db = Database(f"sqlite:///{stack.home / 'ledger.db'}")
        eventually(has_trained, "an epoch")
        first.send_signal(signal.SIGINT)
        stdout, stderr = first.communicate(timeout=120)
    assert stack.processes() == []
    assert "Traceback" not in stderr
    paused = json.loads(stdout)
    assert (first.returncode, paused["state"], paused["counts"]["running"]) == (1, "paused", 0)

    second = subprocess.run(command, timeout=300, **pipes)
    assert stack.processes() == []
    done = json.loads(second.stdout)
    assert (second.returncode, done["id"], done["counts"]["complete"]) == (0, paused["id"], 2)
    log = (stack.home / "sweeps" / done["id"] / "logs" / "0.txt").read_text()
    assert "stopped, to go on later" in log
    assert done["mirrored"]
    assert (stack.home / "mlflow.db").exists()
    assert (stack.home / "results" / done["id"] / "curves" / "error_vs_x.png").exists()
    assert (stack.home / "results" / done["id"] / "replicates.csv").exists()


def test_trials_that_are_crowded_on_a_shared_gpu_take_turns_on_it(stack, tmp_path):
    spec = tmp_path / "spec.json"
    spec.write_text(json.dumps(toy_spec(x=[0, 1], fault="crowded")))
    one_gpu = stack.env | {"DEPTHSWEEP_GPUS": "1"}
    output = subprocess.check_output([*COMMAND, "run", spec, "--json"], env=one_gpu, timeout=300)
    done = json.loads(output)
    assert done["counts"]["complete"] == 2
    logs = (stack.home / "sweeps" / done["id"] / "logs").iterdir()
    assert any("out of memory on a shared GPU" in log.read_text() for log in logs)


_ONE_SWEEP = """
import sys
from tests.support.stack import Stack, toy_spec
with Stack(sys.argv[1], cpus=1, gpus=0) as stack:
    stack.mirrored(stack.run(toy_spec(x=0)).id)
"""


def test_the_service_tries_no_outside_address(tmp_path):
    if os.geteuid() or not all(map(shutil.which, ("strace", "unshare", "ip"))):
        pytest.skip("needs root, strace, unshare and ip, to watch a closed network")
    # What switches the call-outs off must come from the product, not from this environment.
    env = {k: v for k, v in os.environ.items() if not k.startswith(("RAY_", "MLFLOW_", "PYTEST_"))}
    env = {k: v for k, v in env.items() if k != "CI"} | {"HOME": str(tmp_path)}
    trace = tmp_path / "trace"
    watch = ["strace", "-f", "--seccomp-bpf", "-qq", "-e", "trace=connect", "-o", trace]
    closed = ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    sweep = [COMMAND[0], "-c", _ONE_SWEEP, tmp_path / "home"]
    subprocess.run([*closed, *watch, *sweep], env=env, check=True, timeout=600)
    calls = re.findall(r'port=htons\((\d+)\).*?"([0-9a-f.:]+)"', trace.read_text())
    assert calls
    outside = {
        (host, port)
        for port, host in calls
        if port == "53" or not ipaddress.ip_address(host.removeprefix("::ffff:")).is_loopback
    }
    assert outside == set()
