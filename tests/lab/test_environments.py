"""Real builds by uv, from wheels that the tests make."""

import io
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

from depthsweep.service.client import ApiError
from depthsweep.service.python_api import running
from depthsweep.service.submission import functions, snapshot
from depthsweep.service.submission.environments import build_inputs
from depthsweep.sweeps.spec.environment import Environment
from depthsweep.trainers.script.containment import upkeep
from depthsweep.trainers.script.folder import layout
from depthsweep.trainers.script.node_settings import NodeSettings
from tests.support import script_rig
from tests.support.projects import needing, project, wheel, write
from tests.support.stack import eventually

SECRET = 'hf_4711"secret/value'
BUILT = "building the environment"


def built():
    return sorted(NodeSettings.read().environments_dir.glob("*/work/venv"))


def logs(lab, sweep):
    return "".join(lab.admin.logs(sweep.id, trial.number) for trial in lab.admin.trials(sweep.id))


def test_it_is_built_once_for_each_set_of_requirements_and_holds_nothing_of_ours(lab, laptop):
    script = """
        import importlib.util, depthsweep
        assert not any(map(importlib.util.find_spec, ["ray", "torch", "psutil"]))
        depthsweep.report(reported=7)
    """
    first = lab.run(lab.member().submit(needing(laptop, 0.5, script, parameters={"x": [1, 2, 3]})))
    assert first.counts["complete"] == 3
    assert (first.best.metrics["loss"].mean, first.best.metrics["reported"].mean) == (0.5, 7)
    assert logs(lab, first).count(BUILT) == 1 and "+ numpy==0.5" in logs(lab, first)
    python = "{}.{}.{}".format(*sys.version_info)
    assert lab.cli("packages", first.id).stdout == f"# Python {python}\nnumpy==0.5\n"
    assert first.best.details["versions"] == {"python": python, "numpy": "0.5"}
    edited = lab.run(lab.member("member-b").submit(needing(laptop, 0.5, "print('edited')")))
    assert BUILT not in logs(lab, edited) and len(built()) == 1
    assert lab.admin.packages(edited.id) == lab.admin.packages(first.id)
    assert lab.loss(lab.member().submit(needing(laptop, 0.25))) == 0.25


def test_a_failed_build_fails_the_sweep_once_with_the_resolvers_message(lab, laptop):
    spec = needing(laptop, 0.5, parameters={"x": [1, 2, 3, 4]})
    wheel(laptop / "wheels", "other", 1.0, ["numpy>=2"])
    with (laptop / "requirements.txt").open("a") as file:
        file.write("other\n")
    sweep = lab.member().submit(spec)
    with lab.on_a_node(sweep.id), pytest.raises(Exception, match="the sweep is failed"):
        lab.rig.run(sweep.id)
    failed = lab.admin.sweep(sweep.id)
    assert failed.reason.startswith("its environment cannot be made: No solution found")
    assert "numpy>=2" in failed.reason and "numpy==0.5" in failed.reason
    assert (failed.counts["failed"], built()) == (0, [])
    assert lab.member().retry(sweep.id).state == "queued"


def slow_package(folder, gate):
    """Its build waits until the file `gate` exists."""
    wheel(folder, "slow", 1.0)
    backend = f"""
        import os, shutil, time
        def build_wheel(folder, config_settings=None, metadata_directory=None):
            while not os.path.exists({str(gate)!r}):
                time.sleep(0.1)
            return os.path.basename(shutil.copy("slow-1.0-py3-none-any.whl", folder))
    """
    settings = "[project]\nname='slow'\nversion='1.0'\n[build-system]\nrequires=[]\n"
    settings += "build-backend='backend'\nbackend-path=['.']"
    write(folder, {"backend.py": backend, "pyproject.toml": settings})


def test_while_it_builds_the_sweep_says_so_can_pause_and_spends_no_trial_timeout(lab, laptop):
    slow_package(laptop / "slow", gate := lab.folder / "gate")
    keys = {"environment": {"requirements": "needs.txt"}, "seeds": 2, "trial_timeout": "3s"}
    spec = project(laptop, "import slow\nprint('loss=1')", {"needs.txt": "./slow"}, **keys)
    sweep = lab.member().submit(spec)
    with lab.on_a_node(sweep.id):
        driver = lab.rig.driver(sweep.id).rounds(4)
        driver.conductor.note()
        assert lab.admin.sweep(sweep.id).reason.startswith(f"trial 0 is {BUILT}: Building slow")
        eventually(lambda: "Building slow" in logs(lab, sweep), "the build's log")
        assert [one.seconds for one in lab.rig.replicates(sweep.id)] == [0, 0]
        lab.member().pause(sweep.id)
        driver.finish()
        assert (lab.admin.sweep(sweep.id).state, built()) == ("paused", [])
        lab.member().resume(sweep.id)
        driver = lab.rig.driver(sweep.id).rounds(4)
        gate.touch()
        driver.finish()
    assert lab.admin.sweep(sweep.id).best.metrics["loss"].values == [1, 1]


