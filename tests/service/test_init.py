"""`depthsweep init`, on real scripts that end at once."""

import json
import os

import pytest
from ruamel.yaml import YAML
from typer.testing import CliRunner

from depthsweep.service.cli.main import app
from depthsweep.service.submission.first_spec import ranges
from depthsweep.service.submission.first_spec.ranges import Setting
from tests.support import script_rig
from tests.support.projects import write

OPTIONS = """
import argparse, json, os, random, time
parser = argparse.ArgumentParser()
parser.add_argument("--learning-rate", dest="lr", type=float, default=1)
parser.add_argument("--epochs", type=int, default=3)
"""
PARSED = OPTIONS + "args = parser.parse_args()\n"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (made := tmp_path / "project").mkdir()
    monkeypatch.chdir(made)
    return made


def init(folder, script, *arguments, files={}):  # noqa: B006
    write(folder, {"train.py": script, **files})
    return CliRunner().invoke(app, ["init", "train.py", *arguments])


def spec_in(folder):
    return YAML(typ="safe").load(folder / "sweep.yaml")


def first_trial(rig, folder):
    planned = script_rig.plan(
        rig, (folder / "sweep.yaml").read_bytes(), folder, overrides=["run_cap=1"]
    )
    (trial,), log = script_rig.run(rig, planned)
    assert trial.state == "complete", log
    return trial


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_its_spec_runs_the_defaults_first_and_nothing_else_is_written(rig, folder):
    script = (
        OPTIONS
        + """
parser.add_argument("--dropout", type=float, default=0.1)
parser.add_argument("--optimizer", choices=["sgd", "adam"], default="adam")
parser.add_argument("--batch-size", type=int, default=32)
parser.add_argument("--test-batch-size", type=int, default=1000)
parser.add_argument("--weight-decay", default=0.01)
parser.add_argument("--noise", type=float, default=0.3)
parser.add_argument("--data", required=True)
args = parser.parse_args()
random.seed(7), random.random()
open("model.pt", "w").write("half trained"), os.remove("old.log"), os.makedirs("out/new")
for epoch in range(args.epochs):
    print(f"Epoch {epoch}: train loss 0.9 val loss 0.{8 - epoch}1 val acc {args.lr / 2 + epoch}")
print(f"test loss: 0.5, test acc: {len(args.data)}.5")
"""
    )
    write(folder, {"train.py": script, "model.pt": "trained", "old.log": ""})
    before = contents(folder)
    done = init(folder, script, "--", "--data", "a: b#", "--batch-size=8")
    assert done.exit_code == 0, done.output
    after = contents(folder)
    assert after.pop(folder / "sweep.yaml").decode() in done.stdout and after == before
    spec = spec_in(folder)
    assert spec["metric"] == {"name": "val_acc", "goal": "maximize", "test": "test_acc"}
    assert spec["parameters"] == {
        "learning_rate": {
            "min": 0.1,
            "max": 10,
            "distribution": "log_uniform_values",
            "default": 1,
        },
        "dropout": {"min": 0, "max": 0.3, "default": 0.1},
        "optimizer": {"values": ["sgd", "adam"], "default": "adam"},
    }
    assert spec["reseed"] and "# noise: {min: 0.15, max: 0.6" in done.stdout
    assert "give its option a type first" in done.stdout
    trial = first_trial(rig, folder)
    assert trial.params == {"learning_rate": 1, "dropout": 0.1, "optimizer": "adam"}
    assert (trial.metrics["val_acc"], trial.metrics["test_acc"]) == ([2.5], [5.5])


@pytest.mark.parametrize(
    ("line", "name", "goal", "warning"),
    [
        ("loss={x} loss_val={x} test_acc={x}", "loss_val", "minimize", None),
        ("val_time={x} val_recall={x} val_rmse={x}", "val_rmse", "minimize", None),
        ("val_loss={x} val_f1={x} best_val_acc={x}", "val_f1", "maximize", None),
        ("global_step={k} episodic_return={x} loss={x}", "episodic_return", "maximize", None),
        ("val_quality={x} loss={x}", "val_quality", "maximize", "it went from 0.5 to 2.5"),
        ("train_loss={x}", "train_loss", "minimize", "will prefer settings that overfit"),
        ("accuracy={x} train_acc={x}", "accuracy", "maximize", "no validation metric"),
    ],
)
def test_the_goal_that_it_picks(folder, line, name, goal, warning):
    script = PARSED + f"for k in range(3):\n    x = k + 0.5\n    print(f'{line}')"
    done = init(folder, script, "--json")
    draft = json.loads(done.stdout)
    assert (done.exit_code, draft["metric"], draft["goal"]) == (0, name, goal)
    assert [warning in text for text in draft["warnings"]] == ([True] if warning else [])
    assert spec_in(folder)["metric"].get("step") == ("global_step" if "return" in name else None)


