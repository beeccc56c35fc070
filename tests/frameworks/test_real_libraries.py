"""The examples against the real libraries. `make test-frameworks` installs those, and runs this."""

import csv
import re
import shutil
from functools import partial
from pathlib import Path

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from depthsweep.sweeps.ledger import reading
from tests.support.script_rig import log_of, plan, submitted
from tests.support.winners import assert_reproduced, cli

TESTS = Path(__file__).parents[1]
EXAMPLES = TESTS.parent / "examples"


@pytest.fixture
def sweep(rig, tmp_path):
    """Runs a copy of a folder's sweep. Each trial gains its `log`, and its `history` by name.

    What the first one wrote is then in the folder `written`.
    """

    def run(source, *overrides):
        folder = shutil.copytree(source, tmp_path / "project", dirs_exist_ok=True)
        made = plan(rig, (folder / "sweep.yaml").read_bytes(), folder, overrides=overrides)
        with submitted(rig, made) as sweep_id:
            rig.run(sweep_id, slots=1)
        trials = rig.trials(sweep_id)
        cli(rig, "outputs", sweep_id, "--trial", 0, "--output", run.written)
        run.reproduces = partial(assert_reproduced, rig, sweep_id, folder)
        for trial in trials:
            epochs = reading.epochs(rig.db, sweep_id, number=trial.number)
            history = {
                k: [e.metrics[k][0] for e in epochs if k in e.metrics] for k in trial.metrics
            }
            vars(trial).update(log=log_of(rig, sweep_id, trial.number), history=history)
            assert trial.state in ("complete", "pruned"), trial.log
        return trials

    run.folder, run.written = tmp_path / "project", tmp_path / "written"
    return run


def good_then_bad(name, good, bad):
    return "run_cap=2", "method=grid", f"parameters={{{name}: [{good}, {bad}]}}"


def assert_as_computed(trials, goal, computed, source, epochs, **tolerance):
    """`computed` has each trial's values as the script's own output holds them."""
    assert [trial.state for trial in trials] == ["complete", "pruned"]
    assert len(trials[0].history[goal]) == epochs > len(trials[1].history[goal])
    for trial, values in zip(trials, computed, strict=False):
        recorded = trial.history[goal]
        assert recorded == pytest.approx(values[: len(recorded)], **tolerance)
        assert trial.details["metric_source"] == source


def printed(trials, pattern):
    return [list(map(float, re.findall(pattern, trial.log))) for trial in trials]


def scalars(folder, tag):
    return [event.value for event in EventAccumulator(str(folder)).Reload().Scalars(tag)]


def test_wandb(sweep):
    trials = sweep(EXAMPLES / "wandb_script", *good_then_bad("lr", 0.01, 1e-5))
    assert_as_computed(trials, "val/loss", printed(trials, r"val loss (\S+)"), "wandb", 6, abs=1e-6)
    assert trials[0].metrics["test/accuracy"][0] > 0.9
    assert "unread_parameters" not in trials[0].details
    assert not (sweep.folder / "wandb").exists() and not (sweep.written / "wandb").exists()
    sweep.reproduces()


def test_mlflow_with_xgboost(sweep):
    trials = sweep(EXAMPLES / "mlflow_xgboost", *good_then_bad("eta", 0.5, 0.01))
    computed = printed(trials, r"mlogloss:(\S+)")
    assert_as_computed(trials, "validation-mlogloss", computed, "mlflow", 12, abs=1e-5)
    assert trials[0].metrics["test_accuracy"][0] > 0.9
    assert trials[0].details["logged"]["eta"] == "0.5"
    assert {path.name for path in sweep.folder.iterdir()} == {"train.py", "sweep.yaml"}
    sweep.reproduces(abs=1e-5)


def test_tensorboard(sweep):
    trials = sweep(EXAMPLES / "tensorboard_script", *good_then_bad("lr", 9.0, 0.001))
    (events,) = sweep.written.glob("runs/lr-9.0-*")
    losses, accuracies = scalars(events, "Loss/val"), scalars(events, "Accuracy/val")
    assert_as_computed(trials, "Loss/val", [losses], "tensorboard", 6)
    assert trials[0].history["Accuracy/val"] == accuracies
    best = losses.index(min(losses))
    assert trials[0].metrics["Loss/val"] == [losses[best]]
    assert trials[0].metrics["Accuracy/val"] == [accuracies[best]]
    sweep.reproduces(lambda _: min(scalars(next(sweep.folder.glob("runs/*")), "Loss/val")))


def test_lightning_with_hydra(sweep):
    trials = sweep(EXAMPLES / "lightning_hydra", *good_then_bad("model.lr", 0.01, 1e-5))
    computed = scalars(sweep.written / "lightning_logs" / "version_0", "val_loss")
    assert_as_computed(trials, "val_loss", [computed], "lightning", 6)
    assert trials[0].metrics["test_accuracy"][0] > 0.9
    sweep.reproduces(lambda _: scalars(sweep.folder / "lightning_logs/version_0", "val_loss")[-1])


def test_the_trainer_of_transformers(sweep):
    trials = sweep(EXAMPLES / "hf_trainer", *good_then_bad("learning_rate", 0.01, 1e-7))
    computed = printed(trials, r"'eval_loss': '?([\d.]+)")
    assert_as_computed(trials, "eval_loss", computed, "transformers", 4, rel=1e-3)
    sweep.reproduces(rel=1e-3)


@pytest.mark.parametrize("example", ["pytorch_script", "ddp_script"])
def test_the_winner_of_a_plain_torch_script_is_reproduced(sweep, example):
    sweep(EXAMPLES / example, "method=grid", "parameters={lr: 0.01, epochs: 3}", "seeds=2")
    sweep.reproduces()


