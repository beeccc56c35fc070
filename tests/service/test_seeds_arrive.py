"""Replicates differ by their seeds, or the sweep says that they do not. A fork has its values."""

import re
import shutil
from pathlib import Path

import pytest
from typer.testing import CliRunner

from depthsweep.service.cli.main import app
from depthsweep.service.presentation import schemas
from tests.support.swept_project import SweptProject, sweeper, write

CASES = Path(__file__).parents[1] / "cases"
START = ["${interpreter}", "${program}"]
OPTIONS = """
import argparse, os, random
p = argparse.ArgumentParser(); p.add_argument("--lr")
p.add_argument("-s", "--seed", type=int, default=1)
p.add_argument("--data-seed", type=int, default=2); a = p.parse_args(); got = [a.seed, a.data_seed]
"""


@pytest.fixture
def swept(rig, tmp_path):
    return sweeper(rig, tmp_path / "project")


@pytest.fixture
def case(rig, tmp_path):
    def run(name, *overrides, slots=1):
        return SweptProject(rig, shutil.copytree(CASES / name, tmp_path / name), overrides, slots)

    return run


def test_a_seed_option_gets_each_runs_seed(case):
    done = case("seed-option")
    assert [len(set(losses)) for losses in done.losses()] == [3, 3]
    assert done.trials[0].details["command"][2:] == ["--lr=0.1", "--seed=${seed}"]


@pytest.mark.parametrize(
    ("keys", "seed"),
    [
        ({"seeds": 1}, 1),
        ({"folds": 2}, 1),
        ({"seeds": 2, "parameters": {"seed": 5}}, 5),
        ({"seeds": 2, "command": [*START, "-s", "5", "${args}"]}, 5),
    ],
)
def test_a_seed_option_is_left_alone(swept, keys, seed):
    assert {tuple(got) for got in swept(OPTIONS, **keys).got()} == {(seed, 2)}


def test_the_seed_of_a_config_file_gets_each_runs_seed(swept):
    files = {"c.json": '{"lr": 9, "train": {"seed": 1}, "data": {"seed": 2}}'}
    done = swept("import json; got = json.load(open('c.json'))", files, config="c.json", seeds=2)
    seeds = done.trials[0].seeds
    assert done.got() == [{"lr": 0.5, "train": {"seed": s}, "data": {"seed": 2}} for s in seeds]


@pytest.mark.parametrize(
    ("overrides", "slots", "most_runs"),
    [((), 1, 3), ((), 2, 4), (("seeds=auto",), 1, 3), (("seeds=1", "confirm={top: 2}"), 1, 3)],
)
def test_a_pinned_seed_is_named_and_gives_no_interval(case, overrides, slots, most_runs):
    done = case("pinned-seed", *overrides, slots=slots)
    assert [len(losses) for losses in done.losses()] == [1, 1, 1] and done.runs() <= most_runs
    assert "train.py:4: random.seed(0)" in done.finding and "reseed: true" in done.finding
    assert not re.search("noise|±|interval|lower with|extend", done.finding)
    standings = schemas.Standings.of(done.sweep, done.trials)
    assert [(one.score.ci95, one.tied) for one in standings.ranking] == [(None, None)] * 3


def test_try_names_a_pinned_seed(tmp_path):
    spec = CASES / "pinned-seed" / "sweep.yaml"
    said = CliRunner().invoke(app, ["try", str(spec), "--home", str(tmp_path)]).stdout
    assert "train.py:4" in said and "Ready to run" not in said


def test_reseed_shows_that_there_is_no_effect(case):
    done = case("pinned-seed", "reseed=true")
    assert all(max(losses) - min(losses) > 0.005 for losses in done.losses())
    assert "pins" not in done.finding and "more than noise" not in done.finding


NUMPY = "import numpy as np; "


@pytest.mark.parametrize(
    ("source", "line"),
    [
        ("def fix(seed):\n  random.seed(seed)\nfix(123456789); random.random()", "fix(123456789)"),
        ("SEED = 20240101\nrandom.Random(SEED).random()", "SEED = 20240101"),
        ("random.seed(a.seed)\nrandom.seed(7); random.random()", "random.seed(7)"),
        (NUMPY + "np.random.default_rng(7).random(); random.random()", "default_rng(7)"),
        (NUMPY + "np.random.RandomState(seed=7).rand()", "RandomState(seed=7)"),
        (NUMPY + "np.random.Generator(np.random.PCG64(7)).random()", "PCG64(7)"),
        (
            NUMPY + "random.seed(a.seed)\nnp.random.seed(7)\nrandom.random(); np.random.rand()",
            "(7)",
        ),
        (NUMPY + "run_id = np.random.randint(9)\nnp.random.seed(7); np.random.rand()", "seed(7)"),
        ("import tempfile; tempfile.TemporaryFile()\nrandom.seed(7); random.random()", "seed(7)"),
        (NUMPY + "np.random.default_rng(7).random(); np.random.default_rng().random()", None),
        (NUMPY + "np.random.rand(); np.random.seed(7); np.random.rand()", None),
        (NUMPY + "np.random.seed(7); np.random.rand(); random.seed(a.seed); random.random()", None),
        ("random.Random(7).random(); random.seed(a.seed); random.random()", None),
        ("random.seed(7); random.random(); random.Random(f'{a.seed}').random()", None),
        ("random.seed(7); random.random(); dict(random_state=a.seed)", None),
        ("random.seed(random.randint(10, 10_000)); random.random()", None),
        (NUMPY + "np.random.seed(a.seed * 1000 + 1); np.random.rand()", None),
        (NUMPY + "random.seed(7); random.random(); np.random.rand()", None),
    ],
)
def test_a_constant_is_a_pin_unless_something_else_varies(swept, source, line):
    (trial,) = swept(OPTIONS + source, seeds=2).trials
    assert trial.state == "complete" and len(trial.seeds) == (1 if line else 2)
    assert line in trial.details["pinned_seed"] if line else "pinned_seed" not in trial.details


