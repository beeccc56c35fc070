"""Unedited scripts, through the ledger and the runner. wandb is not installed here.

tests/frameworks has the real wandb, TensorBoard, Lightning, Hydra and transformers.
"""

import json
import textwrap
from pathlib import Path

import pytest
from typer.testing import CliRunner

from depthsweep.service.cli import display
from depthsweep.service.cli.main import app
from depthsweep.service.presentation import schemas
from depthsweep.sweeps.domain.errors import BadInput
from depthsweep.sweeps.ledger import reading
from depthsweep.sweeps.report import page, results
from depthsweep.sweeps.report.exports import export
from depthsweep.sweeps.storage.files import Storage
from depthsweep.sweeps.storage.step_history import StepReader
from depthsweep.sweeps.studies.results import finding
from tests.support.script_rig import log_of, plan, submitted

CASES = Path(__file__).parents[1] / "cases"
LOSS = {"name": "val_loss", "goal": "minimize"}


class Swept:
    def __init__(self, rig, made):
        with submitted(rig, made) as self.id:
            self.sweep = rig.run(self.id, slots=1)
        self.rig, self.trials = rig, rig.trials(self.id)
        self.finding = finding(self.sweep, self.trials)
        self.outcomes = [(t.state, t.epochs_done, t.metrics.get("val_loss")) for t in self.trials]

    def history(self, name="val_loss", number=0):
        epochs = reading.epochs(self.rig.db, self.id, number=number)
        return [epoch.metrics[name][0] for epoch in epochs]

    def final(self, number=0):
        assert self.trials[number].state == "complete", log_of(self.rig, self.id, number)
        return {name: values[0] for name, values in self.trials[number].metrics.items()}


def case_plan(rig, name):
    return plan(rig, (CASES / name / "sweep.yaml").read_bytes(), CASES / name)


@pytest.fixture
def case(rig):
    return lambda name: Swept(rig, case_plan(rig, name))


@pytest.fixture
def project(tmp_path):
    def write(source, **keys):
        (folder := tmp_path / "project").mkdir(exist_ok=True)
        (folder / "train.py").write_text(textwrap.dedent(source))
        spec = {"program": "train.py", "metric": LOSS, "parameters": {"lr": 0.5}} | keys
        (folder / "sweep.yaml").write_text(json.dumps(spec))
        return folder / "sweep.yaml"

    return write


@pytest.fixture
def swept(rig, project):
    def run(source, **keys):
        spec = project(source, **keys)
        return Swept(rig, plan(rig, spec.read_bytes(), spec.parent))

    return run


def test_a_script_that_reads_wandbs_config_gets_the_sweeps_values(case):
    done = case("ignored-parameters")
    assert (done.sweep.best.params, done.sweep.best.metrics) == ({"lr": 0.1}, {"val_loss": [0.1]})
    assert done.finding.startswith("Trial 1 (lr=0.1) is the best")


@pytest.mark.parametrize(
    ("name", "outcomes"),
    [
        ("best-so-far-line", [("complete", 4, [0.8])] * 3),
        ("epoch-reported-twice", [("complete", 3, [0.3])] * 2),
        ("side-metric-nan", [("complete", 1, [0.25])]),
        ("printed-model-nan", [("complete", 1, [0.25])] * 2),
        ("framework-log-lines", [("complete", 1, [0.25])] * 3 + [("failed", 0, None)] * 2),
        ("whole-number-exponent", [("complete", 1, [1 / 200_000])]),
    ],
)
def test_the_cases_give_their_right_results(case, name, outcomes):
    done = case(name)
    assert done.outcomes == outcomes
    assert not any({"missing", "threads"} & trial.metrics.keys() for trial in done.trials)
    assert all("val_loss=0" in trial.reason for trial in done.trials if trial.reason)


def test_a_command_that_starts_no_program_is_refused(rig):
    with pytest.raises(BadInput, match="starts no program"):
        case_plan(rig, "command-without-program")


