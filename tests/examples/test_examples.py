"""Each example's own files, run in this process. tests/system/test_programs.py adds a cluster."""

import tomllib
from pathlib import Path

import pytest

from depthsweep.service.submission import submission
from depthsweep.sweeps.driver.runner import JobRunner
from depthsweep.sweeps.storage.files import Storage
from depthsweep.trainers import registry
from depthsweep.trainers.data.store import DataStore
from depthsweep.trainers.model import kept
from tests.support import rig as rigs
from tests.support.script_rig import plan, run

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


@pytest.fixture
def installed(tmp_path, monkeypatch, toy):
    """What pip would record of the plug-in's pyproject.toml."""
    project = tomllib.loads((EXAMPLES / "custom_network" / "pyproject.toml").read_text())["project"]
    record = tmp_path / "site" / "plug_in-1.0.dist-info"
    record.mkdir(parents=True)
    ((group, points),) = project["entry-points"].items()
    lines = [f"[{group}]", *(f"{name} = {value}" for name, value in points.items())]
    (record / "entry_points.txt").write_text("\n".join(lines))
    (record / "METADATA").write_text(f"Name: {project['name']}\nVersion: 1.0\n")
    monkeypatch.syspath_prepend(record.parent)
    monkeypatch.syspath_prepend(EXAMPLES / "custom_network")
    registry._entry_points.cache_clear()


def test_the_custom_network(rig, installed, monkeypatch, tmp_path):
    made = submission.with_data(rig.settings, planned(rig, "custom_network", "seeds=1"))
    data = DataStore(rig.settings.home, None).load(made.data.fingerprint)
    monkeypatch.setattr(rigs, "JobRunner", lambda job, _, signal: JobRunner(job, data, signal))
    sweep = rig.run(submission.submit(rig.db, made).id)
    assert sweep.counts["complete"] == 3
    assert sweep.best.metrics["test_error"][0] < 15
    storage = Storage(rig.settings.storage_url, sweep.id)
    assert storage.read_folder(sweep.best.model, tmp_path / "model")
    weights = sum(weight.numel() for weight in kept.load(tmp_path / "model").parameters())
    assert weights == sweep.best.details["model_size"]


def test_the_trainer_in_the_manual(rig, monkeypatch):
    page = (EXAMPLES.parent / "docs" / "trainers.md").read_text()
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
