"""Each example's own files, run in this process. tests/system/test_programs.py adds a cluster."""

import tomllib
from pathlib import Path

import pytest

from depthsweep.service.submission import submission
from depthsweep.sweeps.domain.errors import BadInput
from depthsweep.sweeps.domain.objective import Objective
from depthsweep.sweeps.driver.runner import JobRunner
from depthsweep.sweeps.ledger import reading
from depthsweep.sweeps.storage.files import Storage
from depthsweep.sweeps.studies import rules
from depthsweep.trainers import registry
from depthsweep.trainers.data.store import DataStore
from depthsweep.trainers.model import kept
from tests.support import rig as rigs
from tests.support.script_rig import plan, run
from tests.support.winners import assert_reproduced, cli

EXAMPLES = Path(__file__).parents[2] / "examples"


def planned(rig, name, *overrides):
    spec = (EXAMPLES / name / "sweep.yaml").read_bytes()
    made = plan(rig, spec, EXAMPLES / name, overrides=overrides)
    assert made.warnings == []
    return made


def test_the_scikit_learn_script(rig):
    trials, _ = run(rig, planned(rig, "sklearn_script", "parameters.max_depth=[2, 8]", "seeds=1"))
    errors = {trial.params["max_depth"]: trial.metrics["test_error"][0] for trial in trials}
    assert errors[8] < 10 < errors[2]
    (sweep,), _ = reading.sweeps(rig.db)
    assert_reproduced(rig, sweep.id, EXAMPLES / "sklearn_script")


def install(name, tmp_path, monkeypatch):
    """What pip would record of the plug-in's pyproject.toml."""
    project = tomllib.loads((EXAMPLES / name / "pyproject.toml").read_text())["project"]
    record = tmp_path / "site" / "plug_in-1.0.dist-info"
    record.mkdir(parents=True)
    ((group, points),) = project["entry-points"].items()
    lines = [f"[{group}]", *(f"{name} = {value}" for name, value in points.items())]
    (record / "entry_points.txt").write_text("\n".join(lines))
    (record / "METADATA").write_text(f"Name: {project['name']}\nVersion: 1.0\n")
    monkeypatch.syspath_prepend(record.parent)
    monkeypatch.syspath_prepend(EXAMPLES / name)
    registry._entry_points.cache_clear()


def run_on_its_data(rig, monkeypatch, plan):
    made = submission.with_data(rig.settings, plan)
    data = DataStore(rig.settings.home, None).load(made.data.fingerprint)
    monkeypatch.setattr(rigs, "JobRunner", lambda job, _, signal: JobRunner(job, data, signal))
    return rig.run(submission.submit(rig.db, made).id, slots=1)


def test_the_own_sampler(rig, monkeypatch, tmp_path):
    install("own_sampler", tmp_path, monkeypatch)
    sweep = run_on_its_data(rig, monkeypatch, planned(rig, "own_sampler"))
    assert_reproduced(rig, sweep.id)
    trials = rig.trials(sweep.id)
    for number in range(4, 7):
        best = Objective().best_first(trials[:number])[0]
        assert 0.7 < trials[number].params["lr"] / best.params["lr"] < 1.42
    assert planned(rig, "own_sampler", "sampler=plain_tpe").spec.method == "bayes"
    with pytest.raises(BadInput, match="did you mean 'nearby'"):
        planned(rig, "own_sampler", "sampler=nearbye")


def test_the_custom_network(rig, monkeypatch, tmp_path):
    install("custom_network", tmp_path, monkeypatch)
    sweep = run_on_its_data(rig, monkeypatch, planned(rig, "custom_network", "seeds=1"))
    assert sweep.counts["complete"] == 3
    assert sweep.best.metrics["test_error"][0] < 15
    storage = Storage(rig.settings.storage_url, sweep.id)
    assert storage.read_folder(sweep.best.model, tmp_path / "model")
    weights = sum(weight.numel() for weight in kept.load(tmp_path / "model").parameters())
    assert weights == sweep.best.details["model_size"]
    assert_reproduced(rig, sweep.id)


def test_the_trainer_in_the_manual(rig, monkeypatch):
    page = (EXAMPLES.parent / "docs" / "plugins.md").read_text()
    names = {}
    exec(page.partition("## A trainer")[2].partition("```python")[2].partition("```")[0], names)
    monkeypatch.setattr(registry, "find_trainer", lambda _: names["Descent"]())
    spec = {"trainer": "toy", "metric": "val_loss", "parameters": {"lr": [0.1, 0.4]}, "seeds": 2}
    sweep_id = rig.submit(spec)
    rig.driver(sweep_id).rounds(3).die()
    best = rig.run(sweep_id).best
    assert (best.params["lr"], best.epochs_done, len(best.metrics["val_loss"])) == (0.4, 10, 2)

    monkeypatch.setattr(names["Descending"], "train_epoch", lambda _: {"val_loss": 0.5})
    assert "lists of numbers, one for each of" in rig.run(rig.submit(spec)).reason


def test_the_built_in_trainer_validates_each_fold_on_other_images(rig, monkeypatch):
    spec = {"dataset": "digits", "parameters": {"depth": 8, "epochs": 1}, "folds": 3}
    monkeypatch.setattr(rules, "replicate_seeds", lambda seed, count: [0] * count)
    sweep = run_on_its_data(rig, monkeypatch, plan(rig, spec | {"validation": 0}))
    assert_reproduced(rig, sweep.id)
    best = sweep.best
    assert len(set(best.metrics["val_loss"])) == 3
    sizes = zip(best.metrics["val_error"], (480, 479, 479), strict=True)
    wrong = [error * size / 100 for error, size in sizes]
    assert wrong == pytest.approx(list(map(round, wrong)))


def test_the_built_in_trainer_under_pbt_and_a_size_limit(rig, monkeypatch):
    given = {"depth": 8, "epochs": 2, "lr": {"min": 1e-5, "max": 1e-2}, "width": [4, 16]}
    spec = {"dataset": "digits", "method": "pbt", "pbt": {"population": 2, "every": 1}}
    spec |= {"parameters": given, "try_first": [{"width": 16}, {"width": 4}]}
    spec["constraints"] = {"model_size": {"max": 10_000}}
    sweep = run_on_its_data(rig, monkeypatch, plan(rig, spec))
    large, small, fork = rig.trials(sweep.id)
    assert (large.state, small.state, fork.state) == ("pruned", "complete", "complete")
    assert (fork.details["parent"], fork.params["width"]) == (1, 4)
    assert "recorded the same" in cli(rig, "replay", sweep.id, "--trial", fork.number).stderr