def test_a_grid_steps_from_min(rig):
    samples = plan(
        rig, (CASES / "grid-q-uniform/sweep.yaml").read_bytes(), CASES / "grid-q-uniform"
    )
    done = Swept(rig, samples)
    assert {json.dumps(trial.params["kernel"]) for trial in done.trials} == {"3", "5", "7"}
    assert {trial.params["dropout"] for trial in done.trials} == {0.1, 0.3, 0.5}


@pytest.mark.parametrize(
    "reading_it",
    [
        "wandb.init(config={'lr': 9}); lr = wandb.config.lr",
        "lr = wandb.init(config=argparse.Namespace(lr=9)).config['lr']",
        "wandb.init(); wandb.config.lr = 9; lr = wandb.config.get('lr', 9)",
        "c = wandb.init().config; c.update({'lr': 9}, allow_val_change=True); lr = dict(c)['lr']",
        "wandb.init(); wandb.config = {'lr': 9}; lr = (lambda lr, **_: lr)(**wandb.config)",
        "c = wandb.init().config; c.setdefaults({'lr': 9, 'k': 1}); lr = c.as_dict()['lr'] * c.k",
        "c = wandb.init(config={'o': {'a': 9, 'b': 2}}).config; lr = c.lr * c.o['a'] * c.o['b']",
    ],
)
def test_the_sweeps_values_win_in_each_form_of_the_config(swept, reading_it):
    source = f"import argparse, wandb\n{reading_it}\nwandb.log({{'val_loss': lr}})"
    done = swept(source, parameters={"lr": 0.5, "o": {"parameters": {"a": 0.5}}})
    assert done.final() == {"val_loss": 0.5}
    assert "lr" not in done.trials[0].details.get("unread_parameters", ())


def test_wandbs_log_summary_and_media(swept):
    done = swept("""
        import wandb
        from wandb.integration.keras import WandbCallback

        wandb.login(key="none")
        with wandb.init(project="p", id=wandb.util.generate_id()) as run:
            wandb.watch(object(), log="all")
            run.define_metric("val_loss", summary="min")
            for epoch, loss in enumerate([3, 1, 2]):
                wandb.log({"val_loss": loss, "image": wandb.Image("a.png")}, commit=False)
                run.log({"by": {"class": epoch}, "note": "text", "table": wandb.Table(columns=[])})
            artifact = wandb.Artifact("model", type="model")
            artifact.add_file("missing.pt")
            run.log_artifact(artifact).wait()
            wandb.summary["test_accuracy"] = run.summary["val_loss"] * 10
            wandb.log({"left": 1}, commit=False)
        assert wandb.run is None
    """)
    assert (done.history(), done.history("by.class")) == ([3, 1, 2], [0, 1, 2])
    expected = {"val_loss": 2, "val_loss.min": 1, "by.class": 2, "test_accuracy": 20, "left": 1}
    assert done.final() == expected


def test_values_logged_at_one_step_make_one_epoch(swept):
    done = swept("""
        import wandb
        wandb.init()
        for step in (10, 20):
            wandb.log({"val_loss": 1 / step}, step=step)
            wandb.log({"accuracy": step}, step=step)
    """)
    assert (done.history(), done.history("accuracy")) == ([0.1, 0.05], [10, 20])


def test_mlflow_makes_no_run_and_contacts_no_server(swept, tmp_path):
    source = """
        import mlflow
        from sklearn.linear_model import Ridge

        mlflow.set_tracking_uri("http://127.0.0.1:1")
        mlflow.set_experiment("mine")
        mlflow.sklearn.autolog(log_models=False, log_datasets=False)
        with mlflow.start_run() as run:
            mlflow.log_param("kind", "ridge")
            Ridge().fit([[0], [1], [2]], [0, 1, 2])
            for loss in (3, 3, 2):
                mlflow.log_metric("val_loss", loss)
                mlflow.log_metrics({"accuracy": 10 - loss})
            mlflow.log_text("kept", "notes.txt")
        assert mlflow.get_run(run.info.run_id).data.metrics["val_loss"] == 2
    """
    done = swept(source)
    assert done.final()["training_r2_score"] == pytest.approx(8 / 9)
    assert (done.history(), done.history("accuracy")) == ([3, 3, 2], [7, 7, 8])
    assert done.trials[0].details["logged"]["kind"] == "ridge"
    storage = Storage(done.rig.settings.storage_url, done.id)
    assert storage.read_folder(done.trials[0].model, tmp_path / "model")
    assert [path.read_text() for path in (tmp_path / "model").rglob("notes.txt")] == ["kept"]
    assert {path.name for path in (tmp_path / "project").iterdir()} == {"train.py", "sweep.yaml"}


