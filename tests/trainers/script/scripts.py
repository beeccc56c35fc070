"""Scripts for tests, and a way to run one as a worker would."""

import sys
import textwrap
import time
from contextlib import suppress
from pathlib import Path

import pytest

from depthsweep.trainers.script.trainer import ScriptTrainer
from depthsweep.trainers.script.workplace import CODE, MANIFEST, Workplace

psutil = pytest.importorskip("psutil")

PRELUDE = """\
import json, os, random, signal, subprocess, sys, time
from pathlib import Path
params = json.loads(os.environ["DEPTHSWEEP_PARAMS"])
seed = int(os.environ["DEPTHSWEEP_SEED"])
state = Path(os.environ["DEPTHSWEEP_CHECKPOINT_DIR"], "state")
"""

WALKER = """
    done, walk = json.loads(state.read_text()) if state.exists() else (0, 0.0)
    print("starting after", done)
    for epoch in range(done + 1, params["epochs"] + 1):
        time.sleep(params.get("sleep", 0))
        walk = 0.5 * walk + random.Random(f"{seed} {epoch}").random()
        print(f"epoch={epoch} val_error={params.get('x', 0) + walk}")
        if params.get("saves", True):
            state.write_text(json.dumps([epoch, walk]))
    print(json.dumps({"test_error": walk}))
    Path(os.environ["DEPTHSWEEP_MODEL_DIR"], "walk.txt").write_text(str(walk))
"""
"""Each value depends on all the epochs before it, so a wrong resume shows in the numbers."""

FAMILY = """
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    child = subprocess.Popen(["sleep", "600"])
    print("pids", os.getpid(), child.pid)
    print(f"epoch=1/9 val_error={params.get('x', 0)}")
    time.sleep(600)
"""
"""Ignores SIGTERM, as its child does."""


def write_script(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(PRELUDE + textwrap.dedent(body))
    return path


def unpacked(place, body):
    """The trainer of a script that lies in `place` as Ray would have left it."""
    write_script(place / CODE / "train.py", body)
    workplace = Workplace(origin=str(place / CODE), files={"train.py": "train.py"})
    Path(place, MANIFEST).write_text(workplace.to_json())
    return ScriptTrainer("train.py", [sys.executable, "-S", "${program}", "${args}"])


def pids_in(log):
    lines = [line.split() for line in log.splitlines() if line.startswith("pids ")]
    return [int(word) for line in lines for word in line[1:]]


def alive(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


def assert_ended(pids):
    assert pids
    deadline = time.monotonic() + 60
    while any(map(alive, pids)):
        assert time.monotonic() < deadline, f"some of {pids} still run"
        time.sleep(0.05)
