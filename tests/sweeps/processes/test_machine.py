import subprocess
import sys
from functools import partial
from types import SimpleNamespace

import psutil
import pytest

from depthsweep.sweeps.processes import machine
from depthsweep.trainers import cgroups
from depthsweep.trainers.script.node_settings import NodeSettings

GIB = 2**30


def write_cgroups(root, group, files):
    texts = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (texts | {"proc/self/cgroup": group}).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")


@pytest.mark.parametrize(
    ("group", "files", "cores"),
    [
        ("0::/", {}, 8),
        ("0::/", {"cpu.max": "max 100000"}, 8),
        ("0::/", {"cpu.max": "250000 100000"}, 2),
        ("0::/", {"cpu.max": "20000 100000"}, 1),
        ("0::/", {"cpu.max": "6400000 100000"}, 8),
        ("0::/job/step", {"job/cpu.max": "300000 100000", "job/step/cpu.max": "max 100000"}, 3),
        ("4:cpu:/docker/1f", {"cpu/cpu.cfs_quota_us": "40", "cpu/cpu.cfs_period_us": "10"}, 4),
        ("4:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "10"}, 8),
    ],
)
def test_cores_are_limited_by_affinity_and_by_cgroups(group, files, cores, tmp_path, monkeypatch):
    monkeypatch.setattr(machine.os, "sched_getaffinity", lambda _: range(8), raising=False)
    write_cgroups(tmp_path, group, files)
    assert machine.usable_cores(tmp_path) == cores


@pytest.mark.parametrize(
    ("group", "files", "gib"),
    [
        ("0::/", {}, 32),
        ("0::/", {"memory.max": "max"}, 32),
        ("0::/", {"memory.max": 4 * GIB}, 2),
        ("0::/job/step", {"job/memory.max": 6 * GIB, "job/step/memory.max": "max"}, 3),
        ("5:memory:/docker/1f", {"memory/memory.limit_in_bytes": 8 * GIB}, 4),
        ("5:memory:/", {"memory/memory.limit_in_bytes": 9223372036854771712}, 32),
    ],
)
def test_a_job_may_take_half_of_the_containers_memory(group, files, gib, tmp_path, monkeypatch):
    write_cgroups(tmp_path, group, files)
    monkeypatch.delenv("DEPTHSWEEP_TRIAL_MEMORY_GIB", raising=False)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=64 * GIB))
    monkeypatch.setattr(cgroups, "usable_memory", partial(cgroups.usable_memory, tmp_path))
    assert NodeSettings.read().memory_bytes == gib * GIB


def test_the_open_file_limit_rises_as_far_as_it_may():
    script = (
        "from resource import *; from depthsweep.sweeps.processes import machine\n"
        "setrlimit(RLIMIT_NOFILE, (256, 1000)); machine.raise_open_file_limit()\n"
        "print(*getrlimit(RLIMIT_NOFILE))"
    )
    assert subprocess.check_output([sys.executable, "-c", script]).split() == [b"1000", b"1000"]