@pytest.fixture(params=["installed", "absent"])
def with_and_without_wandb(request, tmp_path, monkeypatch):
    """Absent, it is hidden by a copy of this Python's packages that leaves it out."""
    if request.param == "absent":
        import wandb

        real, copy = Path(wandb.__file__).parents[1], tmp_path / "packages"
        copy.mkdir()
        for path in real.iterdir():
            if not path.name.startswith("wandb"):
                (copy / path.name).symlink_to(path)
        swap = f"import sys; sys.path[sys.path.index({str(real)!r})] = {str(copy)!r}"
        (tmp_path / "start").mkdir()
        (tmp_path / "start" / "sitecustomize.py").write_text(swap)
        monkeypatch.setenv("PYTHONPATH", str(tmp_path / "start"))


def test_lightnings_wandb_logger(sweep, with_and_without_wandb):
    loggers = [
        {"_target_": "lightning.pytorch.loggers.WandbLogger", "log_model": True},
        {"_target_": "lightning.pytorch.loggers.CSVLogger", "save_dir": "csv"},
    ]
    only_wandb = ["${env}", "DEPTHSWEEP_ADAPTERS=wandb"]
    command = [*only_wandb, "${interpreter}", "${program}", "${args_override_hydra}"]
    parameters = f"parameters={{trainer.logger: {{value: {loggers}}}, trainer.max_epochs: 3}}"
    (trial,) = sweep(EXAMPLES / "lightning_hydra", f"command={command}", parameters, "run_cap=1")
    with next(sweep.written.glob("csv/**/metrics.csv")).open() as file:
        computed = [float(row["val_loss"]) for row in csv.DictReader(file) if row["val_loss"]]
    assert (trial.history["val_loss"], trial.details["metric_source"]) == (computed, "wandb")
    assert len(computed) == 3


def test_the_trainer_reports_to_wandb(sweep, with_and_without_wandb):
    parameters = "parameters={report_to: wandb, eval_on_start: true, max_steps: 40}"
    (trial,) = sweep(EXAMPLES / "hf_trainer", "metric.name=eval/loss", parameters, "run_cap=1")
    (computed,) = printed([trial], r"'eval_loss': '?([\d.]+)")
    assert trial.history["eval/loss"] == pytest.approx(computed[1:3], rel=1e-3)
    assert trial.details["metric_source"] == "wandb"


def test_hydra_gets_each_value_as_the_spec_has_it(sweep):
    trials = sweep(TESTS / "cases" / "hydra-values")
    got = [re.search("got (.*)", trial.log)[1] for trial in trials]
    assert got == ["None", "{'rate': 0.1}", "'red,green'", "'two words'", "[8, 16]"]


def test_any_value_survives_hydras_grammar():
    from hydra.core.override_parser.overrides_parser import OverridesParser

    from depthsweep.trainers.script.command import expand

    values = [
        "it's",
        'a"b',
        "a\\",
        "a\\'b",
        "c:\\d",
        "",
        "null",
        "1",
        "1e3",
        "True",
        "é",
        " a ",
        "x=1",
    ]
    values += [1e-05, -3, True, {"a b": [None, "c,d"], "e": {}}, [], "adam", "/data/a-1.txt"]
    for value in values:
        (word,) = expand(["${args_append_hydra}"], {"x": value}, {})
        assert OverridesParser.create().parse_override(word).value() == value


def test_the_reason_of_a_hydra_script_is_its_exception(rig, tmp_path):
    folder = shutil.copytree(TESTS / "cases" / "hydra-values", tmp_path / "project")
    spec = {"program": "train.py", "command": ["${interpreter}", "${program}"]}
    with submitted(rig, plan(rig, spec, folder)) as sweep_id:
        assert "ConfigAttributeError: Key 'x' is not in struct" in rig.run(sweep_id).reason


def edited(tmp_path, example, *pairs):
    folder = shutil.copytree(EXAMPLES / example, tmp_path / "edited")
    source = (folder / "train.py").read_text()
    for old, new in pairs:
        assert old in source
        source = source.replace(old, new)
    (folder / "train.py").write_text(source)
    return folder


def test_xgboosts_own_early_stopping_gives_its_best_round_and_no_further_epoch(sweep, tmp_path):
    stopping = ("num_boost_round=12", "num_boost_round=99, early_stopping_rounds=3")
    folder = edited(tmp_path, "mlflow_xgboost", stopping)
    (trial,) = sweep(folder, "run_cap=1", "parameters={eta: 1.5}")
    (computed,) = printed([trial], r"mlogloss:(\S+)")
    assert trial.history["validation-mlogloss"][: len(computed)] == pytest.approx(
        computed, abs=1e-5
    )
    assert trial.epochs_done == trial.metrics["best_iteration"][0] + 1 + 3
    assert trial.metrics["validation-mlogloss"] == pytest.approx([min(computed)], abs=1e-5)


def test_lightnings_tuner_is_no_epoch_and_a_goal_may_be_logged_by_step_too(sweep, tmp_path):
    tuned = "lightning.pytorch.tuner.Tuner(trainer).lr_find(model, train, val, num_training=60)"
    folder = edited(
        tmp_path,
        "lightning_hydra",
        ("    trainer.fit(", f"    {tuned}\n    trainer.fit("),
        ("prog_bar=True", "on_step=True, on_epoch=True"),
    )
    (trial,) = sweep(folder, "run_cap=1", "parameters={trainer.max_epochs: 2}")
    computed = scalars(sweep.written / "lightning_logs" / "version_0", "val_loss_epoch")
    assert trial.history["val_loss"] == pytest.approx(computed[-2:])