@pytest.mark.parametrize("named", [".", "uv.lock"])
def test_a_project_gets_its_locked_versions_and_its_own_package(lab, laptop, named):
    settings = (
        "[project]\nname='own'\nversion='1'\nrequires-python='>=3.11'\ndependencies=['dep']\n"
    )
    settings += "[tool.uv]\nno-index=true\nfind-links=['wheels']"
    files = {"pyproject.toml": settings, "src/own/__init__.py": "from dep import VERSION"}
    script = "import own\nprint(f'loss={own.VERSION}')"
    spec = project(laptop, script, files, environment={"project": named})
    wheel(laptop / "wheels", "dep", 1.0)
    subprocess.run([find_uv_bin(), "lock", "--quiet", f"--python={sys.executable}"], check=True)
    wheel(laptop / "wheels", "dep", 2.0)
    assert lab.loss(lab.member().submit(spec)) == 1
    write(laptop, {"src/own/__init__.py": "VERSION = 5"})
    assert (lab.loss(lab.member().submit(spec)), len(built())) == (5, 1)


def test_a_node_that_resolves_newer_versions_builds_the_sweeps_own(lab, laptop, tmp_path):
    wheel(index := tmp_path / "index", "dep", 1.0)
    files = {"needs.txt": f"--no-index\n--find-links {index}\ndep"}
    script = "import dep\nprint(f'loss={dep.VERSION}')"
    spec = project(laptop, script, files, environment={"requirements": "needs.txt"})
    sweep = lab.run(lab.member().submit(spec))
    wheel(index, "dep", 2.0)
    shutil.rmtree(NodeSettings.read().environments_dir)
    grown = lab.run(lab.member().extend(sweep.id, seeds=3))
    assert grown.best.metrics["loss"].values == [1, 1, 1]
    assert lab.loss(lab.member().submit(spec)) == 2


def older_python():
    found = [shutil.which(f"python3.{minor}") for minor in (8, 9, 10)]
    found += Path(sys.base_prefix).parent.glob("3.[89].*/bin/python")
    works = (
        p for p in found if p and not subprocess.run([p, "-V"], capture_output=True).returncode
    )
    return str(next(works, None) or pytest.skip("needs Python 3.8, 3.9 or 3.10"))


@pytest.mark.parametrize("minor", [8, 9, 10, 12, 13])
def test_another_python_gets_its_folder_its_switches_and_its_seed(rig, laptop, monkeypatch, minor):
    found = Path(sys.base_prefix).parent.glob(f"3.{minor}.*/bin/python")
    python = next(found, None) or pytest.skip(f"needs Python 3.{minor} beside this one")
    script = """
        import argparse, os, pathlib, random, shutil
        parser = argparse.ArgumentParser()
        parser.add_argument("--is-fast", action="store_true")
        parser.add_argument("--seed", type=int)
        options = parser.parse_args()
        random.seed(options.seed), random.random()
        open("data/a/1.png", "w").write("own")
        walked = [name for _, _, names in os.walk(".") for name in names if name.endswith(".png")]
        count = len(walked) + len(list(pathlib.Path().rglob("*.png")))
        shutil.copytree("data", "copy"), shutil.rmtree("data")
        print(f"loss={count + options.is_fast} given={options.seed}")
    """
    monkeypatch.setattr(layout, "MAX_ENTRIES", 0)
    monkeypatch.setattr(snapshot, "MAX_DATA_FILE_BYTES", -1)
    data = {"data/a/1.png": "mine", "data/b/2.png": "mine"}
    keys = {"environment": {"python": str(python)}, "parameters": {"is_fast": True}, "seeds": 2}
    spec = project(laptop, script, data, **keys)
    (trial,), log = script_rig.run(rig, script_rig.plan(rig, spec.read_bytes(), laptop))
    assert trial.metrics == {"loss": [5, 5], "given": trial.seeds}, log
    assert {name: (laptop / name).read_text() for name in data} == data


