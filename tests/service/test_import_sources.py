"""Real Optuna storages and TensorBoard event files, as sources of `import` and `warm_start`."""

import json
import sqlite3
from contextlib import closing

import optuna
import pytest
from optuna.storages.journal import JournalFileBackend
from tensorboardX import SummaryWriter

from depthsweep.service.submission.warm_start_files import as_overrides
from depthsweep.sweeps.domain.errors import BadInput
from tests.support.imports import Importer


@pytest.fixture
def imported(rig, tmp_path):
    return Importer(rig, tmp_path)


def objective(trial):
    x, kind = trial.suggest_float("x", 0, 1), trial.suggest_categorical("kind", ["a", None])
    if trial.number == 1:
        raise optuna.TrialPruned
    return x / (trial.number != 2) + (kind == "a")


@pytest.mark.parametrize("form", ["database", "earlier database", "journal", "csv"])
def test_an_optuna_study(imported, tmp_path, form):
    path = tmp_path / "studies"
    journal = form == "journal" and optuna.storages.JournalStorage(JournalFileBackend(str(path)))
    storage = None if form == "csv" else journal or f"sqlite:///{path}"
    study = optuna.create_study(storage=storage, direction="maximize")
    study.optimize(objective, n_trials=5, catch=ZeroDivisionError)
    best = study.best_trial
    if form == "csv":
        study.trials_dataframe().to_csv(path)
    if form == "earlier database":
        with closing(sqlite3.connect(path)) as database:
            database.executescript(
                "ALTER TABLE trial_values DROP COLUMN value_type; DELETE FROM alembic_version"
            )
    before = path.read_bytes()
    made = imported(path, "value", goal="maximize" if form == "csv" else None)
    assert [t.state for t in made.trials] == ["complete", "pruned", "failed", *["complete"] * 2]
    assert made.sweep.best.params["x"] == best.params["x"]
    assert made.sweep.best.metrics == {"value": [best.value]}
    assert "no fair sample" in made.finding and path.read_bytes() == before
    if form != "csv":
        with pytest.raises(BadInput, match="was to maximize its goal, unlike loss"):
            imported(path, "loss")


def write_run(folder, last, steps=3, hparams=None):
    with SummaryWriter(str(folder), flush_secs=0.01) as writer:
        for step in range(steps):
            writer.add_scalar("val/loss", last + steps - 1 - step, step)
        if hparams:
            writer.add_hparams(hparams, {"hparam/acc": 0.5})


def test_tensorboard_runs_with_their_hparams(imported, tmp_path):
    for lr, seed in [(0.1, 0), (0.1, 1), (0.2, 0)]:
        hparams = {"lr": lr, "seed": seed, "bias": True, "width": 8}
        write_run(tmp_path / "runs" / f"{lr}-{seed}", lr + seed, hparams=hparams)
    first, second = imported(tmp_path / "runs", "val_loss").trials
    assert (first.params, first.seeds) == ({"lr": 0.1, "bias": True, "width": 8}, [0, 1])
    assert second.metrics == {"val/loss": [0.2], "hparam/acc": [0.5]}
    spec = b"method: bayes\nmetric: val/loss\nparameters: {lr: [0.1, 0.2]}\nwarm_start: runs/"
    (table,) = json.loads(as_overrides(spec, [], [tmp_path])[0].removeprefix("warm_start="))
    assert table["table"].split() == ["lr,val/loss", "0.1,0.1", "0.2,0.2", "0.1,1.1"]


def test_tensorboard_runs_that_end_early_have_crashed(imported, tmp_path):
    for k, (epochs, steps) in enumerate([(3, 3), (3, 3), (3, 3), (3, 1), (2, 2)]):
        write_run(folder := tmp_path / "logs" / f"version_{k}", k, steps)
        settings = f"lr: 1e-{k + 1}\nepochs: {epochs}\nact: !!python/name:torch.relu ''\n"
        (folder / "hparams.yaml").write_text(settings)
    (events,) = (tmp_path / "logs/version_0").glob("events*")
    events.write_bytes(events.read_bytes()[:-5])
    made = imported(tmp_path / "logs", "val/loss")
    assert [t.state for t in made.trials] == [
        "failed",
        "complete",
        "complete",
        "failed",
        "complete",
    ]
    assert made.sweep.best.params == {"lr": 0.01, "epochs": 3}


def test_a_folder_with_no_runs_or_no_hyperparameters_is_refused(imported, tmp_path):
    (folder := tmp_path / "logs").mkdir()
    with pytest.raises(BadInput, match="holds neither"):
        imported(folder)
    write_run(folder / "first", 0.5)
    with pytest.raises(BadInput, match="has no hyperparameters"):
        imported(folder, "val/loss")