def test_a_test_metric_is_never_the_goal_until_the_user_says_so(folder):
    script = PARSED + "print('Train Loss: 0.3')\nprint('Test set: Average loss: 0.2')"
    done = init(folder, script)
    assert done.exit_code == 1 and "To do: the run reported no validation metric" in done.stdout
    refused = CliRunner().invoke(app, ["validate", "sweep.yaml"])
    assert refused.exit_code == 2 and "would select on test data" in refused.stderr
    (folder / "sweep.yaml").unlink()
    asked = init(folder, script, "--metric", "test_loss")
    assert asked.exit_code == 0 and "flatters the result" in asked.stderr
    assert spec_in(folder)["metric"]["on_test_data"] is True


def test_a_goal_that_a_sweep_could_not_read_is_not_called_ready(folder):
    done = init(folder, PARSED + "print('val_loss=0.5 val_loss=0.7')")
    assert done.exit_code == 1 and "more than one value" in done.stdout


def test_settings_in_a_file_and_a_goal_in_a_file(rig, folder):
    script = """
        import json, yaml
        lr = yaml.safe_load(open("conf/a.yaml"))["optim"]["lr"]
        json.dump({"val_error": 2 * lr, "seconds": 3}, open("metrics.json", "w"))
    """
    files = {
        "conf/a.yaml": "optim:\n  lr: 0.25\neval: {batch_size: 8}",
        "b.json": '{"lr": 1}',
    }
    assert init(folder, script, files=files).exit_code == 0
    spec = spec_in(folder)
    assert (spec["config"], list(spec["parameters"])) == ("conf/a.yaml", ["optim.lr"])
    assert first_trial(rig, folder).metrics["val_error"] == [0.5]


def test_only_what_is_read_from_wandbs_config_is_varied(rig, folder):
    script = """
        import wandb
        wandb.init(config={"lr": 0.1, "dropout": 0.5})
        wandb.log({"val/loss": wandb.config.lr})
    """
    assert init(folder, script).exit_code == 0
    trial = first_trial(rig, folder)
    assert (trial.params, trial.metrics["val/loss"]) == ({"lr": 0.1}, [0.1])


def test_constants_are_only_suggested_since_the_script_may_not_take_them(folder):
    done = init(folder, "dropout = 0.5\nprint('val_loss=1.5')")
    assert done.exit_code == 1 and "  # dropout: {min: 0.3, max: 0.7}\n" in done.stdout
    assert not spec_in(folder)["parameters"]


def test_a_script_that_never_ends_is_stopped(folder):
    script = PARSED + "print(f'pid={os.getpid()} val_loss=1.5', flush=True)\ntime.sleep(9999)"
    done = init(folder, script, "--seconds", "3")
    assert done.exit_code == 0 and "takes over" in done.stdout
    with pytest.raises(ProcessLookupError):
        os.kill(int(done.stderr.partition("pid=")[2].split()[0]), 0)


@pytest.mark.parametrize("change", ["open(f'{}/best.pt', 'w')", "os.mkdir('{}/new')"])
@pytest.mark.parametrize("place", ["project/data", "models"])
def test_its_run_writes_nothing_by_an_absolute_path_unless_that_is_shared(folder, change, place):
    write(target := folder.parent / place, {"best.pt": "trained"})
    script = PARSED + change.format(target) + "\nprint('val_loss=1')"
    done = init(folder, script)
    assert done.exit_code == 2 and f"--set 'shared=[{target}]'" in done.stderr
    assert contents(target) == {target / "best.pt": b"trained"}
    assert init(folder, script, "--set", f"shared=[{target}]").exit_code == 0
    assert spec_in(folder)["shared"] == [str(target)]


@pytest.mark.parametrize(
    ("script", "arguments", "cause"),
    [
        (OPTIONS + "parser.add_argument('data')\nparser.parse_args()", [], "give them after `--`"),
        ("import absent", [], "add `--set environment.requirements=requirements.txt`"),
        ("", ["--set", "seeds=3"], "init can set only"),
        ("", ["--output", "requirements.txt"], "exists, and is kept"),
        ("", ["--output", "no/sweep.yaml"], "not a folder that you can write to"),
    ],
)
def test_what_goes_wrong_is_named_and_no_file_is_written(folder, script, arguments, cause):
    done = init(folder, script, *arguments, files={"requirements.txt": "absent"})
    assert done.exit_code == 2 and cause in done.stderr
    assert {path.name: text for path, text in contents(folder).items()} == {
        "train.py": script.encode(),
        "requirements.txt": b"absent",
    }


@pytest.mark.parametrize(
    ("name", "default", "entry"),
    [
        ("lr", 0.3, {"min": 0.03, "max": 1, "distribution": "log_uniform_values"}),
        ("model.weightDecay", 0.0, {"values": [0, 1e-5, 1e-4, 1e-3, 1e-2]}),
        ("momentum", 0.9, {"values": [0.8, 0.9, 0.95, 0.98]}),
        ("num_layers", 1, {"values": [1, 2, 4]}),
        ("n_embd", 64, {"values": [32, 64, 128]}),
        ("terms", 8, {"values": [4, 8, 16]}),
        ("batch_size", 0, None),
        *(
            (name, 4, None)
            for name in ("seed", "max_steps", "num_workers", "val_size", "n_classes")
        ),
    ],
)
def test_the_range_for_a_name(name, default, entry):
    found = [guess.entry for guess in ranges.guesses([Setting(name, default)]) if guess.is_varied]
    assert found == ([entry | {"default": default}] if entry else [])