@pytest.mark.parametrize("processes", [None, 2])
def test_an_existing_older_python_reports_by_every_means(lab, laptop, processes):
    script = """
        import sys, depthsweep, wandb
        wandb.init()
        wandb.log({"x_read": wandb.config.x})
        depthsweep.report(loss=sys.version_info[1])
    """
    keys = {"environment": {"python": older_python()}, "resources": {"processes": processes}}
    sweep = lab.run(lab.member().submit(project(laptop, script, **keys)))
    minor = int(lab.admin.packages(sweep.id)["python"].split(".")[1])
    assert sweep.best.metrics["loss"].mean == minor <= 10
    assert sweep.best.metrics["x_read"].mean == 1


def test_a_python_that_the_node_lacks_fails_the_sweep(lab, laptop):
    sweep = lab.member().submit(project(laptop, "", environment={"python": "/no/such/python"}))
    with lab.on_a_node(sweep.id), pytest.raises(Exception, match="the sweep is failed"):
        lab.rig.run(sweep.id)
    assert "/no/such/python" in lab.admin.sweep(sweep.id).reason


def test_a_local_run_and_try_build_it_too_and_new_requirements_are_a_new_sweep(lab, laptop):
    plans = [script_rig.plan(lab.rig, needing(laptop, v).read_bytes(), laptop) for v in (0.5, 0.75)]
    assert plans[0].code.digest != plans[1].code.digest
    assert [script_rig.run(lab.rig, plan)[0][0].metrics["loss"] for plan in plans] == [
        [0.5],
        [0.75],
    ]
    tried = lab.cli("try", "sweep.yaml", "--home", lab.folder / "other")
    assert (tried.exit_code, "0.75" in tried.stdout) == (0, True), tried.output


def test_a_variable_from_the_shell_that_steers_the_build_makes_another_one(
    lab, laptop, monkeypatch
):
    spec, found = needing(laptop, 0.25), []
    (laptop / "requirements.txt").write_text("--no-index\n--find-links ${WHEELS}\nnumpy")
    for version in (0.5, 0.75):
        wheel(lab.folder / str(version), "numpy", version)
        monkeypatch.setenv("WHEELS", str(lab.folder / str(version)))
        plan = script_rig.plan(lab.rig, spec.read_bytes(), laptop)
        found += script_rig.run(lab.rig, plan)[0][0].metrics["loss"]
    assert found == [0.5, 0.75]


def test_the_word_python_is_the_environments_even_if_its_folder_lacks_that_name(lab, laptop):
    (python := lab.folder / "snake").symlink_to(older_python())
    script = "import sys; print(f'loss={sys.version_info.minor}')"
    keys = {"environment": {"python": str(python)}, "command": ["python", "train.py"]}
    assert lab.loss(lab.member().submit(project(laptop, script, **keys))) < sys.version_info.minor


def test_a_lock_file_that_is_named_must_be_there(lab, laptop):
    spec = project(laptop, "", {"pyproject.toml": ""}, environment={"project": "uv.lock"})
    with pytest.raises(ApiError, match=r"no file 'uv\.lock'"):
        lab.member().submit(spec)


def function_sweep(lab, **keys):
    def train(params):
        import numpy

        return getattr(numpy, "VERSION", 9) + params["x"]

    raw = json.dumps(functions.spec_for(train, {"metric": "loss", "parameters": {"x": [1]}} | keys))
    return lab.member().submit(raw, code=running._project_of(train, raw.encode(), None))


def test_a_function_runs_in_its_environment_and_never_on_another_python(lab, laptop):
    wheel(index := lab.folder / "index", "numpy", 0.5)
    write(laptop, {"needs.txt": "-r base.txt", "private.txt": "x"})
    write(laptop, {"base.txt": f"--no-index\n-f {index}\nnumpy"})
    sweep = function_sweep(lab, environment={"requirements": "needs.txt"})
    assert (lab.loss(sweep), sweep.warnings) == (1.5, [])
    assert "private.txt" not in lab.admin._code(sweep.id)
    other = lab.run(function_sweep(lab, environment={"python": older_python()}), "failed")
    assert "the function is of Python 3." in other.reason