def test_printed_and_reported_values_keep_their_order(swept):
    done = swept("""
        import depthsweep
        for epoch in range(300):
            print(f"loss={epoch}")
            depthsweep.report(val_loss=epoch)
    """)
    assert done.history("loss") == done.history() == list(range(300))


def test_only_rank_0_reports(swept):
    done = swept("""
        import os, subprocess, sys
        if "RANK" not in os.environ:
            for rank in "10":
                variables = os.environ | {"RANK": rank, "WORLD_SIZE": "2"}
                subprocess.run([sys.executable, __file__], env=variables, capture_output=True)
            sys.exit()
        import wandb
        for loss in (3, 2):
            wandb.log({"val_loss": loss + 10 * int(os.environ["RANK"])})
    """)
    assert done.history() == [3, 2]


def test_an_adapter_can_be_switched_off(swept):
    command = ["${env}", "DEPTHSWEEP_ADAPTERS=", "${interpreter}", "${program}"]
    assert "No module named 'wandb'" in swept("import wandb", command=command).sweep.reason


NOISY = """
    import random, wandb
    wandb.init(config={"lr": 9})
    %s
    wandb.log({"val_loss": random.random()})
"""
PARSER = "import argparse; p = argparse.ArgumentParser()"
TWO = {"lr": [1000, 0.1], "width": [1, 2]}


@pytest.mark.parametrize(
    ("line", "starts", "has"),
    [
        ("", "There is no winner", "never read lr, width"),
        ("print(wandb.config)", "There is no winner", "never read lr, width"),
        ("wandb.config.lr", "Trial", "never read width"),
        (f"{PARSER}; p.parse_known_args(); wandb.config.lr", "Trial", "never read width"),
        (f"{PARSER}; list(p.parse_known_args()[1])", "Trial", ""),
        ("import multiprocessing.spawn as s; s.get_preparation_data('')", "There is", "never read"),
        ("import sys; sys.argv[1:]", "Trial", ""),
        ("import os; os.environ['DEPTHSWEEP_PARAMS']", "Trial", ""),
    ],
)
def test_a_script_that_never_read_its_parameters_has_no_winner(swept, line, starts, has):
    said = swept(NOISY % line, parameters=TWO).finding
    assert said.startswith(starts) and has in said
    assert ("never read" in said) == bool(has)


def test_trials_that_all_give_one_result_have_no_winner(swept):
    said = swept("print('val_loss=0.5')", parameters={"lr": [1, 2]}).finding
    assert said.startswith("There is no winner: all 2 complete trials gave the same result")


def test_a_goal_on_test_data_needs_saying_and_the_finding_repeats_it(swept):
    source, metric = "import sys; print('test_acc', sys.argv[1][4:])", {"name": "test_acc"}
    with pytest.raises(BadInput, match="on_test_data"):
        swept(source, metric=metric)
    done = swept(source, metric=metric | {"on_test_data": True}, parameters={"lr": [0.1, 0.2]})
    assert "test_acc is on test data, so a result picked by it looks too good." in done.finding


def test_the_best_epoch_is_ranked_and_early_stopping_goes_by_it(swept):
    source = """
        import sys
        for epoch, loss in enumerate([5, 4, 3] if "steady" in sys.argv[1] else [1, 8, 9], 1):
            print(f"epoch={epoch} val_loss={loss}")
    """
    keys = {"parameters": {"how": ["steady", "overfits"]}}
    keys["early_terminate"] = {"type": "hyperband", "min_iter": 2, "max_iter": 3}
    assert swept(source, **keys).outcomes == [("complete", 3, [3]), ("pruned", 2, [8])]
    done = swept(source, **keys, metric=LOSS | {"summary": "best"})
    assert done.outcomes == [("complete", 3, [3]), ("complete", 3, [1])]
    assert done.history(number=1) == [1, 8, 9]


