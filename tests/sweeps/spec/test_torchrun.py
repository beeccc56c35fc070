import json

import pytest

from depthsweep.sweeps.domain.errors import BadInput
from depthsweep.sweeps.studies.plan import make_plan

SCRIPT = "${interpreter} train.py ${args}"


@pytest.fixture(autouse=True)
def own_path(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))


def planned(command, stored=False, **resources):
    spec = {"command": command.split(), "resources": resources, "metric": "val_loss"}
    return make_plan(json.dumps(spec).encode(), datasets=None, stored=stored)


@pytest.mark.parametrize(
    ("launcher", "asked", "resources"),
    [
        ("torchrun", {}, (1, "auto", 1)),
        ("torchrun --standalone --nproc_per_node=2", {}, (0.5, "auto", 2)),
        ("torchrun --nproc-per-node 4 --master_port 29500", {"cpus": 9, "gpus": 4}, (2, 1, 4)),
        ("torchrun --nnodes=2 --nproc_per_node=3", {"gpus": 0}, (0.16, 0, 6)),
        ("torchrun --nproc_per_node=gpu", {"gpus": 2, "cpus": 2}, (1, 1, 2)),
        ("torchrun --nproc_per_node=2", {"processes": 2, "cpus": 4, "gpus": 1}, (4, 1, 2)),
        ("torchrun --nproc_per_node=auto", {"processes": 3}, (1, "auto", 3)),
        ("${interpreter} -m torch.distributed.run --nproc_per_node 2", {}, (0.5, "auto", 2)),
    ],
)
def test_torchrun_becomes_processes(launcher, asked, resources):
    plan = planned(f"{launcher} train.py ${{args}}", **asked)
    assert plan.spec.command == SCRIPT.split()
    assert tuple(plan.spec.resources.model_dump(exclude_none=True).values())[:3] == resources
    assert plan.spec.resources.one_node == ("nnodes" not in launcher and "processes" not in asked)
    assert plan.warnings == []


@pytest.mark.parametrize(
    ("command", "ours"),
    [
        (
            "${env} A=1 torchrun -m pkg.train --tee=3",
            "${env} A=1 ${interpreter} -m pkg.train --tee=3",
        ),
        ("torchrun --no-python ./train.sh", "./train.sh"),
    ],
)
def test_the_script_is_started_as_torchrun_would_start_it(command, ours):
    assert planned(command).spec.command == ours.split()


@pytest.mark.parametrize(
    ("options", "asked", "why"),
    [
        ("--nproc_per_node=gpu", {}, "number of ranks"),
        ("--nnodes=1:4", {}, "number of ranks"),
        ("--nproc_per_node=0", {}, "number of ranks"),
        ("--log-dir=logs", {}, "--log-dir is not known"),
        ("--nproc_per_node=2", {"gpus": 1}, "whole GPUs out of 1"),
    ],
)
def test_what_cannot_be_followed_is_left_to_torchrun_with_a_warning(options, asked, why):
    plan = planned(f"torchrun {options} train.py", **asked)
    assert (plan.spec.command[0], plan.spec.resources.processes) == ("torchrun", None)
    assert why in plan.warnings[0]


@pytest.mark.parametrize(
    ("first_line", "python"),
    [("#!/opt/env/bin/python3.9", "/opt/env/bin/python3.9"), ("#!/bin/sh", None)],
)
def test_another_environments_torchrun_keeps_its_python(tmp_path, first_line, python):
    (torchrun := tmp_path / "torchrun").write_text(f"{first_line}\n")
    torchrun.chmod(0o755)
    for launcher in ("torchrun", str(torchrun)):
        assert planned(f"{launcher} train.py").spec.command == [python or launcher, "train.py"]


def test_a_stored_sweep_keeps_its_command_and_its_resources():
    stored = planned("torchrun --nproc_per_node=2 train.py", stored=True).spec.to_json()
    assert (stored["command"][0], stored["resources"]["processes"]) == ("torchrun", None)


@pytest.mark.parametrize(
    ("command", "asked", "why"),
    [
        ("torchrun --nproc_per_node=4 train.py", {"processes": 2}, "4 ranks, not 2"),
        (SCRIPT, {"processes": 2, "gpus": 0.5}, "cannot share a GPU"),
        (SCRIPT, {"processes": 0}, "processes"),
    ],
)
def test_refusals(command, asked, why):
    with pytest.raises(BadInput, match=why):
        planned(command, **asked)


def test_a_trainer_has_no_ranks(toy):
    with pytest.raises(BadInput, match="there is no script"):
        make_plan(b"{trainer: toy, resources: {processes: 2}}", datasets=None)
