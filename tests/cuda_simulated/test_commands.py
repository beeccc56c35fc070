"""What an operator runs in the first hour on a GPU box."""

import os
import re
import subprocess
import venv
from importlib.metadata import distribution

import pytest
from packaging.requirements import Requirement

from tests.support.cluster import Cluster
from tests.support.stack import COMMAND, environment, eventually

OLD_DRIVER = {"FAKE_DRIVER_CUDA": "12040"}
TOO_OLD = "driver is too old: it supports CUDA 12.4, and this torch is built for CUDA 13.0"
REMEDY = "put DEPTHSWEEP_TORCH_BUILD=cu126 in .env"
NEED_ARITHMETIC = {
    "test_with_no_noise_a_gpu_trains_as_a_cpu_does",
    "test_a_reused_lane_equals_a_fresh_one_to_the_last_bit",
}
"""The tests for a real GPU that must fail here."""


def doctor(home, *options, **variables):
    env = environment(home=home) | variables | {"COLUMNS": "400"}
    done = subprocess.run([*COMMAND, "doctor", *options], env=env, capture_output=True, text=True)
    return done.returncode, " ".join(done.stdout.split())


def test_doctor_passes_a_good_gpu_and_names_one_that_computes_wrongly(tmp_path):
    (tmp_path / "2").write_text("miscalculating")
    status, said = doctor(tmp_path, "--gpu", CUDA_VISIBLE_DEVICES="1,2", FAKE_GPUS=str(tmp_path))
    assert "ok GPU 1 Simulated GPU, 16 GiB" in said
    assert re.findall(r"(ok|error) GPU (\d) (kernel|graph|speed)", said) == [
        ("ok", "1", "kernel"),
        ("ok", "1", "graph"),
        ("ok", "1", "speed"),
        ("error", "2", "kernel"),
    ]
    assert status == 1


@pytest.mark.parametrize("options", [[], ["--gpu"]], ids=["plain", "gpu"])
def test_doctor_names_an_old_driver(options, tmp_path):
    status, said = doctor(tmp_path, *options, **OLD_DRIVER)
    assert status == 1 and TOO_OLD in said and REMEDY in said


def test_under_an_old_driver_a_worker_says_so_and_no_trial_is_lost(tmp_path):
    cluster = Cluster(tmp_path / "home")
    cluster.start_role("head", "head")
    cluster.start_role("worker", "worker", "--cpus=1", "--gpus=1", COLUMNS="400", **OLD_DRIVER)
    with cluster:
        eventually(lambda: TOO_OLD in cluster.log.read_text(), "the worker's warning")
        assert REMEDY in cluster.log.read_text()
        cluster.wait_for_gpus(1)
        parameters = {"depth": 8, "epochs": 2, "lr": [0.01, 0.02]}
        sweep = cluster.run({"dataset": "digits", "parameters": parameters}, "paused")
        assert TOO_OLD in sweep.reason and REMEDY in sweep.reason

        cluster.stop_role("worker")
        cluster.start_role("updated", "worker", "--cpus=1", "--gpus=1")
        cluster.client.resume(sweep.id)
        assert cluster.finish(sweep.id).counts["complete"] == 2
        assert cluster.log.read_text().count("warning: trainers cannot use") == 1


def python_with_only(folder, *packages):
    """An environment of links to these packages and to what they require."""
    venv.create(folder, symlinks=True)
    (site,) = folder.glob("lib/*/site-packages")
    waiting = list(packages)
    while waiting:
        package = distribution(waiting.pop())
        for name in {file.parts[0] for file in package.files} - {"..", "__pycache__"}:
            if not (site / name).exists():
                (site / name).symlink_to(package.locate_file(name))
        required = map(Requirement, package.requires or [])
        waiting += [each.name for each in required if not each.marker or each.marker.evaluate()]
    return folder / "bin" / "python"


def test_the_command_for_a_real_gpu_runs_with_only_torch_numpy_and_pytest(tmp_path):
    python = python_with_only(tmp_path / "bare", "torch", "numpy", "pytest")
    command = [python, "-m", "benchmarks.real_gpu", tmp_path / "results.md", "--smoke"]
    variables = os.environ | {"CUDA_VISIBLE_DEVICES": "0,1"}
    status = subprocess.call([*command, "--minutes=30"], env=variables)
    results = (tmp_path / "results.md").read_text()
    assert set(re.findall(r"^(?:FAILED|ERROR) \S+::(\w+)", results, re.M)) == NEED_ARITHMETIC, (
        results
    )
    assert status == 1 and "## Tests: FAILED" in results and "## Benchmark: passed" in results
    assert "test_packed_trials_equal_unpacked_ones_to_the_last_bit PASSED" in results
    assert "one-seed trials" in results and "Simulated GPU" in results