def test_other_metrics_stand_beside_the_goal(swept, rig, capsys):
    source = """
        import sys
        width = int(sys.argv[1][8:])
        print(f"n_params={width * 100} step=7 val_loss={abs(width - 2) + 1} test_acc=0.{width}")
    """
    done = swept(source, parameters={"width": [1, 2, 3]})
    found = results.gather(rig.db, done.sweep)
    standings = schemas.Standings.of(done.sweep, done.trials)
    assert {k: v.mean for k, v in standings.ranking[0].metrics.items()} == {
        "n_params": 200,
        "test_acc": 0.2,
    }
    display.print_standings(schemas.Sweep.of(done.sweep, ""), standings)
    for shown in (capsys.readouterr().out, page.render(found, [])):
        assert "n_params" in shown and "test_acc" in shown
    assert export("ranking", "csv", found)[0].splitlines()[1].endswith(b"0.2,200.0")
    rows = export("front", "csv", found, x="n_params")[0].decode().split()[1:]
    assert [row.split(",")[1::5] for row in rows] == [
        ["100.0", "true"],
        ["200.0", "true"],
        ["300.0", "false"],
    ]
    assert export("front", "svg", found, x="test_acc")[0].count(b"test_acc")
    with pytest.raises(BadInput, match="n_params"):
        export("front", "csv", found, x="model_size")


def test_steps_are_stored_apart_with_their_epochs(swept, rig):
    done = swept("""
        import wandb
        for step in range(1, 25_001):
            wandb.log({"loss": 1 / step, "norm": float("nan")}, step=step)
            if step % 10_000 == 0:
                wandb.log({"val_loss": step}, step=step)
    """)
    assert (done.history(), done.history("loss")) == ([10_000, 20_000], [1e-4, 5e-5])
    steps = StepReader().read(Storage(rig.settings.storage_url, done.id), "0")
    series = steps.series("loss")
    assert steps.names == ["loss"] and series.steps.tolist() == list(range(1, 25_001))
    assert (series.values == 1 / series.steps).all()
    assert (series.epochs == (series.steps - 1) // 10_000).all()


def test_a_goal_that_is_logged_at_every_step_is_recorded_whole_and_stopped_on_time(swept, rig):
    source = """
        import wandb
        wandb.init()
        for step in range(1, 12_001):
            wandb.log({"val_loss": wandb.config.lr / step})
    """
    rule = {"type": "hyperband", "min_iter": 7000, "max_iter": 12_000}
    done = swept(source, parameters={"lr": [1, 2]}, early_terminate=rule)
    assert done.outcomes == [("complete", 12_000, [1 / 12_000]), ("pruned", 7000, [2 / 7000])]
    assert done.history() == [1 / step for step in range(1, 12_001)]
    shown = [e.epoch for e in reading.epochs(rig.db, done.id, number=0, most=1000)]
    assert (shown[0], shown[-1]) == (1, 12_000) and 900 < len(shown) <= 1001


def tried(spec, *options):
    return CliRunner().invoke(app, ["try", str(spec), "--home", str(spec.parent / "h"), *options])


def test_try_shows_what_the_script_was_given_and_what_was_heard(project):
    source = """
        import time, wandb
        wandb.init()
        print("n_params=5")
        for epoch in (1, 2, 3):
            wandb.log({"val_loss": wandb.config.lr / epoch})
        time.sleep(600)
    """
    done = tried(project(source), "--json")
    found = json.loads(done.stdout)
    assert (done.exit_code, found["epochs"]) == (0, [0.5, 0.25])
    assert found["command"].endswith("train.py --lr=0.5")
    assert found["received"] == {"lr": "read from wandb.config"}
    assert found["sources"] == {"n_params": "printed name=value", "val_loss": "wandb"}


@pytest.mark.parametrize(
    ("source", "problem"),
    [(NOISY % "", "has not read lr"), ("print('loss: 1')", "never reported"), ("1 / 0", "ZeroDiv")],
)
def test_try_says_what_is_wrong(project, source, problem):
    done = tried(project(source))
    assert done.exit_code == 1
    assert problem in done.stdout.partition("Not ready: ")[2]
