"""Each case runs in a process of its own, whose descendants and NVML are only the test's."""

import json
import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

PRELUDE = """
import itertools, json, subprocess, sys, types
from depthsweep.trainers import resource_meter
from depthsweep.trainers.gpu.utilization import gpu_use

# With a second between readings, their CPUs are CPU seconds, however busy the machine is.
resource_meter.time = types.SimpleNamespace(monotonic=itertools.count().__next__)
BURN = "import time\\nend = time.process_time() + 0.4\\nwhile time.process_time() < end: pass\\n"

def started(*command):
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
"""


def answer(code, **variables):
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(code)]
    inherited = {name: value for name, value in os.environ.items() if name != "CUDA_DEVICE_ORDER"}
    return json.loads(subprocess.check_output(command, env=inherited | variables))


def test_each_second_of_a_tree_counts_once_whether_its_process_lives_or_has_ended():
    first, alive, ended, unseen, ours = answer("""
        meter = resource_meter.ResourceMeter((), counts_this_process=False)
        readings = [meter.read()]
        work = BURN + "held = b'x' * 2**26; print(flush=True); input()"
        child = started("sh", "-c", '"$0" -S -c "$1"; true', sys.executable, work)
        child.stdout.readline()
        readings.append(meter.read())
        child.communicate(b"\\n")
        readings.append(meter.read())
        started(sys.executable, "-S", "-c", BURN).wait()
        readings.append(meter.read())
        exec(BURN)
        print(json.dumps([*readings, meter.read()]))
    """)
    assert first is None
    assert alive[0] >= 0.35 and 2**26 < alive[1] < 2**27
    assert ended[0] < alive[0] / 2 and ended[1] == 0
    assert unseen[0] >= 0.35
    assert ours == [0, 0, None]


def test_a_trainer_in_this_process_counts():
    cpus, memory, _ = answer("""
        meter = resource_meter.ResourceMeter((), counts_this_process=True)
        meter.read()
        held = b"x" * 2**26
        exec(BURN)
        print(json.dumps(meter.read()))
    """)
    assert cpus >= 0.35 and memory > 2**26


def test_memory_that_forked_workers_share_counts_once():
    work = "import os; held = b'x' * 2**26; os.fork(); os.fork(); os.write(1, b'.'); os.read(0, 1)"
    memory = answer(f"""
        meter = resource_meter.ResourceMeter((), counts_this_process=False)
        meter.read()
        child = started(sys.executable, "-S", "-c", {work!r})
        child.stdout.read(4)
        print(meter.read().memory_bytes)
        child.communicate()
    """)
    assert 2**26 < memory < (2**27 if sys.platform == "linux" else 2**29)


def test_only_the_jobs_gpus_are_read_and_never_one_that_may_be_another(tmp_path):
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    source = Path(__file__).parents[1] / "support" / "fake_nvml.c"
    library, listed = tmp_path / "libnvidia-ml.so.1", tmp_path / "gpus"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source], check=True)
    driver = {"LD_LIBRARY_PATH": str(tmp_path), "FAKE_NVML": str(listed)}
    ask = "print(json.dumps([gpu_use(gpus.split()) for gpus in ('1', '0 1', 'GPU-a', '2', '7')]))"
    alike = [[30, 2**35], [60, 2**35 + 5], [90, 5], None, None]

    listed.write_text(f"GPU-a H100 90 5\nGPU-b H100 30 {2**35}\nGPU-c H100 -1 0\n")
    assert answer(ask, **driver) == alike
    listed.write_text(listed.read_text().replace("H100", "T4", 1))
    assert answer(ask, **driver) == [None, None, [90, 5], None, None]
    assert answer(ask, **driver, CUDA_DEVICE_ORDER="PCI_BUS_ID") == alike