def test_a_torch_generator_is_heard_and_still_works(swept):
    source = """
        import copy, sys, torch
        sys.argv[1:]; g = torch.Generator().manual_seed(7)
        assert isinstance(torch.default_generator, torch.Generator)
        got = torch.rand(1, generator=copy.deepcopy(g)).item()
    """
    assert "manual_seed(7)" in swept(source, seeds=2).trials[0].details["pinned_seed"]


def test_try_sees_that_training_is_left_to_chance_after_a_fixed_split(tmp_path):
    source = f"""{OPTIONS}import time
random.Random(7).random()
while True: print('val_loss=', random.random()); time.sleep(0.1)"""
    write(tmp_path / "p", source, seeds=2)
    done = CliRunner().invoke(app, ["try", f"{tmp_path}/p/sweep.yaml", "--home", f"{tmp_path}/h"])
    assert "Ready to run" in done.stdout


def test_reseed_keeps_the_first_replicate_and_varies_the_others_and_a_rerun(swept):
    source = """
        import pickle, random, sys, numpy as np
        sys.argv[1:]; random.seed(0); np.random.seed(0); pickle.dumps([random.seed, np.random.seed])
        assert isinstance(np.random.mtrand._rand, np.random.RandomState)
        own = random.Random("a"), np.random.default_rng(0), np.random.RandomState(0)
        own += (pickle.loads(pickle.dumps(np.random.Generator(np.random.PCG64(0)))),)
        got = [one.random() for one in (random, np.random, *own)]
    """
    done = swept(source, seeds=2, reseed=True, confirm={"top": 1, "seeds": 1})
    runs = [*done.got(), *done.got(1)]
    assert runs[0][:2] == [0.8444218515250481, 0.5488135039273248]
    assert [len(set(draws)) for draws in zip(*runs, strict=True)] == [3] * 6


def test_a_fork_that_reports_its_parents_value_stops_the_sweep(case):
    done = case("pbt-lr-restored")
    assert done.sweep.state == "failed" and "reports its parent's" in done.sweep.reason
    assert done.finding.startswith("There is no winner")


RESUMES = """
import argparse, json, os
p = argparse.ArgumentParser(); p.add_argument("--lr", type=float)
p.add_argument("--epochs", type=int); a = p.parse_args()
epochs, lr, shown = a.epochs, None, ""
saved = json.load(open("last.json")) if os.path.exists("last.json") else dict(vars(a))
{restore}
lr = lr or a.lr
print(f"epoch={{epochs}} val_loss={{lr}}", shown)
json.dump({{"lr": lr}}, open("last.json", "w"))
"""


@pytest.mark.parametrize(
    ("restore", "reason"),
    [
        ("a = argparse.Namespace(**saved)", "that is its parent's"),
        ("a.lr = saved['lr']", "that is its parent's"),
        ("lr = saved['lr']; shown = f'lr={lr:.2f}'", "reports its parent's"),
        ("before = argparse.Namespace(**saved)", None),
        ("lr = a.lr; a = argparse.Namespace(**saved)", None),
    ],
)
def test_a_fork_that_restores_its_parents_arguments_stops_the_sweep(swept, restore, reason):
    keys = {"method": "pbt", "pbt": {"population": 2, "every": 1}, "seed": 2}
    parameters = {"lr": {"min": 0.01, "max": 0.1}, "epochs": 2}
    done = swept(RESUMES.format(restore=restore), parameters=parameters, **keys)
    assert reason in done.sweep.reason if reason else done.sweep.state == "finished"


def test_a_fork_gets_its_config_and_may_tell_what_its_checkpoint_held(swept):
    source = """
        import json, os
        c, f = json.load(open("c.json")), os.environ["DEPTHSWEEP_CHECKPOINT_DIR"] + "/w"
        done, lr = json.load(open(f)) if os.path.exists(f) else (0, 0)
        print(f"resumed: epoch={done} lr={lr}")
        print(f"epoch={c['epochs']} val_loss={c['lr']} lr={c['lr']}")
        json.dump([c["epochs"], c["lr"]], open(f, "w"))
    """
    keys = {"method": "pbt", "pbt": {"population": 2, "every": 1}, "config": "c.json"}
    parameters = {"lr": {"min": 0.01, "max": 0.1}, "epochs": 2}
    done = swept(source, {"c.json": '{"lr": 9, "epochs": 9}'}, parameters=parameters, **keys)
    fork = done.trials[-1]
    assert fork.details["parent"] < 2 and fork.metrics["val_loss"] == [fork.params["lr"]]


def test_the_seed_in_wandbs_config_gets_each_runs_seed(swept):
    source = "import wandb; c = wandb.init(config={'seed': 3}).config; got = [c.lr, c.seed]"
    done = swept(source, seeds=2)
    assert done.got() == [[0.5, seed] for seed in done.trials[0].seeds]