def test_secrets_reach_the_script_and_nothing_that_is_shown(lab, laptop, monkeypatch):
    script = """
        import json, os, sys, urllib.parse
        from depthsweep_adapters import channel
        token = os.environ["HUB_TOKEN"]
        print(token, repr(token), json.dumps(token), urllib.parse.quote(token, safe=""), sys.argv)
        channel.send(notes={"token": token})
        print(f"loss={len(token)} data={os.environ['DATA']}")
        sys.exit(token if "--x=2" in sys.argv else 0)
    """
    asked = {"secrets": ["HUB_TOKEN"], "variables": {"DATA": 3.5}}
    command = ["${interpreter}", "${program}", "${args}", "${envvar:HUB_TOKEN}"]
    spec = project(laptop, script, environment=asked, command=command, parameters={"x": [1, 2]})
    for value, cause in [("", "HUB_TOKEN is not set"), ("1234", "too few to hide")]:
        monkeypatch.setenv("HUB_TOKEN", value)
        with pytest.raises(ApiError, match=cause):
            lab.member().submit(spec)
    monkeypatch.setenv("HUB_TOKEN", SECRET)
    sweep = lab.member().submit(spec)
    with pytest.raises(ApiError, match="member-a's code would get your HUB_TOKEN"):
        lab.member("member-b").rerun(sweep.id)
    monkeypatch.delenv("HUB_TOKEN")
    done = lab.run(sweep)
    assert (done.best.metrics["loss"].mean, done.best.metrics["data"].mean) == (len(SECRET), 3.5)
    assert done.best.details["logged"] == {"token": "${envvar:HUB_TOKEN}"}
    assert lab.admin.trial(sweep.id, 1).reason.endswith("${envvar:HUB_TOKEN}")
    for path in ("", "/trials", "/trials/0/logs", "/trials/1/logs", "/report", "/events"):
        assert (
            "hf_4711"
            not in lab.http("admin").get(f"/sweeps/{sweep.id}{path}").raise_for_status().text
        )


@pytest.mark.parametrize(
    ("asked", "cause"),
    [
        ({"requirements": "missing.txt"}, "no file 'missing.txt'"),
        ({"requirements": "../train.py"}, "no file '../train.py'"),
        ({"requirements": "/etc/passwd"}, "no file '/etc/passwd'"),
        ({"project": "."}, "pyproject.toml cannot be read"),
        ({"project": ".", "requirements": "train.py"}, "not both"),
        ({"python": 3.12}, "needs requirements or project"),
        ({"secrets": {"TOKEN": "hf_4711"}}, "takes only names"),
        ({"secrets": ["TOKEN=hf_4711"]}, "name alone"),
        ({"variables": {"CUDA_VISIBLE_DEVICES": "0"}}, "is set by the service"),
        ({"requirments": "train.py"}, "requirements"),
    ],
)
def test_a_wrong_environment_is_refused_at_submission(lab, laptop, asked, cause):
    with pytest.raises(ApiError, match=cause) as refusal:
        lab.admin.submit(project(laptop, "", {"pyproject.toml": "["}, environment=asked))
    assert "hf_4711" not in str(refusal.value)


def test_versions_and_variables_stay_as_they_were_typed(lab, laptop):
    needing(laptop, 0.5)
    text = "program: train.py\nmetric: loss\nenvironment:\n  requirements: requirements.txt\n"
    stored = lab.admin.plan(text + "  python: 3.10\n  variables: {A: 1.50, B: true, C: 007}").spec
    assert stored["environment"]["python"] == "3.10"
    assert stored["environment"]["variables"] == {"A": "1.50", "B": "true", "C": "007"}


@pytest.mark.parametrize(
    ("text", "needed"),
    [
        ("data\nnumpy  # ./train.py", []),
        ("-r more/base.txt", ["data/x.whl", "more/base.txt"]),
        ("data/x.whl", ["data/x.whl"]),
        ("x @ file:./data/x.whl ; python_version > '3'", ["data/x.whl"]),
        ("-e .[dev]", ["data/x.whl", "more/base.txt", "train.py"]),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_build_sees_only_the_files_that_the_requirements_name(text, needed, encoding):
    files = {"r.txt": text.encode(encoding), "more/base.txt": b"--find-links=data\r\n-r ../r.txt"}
    files |= {"data/x.whl": b"", "train.py": b""}
    found = build_inputs(
        Environment(requirements="r.txt"), ".", files, lambda name: io.BytesIO(files[name])
    )
    assert sorted(found.files.keys() - {"r.txt"}) == needed


def test_only_an_environment_that_is_long_unused_is_removed(lab, laptop):
    lab.run(lab.member().submit(needing(laptop, 0.25)))
    (old,) = built()
    running_ = lab.member().submit(
        needing(laptop, 0.5, "print('loss=3', flush=True)\nimport time; time.sleep(99)")
    )
    with lab.on_a_node(running_.id):
        driver = lab.rig.driver(running_.id)
        eventually(lambda: driver.round() and lab.rig.trials(running_.id)[0].epochs_done)
        upkeep.clean_cache(NodeSettings.read())
        assert len(built()) == 2
        for venv in built():
            os.utime(venv.parents[1] / "in-use", (0, 0))
        upkeep.clean_cache(NodeSettings.read())
        driver.die()
    assert len(built()) == 1 and old not in built()
