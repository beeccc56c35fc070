"""`depthsweep import` on a home: the columns' roles, what is claimed, and what is refused."""

import itertools
import json
import random
import re
import shlex
from pathlib import Path

import pandas as pd
import pytest
from fastapi.testclient import TestClient
from typer.testing import CliRunner

from benchmarks.paper import recorded
from depthsweep.service.api import imports
from depthsweep.service.api.deps import Service
from depthsweep.service.cli.main import app
from depthsweep.service.client import ApiError
from depthsweep.service.config.settings import Settings
from depthsweep.service.home.backups.restoring import restore
from depthsweep.service.home.backups.writing import back_up
from depthsweep.service.places.home_client import HomeClient
from depthsweep.service.runtime.app import create_app
from depthsweep.service.submission.runs.preparing import prepare
from depthsweep.service.supervisor.supervisor import Supervisor
from depthsweep.sweeps.analysis import regions
from depthsweep.sweeps.domain.errors import BadInput
from depthsweep.sweeps.report import exports, page, results
from depthsweep.sweeps.spec import run_table
from tests.support.imports import Concluded, Importer, as_csv
from tests.support.stack import toy_spec

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples/import/runs.csv"


@pytest.fixture
def imported(rig, tmp_path):
    return Importer(rig, tmp_path)


def runs(result, seeds=range(4), **axes):
    """A row for each point of a grid and each seed, with noise of 0.01."""
    noise = random.Random(1)
    points = [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]
    return [
        point | {"seed": seed, "loss": result(**point) + noise.gauss(0, 0.01)}
        for point in points
        for seed in seeds
    ]


def without(rows, name):
    return [{key: value for key, value in row.items() if key != name} for row in rows]


def test_the_manuals_example(tmp_path, monkeypatch):
    page = (ROOT / "docs/import.md").read_text()
    commands, shown = re.findall(r"(?s)```\w+\n(.*?)```", page)
    (tmp_path / "runs.csv").write_bytes(EXAMPLE.read_bytes())
    monkeypatch.chdir(tmp_path)
    variables = {"DEPTHSWEEP_HOME": None, "DEPTHSWEEP_URL": None, "XDG_CONFIG_HOME": str(tmp_path)}
    printed = []
    for command in [*commands.splitlines()[1:], "depthsweep best"]:
        done = CliRunner().invoke(app, shlex.split(command)[1:], env=variables)
        assert done.exit_code == 0, done.output
        printed.append(done.stdout)
    assert printed[0].startswith(shown)
    assert "lr=0.01" in printed[0] and "batch_size and warmup changed together" in printed[0]
    assert "Trial 1 is missing 1 of the 4 seeds" in printed[0] and "1 crashed" in printed[0]
    assert "b is better" in printed[1]
    assert "changed together" in next(tmp_path.glob("*.html")).read_text()
    assert re.search(r"Run run-1\d with seed \d", printed[3]) and "rerun" not in printed[3]


def test_the_export_of_our_own_grid_gives_its_own_effects(rig, imported):
    own = rig.run(rig.submit(toy_spec(x=[0.1, 0.3, 0.6], epochs=[1, 2], top={"seeds": 3})))
    table, _ = exports.export("replicates", "csv", results.gather(rig.db, own))
    again = imported(table.decode(), "val_error")
    assert again.sweep.best.params == own.best.params
    for metric in (None, "val_error"):
        expected = imported.of(own.id).effects(metric)
        assert expected.effects and again.effects(metric) == expected


@pytest.mark.parametrize(
    "ballast",
    [
        {"values": [0, 1], "when": {"x": 0.6}},
        {"values": [1, 2], "when": {"x": 0.6}},
        {"value": 1, "when": {"x": 0.6}},
        {"expression": "2 * epochs"},
        {"expression": "epochs // 2"},
        {"expression": "round(10 * x) * epochs"},
    ],
)
def test_so_does_that_of_a_grid_with_a_dependent_parameter(rig, imported, ballast):
    spec = toy_spec(x=[0.1, 0.6], epochs=[1, 2, 3], ballast=ballast, top={"seeds": 2})
    own = rig.run(rig.submit(spec))
    table, _ = exports.export("replicates", "csv", results.gather(rig.db, own))
    expected = imported.of(own.id).effects().effects
    assert imported(table.decode(), "val_error").effects().effects == expected
    if "values" not in ballast:
        assert {effect.parameter for effect in expected} == {"x", "epochs"}


@pytest.mark.parametrize("name", ["paper-usps-depth", "paper-usps-ps", "paper-plain-usps"])
def test_so_do_those_of_the_papers_grids(imported, name):
    own = Concluded(recorded.sweep_of(name), recorded.load(name))
    again = imported(recorded.FOLDER / f"{name}.csv", "test_error")
    assert again.effects().effects == own.effects().effects != []


@pytest.mark.parametrize(
    "save",
    [
        lambda table, path: table.to_parquet(path),
        lambda table, path: path.write_text(
            EXAMPLE.read_text().replace(",0.001,", ",\uff10\uff0e001,", 1)
        ),
        lambda table, path: table.to_csv(path, sep=";", decimal=",", encoding="utf-8-sig"),
        lambda table, path: table.to_csv(path, sep="\t", index=False, encoding="utf-16"),
        lambda table, path: table.astype({"seed": float, "warmup": float}).to_csv(path),
        lambda table, path: path.write_text(
            f"```\nMy runs\n\n{table.to_csv(index=False)}```\nAverage,,,,,,,,,0.3,0.9\n"
        ),
        lambda table, path: table.rename(
            columns={n: f"params.{n}" for n in ("lr", "batch_size", "warmup", "epochs", "seed")}
            | {"val_acc": "metrics.val_acc", "State": "status"}
        ).to_csv(path),
        lambda table, path: pd.DataFrame(
            {
                "summary": table[["val_acc"]].assign(gap=float("nan")).to_dict("records"),
                "config": table[["lr", "batch_size", "warmup", "epochs", "seed"]].to_dict(
                    "records"
                ),
                "state": table["State"],
            }
        ).to_csv(path),
    ],
)
def test_files_as_people_save_them_give_the_same_result(imported, tmp_path, save):
    save(pd.read_csv(EXAMPLE), tmp_path / "saved")
    saved, plain = imported(tmp_path / "saved", "val_acc"), imported(EXAMPLE, "val_acc")
    assert saved.finding == plain.finding
    assert [t.params for t in saved.trials] == [t.params for t in plain.trials]


@pytest.mark.parametrize(
    ("header", "row", "parameters"),
    [
        ("lr,run_id,timestamp,hostname,loss", "{a},r{k},170{k},n{b},{r}", ["lr"]),
        (
            "loss_weight,precision,n_params,seed,loss",
            "{a},{b},{a}{b},{s},{r}",
            ["loss_weight", "precision"],
        ),
        ("foo,bar,seed,loss,gap", "{a},{r},{s},{r},{r}", ["foo", "bar"]),
        ("foo,bar,gap,seed,loss", "{a},{b},{r},{s},{r}", ["foo", "bar"]),
        ("x,y,loss,z", "{r},1{r},{r},{r}", ["x", "y"]),
        ("loss,x", "{r},{r}", ["x"]),
        ("name,seed,loss", "m{a}{b},{s},{r}", ["name"]),
        ("params.model_name,params.output_dir,metrics.loss", "m{a},out/{k},{r}", ["model_name"]),
        ("config/lr,trial_id,time_total_s,loss", "{a},t{k},{r},{r}", ["lr"]),
        ("lr,seed_num,loss", "{a}{b},{s},{r}", ["lr"]),
        ("lr,use_seed,seed,loss", "{a},{b},{s},{r}", ["lr", "use_seed"]),
        ("lr,target_kl,seed,loss", "{a},0.{b},{s},{r}", ["lr", "target_kl"]),
        ("lr,group,seed,loss", "{a},net{b},{s},{r}", ["lr", "group"]),
        ("lr,name,loss", "{a},net{b},{r}", ["lr", "name"]),
        ("lr,name,loss", "{a}{b},run-{s},{r}", ["lr"]),
        ("lr,name,seed,loss", "{a}{b},{s}th,{s},{r}", ["lr"]),
        ("lr,current_lr,epochs_trained,loss", "{a},{r},{k},{r}", ["lr"]),
        ("params.lr,params.trees,params.t0,params.seed,loss", "{a}{b},{k},{r},{s},{r}", ["lr"]),
        ("lr,dropout,seed,loss", "{a}{b},0.{s},{s},{r}", ["lr", "dropout"]),
    ],
)
def test_which_columns_are_parameters(tmp_path, header, row, parameters):
    cells = itertools.product([1, 2], [16, 32], range(3))
    lines = [row.format(a=a, b=b, s=s, k=k, r=0.5 + k / 97) for k, (a, b, s) in enumerate(cells)]
    (tmp_path / "runs.csv").write_text("\n".join([header, *lines]))
    assert list(prepare(str(tmp_path / "runs.csv"), "loss").runs.runs[0].params) == parameters


def test_options_correct_the_columns(imported):
    rows = [
        r | {"key": r["seed"], "gpu": r["a"] % 2} for r in runs(lambda a, b: a, a=[1, 2], b=[1, 2])
    ]
    made = imported(without(rows, "seed"), parameters=["gpu"], seeds=["key"], ignore=["a", "b*"])
    assert [(t.params, t.seeds) for t in made.trials] == [
        ({"gpu": k}, [0, 1, 2, 3]) for k in (1, 0)
    ]
    assert "8 runs are averaged" in made.finding


def test_parameters_that_changed_together_have_one_effect(imported):
    rows = [r | {"bs": r["lr"] * 64} for r in runs(lambda lr, wd: lr + wd, lr=[1, 2], wd=[0, 1])]
    made = imported([{"bs": r["bs"]} | r for r in rows])
    assert made.real_effects() == {"(bs, lr)", "wd"}
    assert "bs and lr changed together" in made.finding


def test_a_parameter_that_never_changed_alone_has_no_effect(imported):
    rows = runs(lambda lr: lr, lr=[1, 2, 3, 4])
    made = imported([{"arch": "old" if row["lr"] < 3 else "new"} | row for row in rows])
    assert {one.parameter for one in made.effects().effects} == {"lr"}
    assert "arch changed only together with lr" in made.finding


def test_a_setting_that_only_later_runs_have_is_not_averaged_away(imported):
    rows = runs(lambda lr: lr, lr=[1, 2])
    made = imported([{"dropout": 0.5 if row["lr"] == 2 else ""} | row for row in rows])
    assert made.real_effects() == {"(dropout, lr)"}


def test_an_uneven_design_does_not_credit_a_bystander(imported):
    rows = runs(lambda a, b: a, a=[0, 1], b=[0, 1])
    assert imported([r for r in rows if (r["a"], r["b"]) != (0, 1)]).real_effects() == {"a"}


def test_runs_with_no_seed_are_replicates_but_never_paired(imported):
    made = imported(without(runs(lambda a: a, a=[0, 1]), "seed"))
    seeds = [seed for trial in made.trials for seed in trial.seeds]
    assert len(set(seeds)) == 8 and made.real_effects() == {"a"}
    assert "No seeds are recorded" in made.finding


def test_seeds_that_the_ledger_cannot_hold_still_pair(rig, imported):
    made = imported(runs(lambda a: a, seeds=[2**40, "x"], a=[0, 1]))
    assert made.trials[0].seeds == made.trials[1].seeds
    with HomeClient(rig.settings) as client:
        assert client.best(made.sweep.id).seed in (2**40, "x")


@pytest.mark.parametrize("has_seeds", [True, False])
def test_copies_of_a_run_are_not_replicates(imported, has_seeds):
    rows = runs(lambda a: a, seeds=[0], a=[0, 1])
    rows = [{"run_id": k} | row for k, row in enumerate(rows * 3)]
    made = imported([*rows, rows[0]] if has_seeds else without([*rows, rows[0]], "seed"))
    assert [len(trial.seeds) for trial in made.trials] == [1, 1] and not made.real_effects()
    assert "5 runs are left out as exact duplicates" in made.finding


def test_equal_results_of_a_coarse_metric_are_replicates(imported):
    made = imported("opt,errors\n" + "a,3\na,3\na,4\nb,4\nb,5\nb,5\n", "errors")
    assert [trial.metrics["errors"] for trial in made.trials] == [[3, 3, 4], [4, 5, 5]]


def test_runs_with_no_result_are_counted_and_not_ranked(imported):
    text = "a,seed,state,loss\n1,0,crashed,0.01\n1,1,finished,0.5\n2,0,running,0.02\n"
    made = imported(text + "3,0,finished,nan\n3,1,finished,0.1\n4,0,failed,\n4,0,finished,0.6\n")
    assert [t.state for t in made.trials] == ["complete", "cancelled", "diverged", "complete"]
    assert made.sweep.best.metrics == {"loss": [0.5]}
    assert "Of the 7 runs, 2 crashed or gave no result, 1 diverged and 1 had not" in made.finding


@pytest.mark.parametrize("known_by", ["seed", "run_id"])
def test_of_a_resumed_run_only_the_end_counts(imported, known_by):
    ends = [row | {"epoch": 99} for row in runs(lambda a, b: a, a=[0, 1], b=[0, 1])]
    starts = [row | {"epoch": 40, "loss": row["loss"] + 3} for row in ends[:4]]
    made = imported(as_csv([*ends, *starts]).replace("seed", known_by))
    assert made.real_effects() == {"a"} and made.sweep.best.summary("loss").n == 4
    assert "4 rows are left out, since another" in made.finding
    assert "length" not in made.finding


def test_the_epochs_in_a_log_are_not_replicates(imported):
    rows = without(runs(lambda a: a, seeds=[0, 1], a=[0, 1]), "seed")
    made = imported([r | {"epoch": k, "loss": r["loss"] + 4 - k} for r in rows for k in range(5)])
    assert [len(trial.seeds) for trial in made.trials] == [2, 2]
    assert made.sweep.best.summary("loss").mean < 0.1


def test_runs_of_unequal_length_are_said_to_be(imported):
    rows = [row | {"_step": 30 if row["a"] else 999} for row in runs(lambda a: a, a=[0, 1])]
    assert "ended anywhere from _step 30 to 999" in imported(rows).finding
    assert "ended anywhere" not in imported(as_csv(rows).replace("a,", "epochs,", 1)).finding


def test_a_search_that_draws_its_seed_keeps_its_parameters(tmp_path):
    draw = random.Random(0)
    for size in [8, 12, 20, 30] * 10:
        choices = {"depth": [1, 2, 3], "width": [8, 16], "seed": [0, 1, 2]}
        rows = [
            {name: draw.choice(values) for name, values in choices.items()}
            | {"lr": draw.random(), "loss": draw.random()}
            for _ in range(size)
        ]
        (tmp_path / "runs.csv").write_text(as_csv(rows))
        assert "lr" in prepare(str(tmp_path / "runs.csv"), "loss").runs.runs[0].params


def test_folds_get_the_intervals_of_cross_validation(imported):
    rows = runs(lambda a: a, a=[0, 1])
    by_seed, by_fold = imported(rows), imported(as_csv(rows).replace("seed", "fold"))
    narrow, wide = (made.trials[0].summary("loss").ci95 for made in (by_seed, by_fold))
    assert wide[0] < narrow[0] and by_fold.trials[0].folds == 4


def test_a_search_is_not_taken_for_a_fair_sample(imported):
    draw = random.Random(0).random
    rows = [{"x": (x := draw()), "y": x + draw() / 20, "z": draw()} for _ in range(40)]
    rows = [row | {"loss": row["x"] + row["z"] + draw() / 20} for row in rows]
    made = imported(rows)
    assert all(one.basis == "model" and one.parameter == "z" for one in made.effects().effects)
    assert "x and y changed together" in made.finding
    pruned = imported([r | {"state": "PRUNED" if r["loss"] > 1.3 else "COMPLETE"} for r in rows])
    assert not pruned.effects().effects and "no fair sample" in pruned.finding


def test_an_imported_sweep_runs_nothing_and_says_so(rig, imported):
    sweep = imported("a,loss\n1,0.5\n2,\n").sweep
    with HomeClient(rig.settings) as client:
        for attempt in [
            lambda: client.retry(sweep.id),
            lambda: client.confirm(sweep.id),
            lambda: client.extend(sweep.id, seeds=3),
            lambda: client.extend(sweep.id, run_cap=30),
            lambda: client.rerun(sweep.id),
        ]:
            with pytest.raises(ApiError, match="was imported"):
                attempt()
    replay = ["replay", sweep.id, "--home", str(rig.settings.home)]
    assert "was imported" in CliRunner().invoke(app, replay).stderr
    assert rig.sweep(sweep.id) == sweep


def test_its_pages_offer_nothing_to_run(rig, imported):
    sweep = imported("a,loss\n1,0.5\n1,0.6\n2,\n3,0.7\n").sweep
    served = create_app(Service(rig.settings, rig.db, Supervisor(rig.settings, rig.db)))
    browser = TestClient(served, "http://127.0.0.1")
    paths = ["/", f"/ui/sweeps/{sweep.id}", f"/ui/sweeps/{sweep.id}/trials/1"]
    home, shown, trial = (browser.get(path).raise_for_status().text for path in paths)
    assert "imported" in home and "runs imported from runs.csv" in shown and "crashed" in trial
    assert not re.search("Retry|Extend|Confirm|>Copy<", home + shown + trial)


def test_a_backup_keeps_it(rig, imported, tmp_path):
    made = imported(EXAMPLE, "val_acc")
    back_up(rig.settings, tmp_path / "backup.tar")
    restore(settings := Settings(home=tmp_path / "restored"), tmp_path / "backup.tar")
    with HomeClient(settings) as client:
        assert str(client.finding(made.sweep.id)) == made.finding


def test_many_runs_go_to_a_process_of_their_own_on_postgresql(postgres, tmp_path, monkeypatch):
    monkeypatch.setattr(imports, "_MOST_BYTES_IN_PROCESS", 0)
    (tmp_path / "runs.csv").write_text(as_csv(runs(lambda a: a, seeds=[1, 2**40], a=[0, 1])))
    with HomeClient(Settings(home=tmp_path, database_url=postgres.new_database())) as client:
        sweep = client.import_runs(tmp_path / "runs.csv", "loss", name="mine")
    assert (sweep.name, sweep.state, sweep.best.params) == ("mine", "finished", {"a": 0})


def test_a_sample_of_many_trials_shows_where_they_crashed(imported, monkeypatch):
    monkeypatch.setattr(regions, "_MOST_EVENTS", 15)
    monkeypatch.setattr(regions, "_MOST_OTHERS", 15)
    rows = runs(lambda a, b: b, seeds=[0], a=range(4), b=range(25))
    made = imported([row | {"state": "crashed" if row["a"] == 3 else "finished"} for row in rows])
    assert "All 25 trials with a=3 failed" in made.finding


def test_the_report_of_very_many_trials_shows_a_sample(rig, imported, monkeypatch):
    for name, value in {"MAX_TRIALS": 10, "_SAMPLE": 5, "_LEADERS_IN_SAMPLE": 1}.items():
        monkeypatch.setattr(page, name, value)
    gathered = results.gather(rig.db, imported(runs(lambda a: a, a=range(12))).sweep)
    monkeypatch.setattr(page, "_draw", lambda chosen: chosen[0])
    *_, parallel = page.exhibits(gathered)
    assert len(parallel.table.rows) in (5, 6) and parallel.data[1][0].trial == 0
    report = page.render(gathered, drawn=[])
    assert "the first 5 trials" in report and "depthsweep run" not in report


def test_every_view_of_an_imported_sweep_can_be_exported(rig, imported):
    gathered = results.gather(rig.db, imported(EXAMPLE, "val_acc").sweep)
    for view in ("curves", "heatmap", "front", "ranking", "replicates", "effects", "trials"):
        assert len(exports.export(view, "csv", gathered)[0].splitlines()) > 1


@pytest.mark.parametrize(
    ("text", "metric", "why"),
    [
        ("lr,val_loss\n1,2\n", "val_los", "no values of val_los; did you mean 'val_loss'"),
        ("lr,foo\n1,2\n", "foo", "add --goal maximize or --goal minimize"),
        ('lr,loss\n1,2\n2,"1,234"\n', "loss", 'has "1,234" as a value of loss on line 3'),
        ("lr,loss\n1,2\n1,5,3\n", "loss", "has 3 cells on line 3"),
        ('lr,n,loss\n1,"a,2\n2,b,3\n', "loss", "quote that is left open on line 2"),
        ("lr,loss,loss\n1,2,3\n", "loss", "several columns that may be loss"),
        ("lr,state,loss\n1,crashed,2\n", "loss", "no finished run"),
        ("lr,state,loss\n1,done,2\n2,fertig,3\n", "loss", 'has "fertig" as a run.s state'),
        ("lr,loss\n", "loss", "has no runs"),
        ("lr,loss\n" + "1,2\n" * 51, "loss", "more than the limit of 50 runs"),
    ],
)
def test_a_table_that_makes_no_sweep_is_refused(imported, monkeypatch, text, metric, why):
    monkeypatch.setattr(run_table, "MAX_TABLE_RUNS", 50)
    with pytest.raises(BadInput, match=why):
        imported(text, metric)


@pytest.mark.parametrize(
    "run",
    [
        {"params": {"a": float("nan")}, "metrics": {"loss": 1}},
        {"params": {"a": {"b": 1}}, "metrics": {"loss": 1}},
        {"params": {"a\n": 1}, "metrics": {"loss": 1}},
        {"params": {}, "metrics": {"loss": float("inf")}},
        {"params": {}, "metrics": {}},
    ],
)
def test_the_service_checks_what_it_is_sent(rig, run):
    body = {"source": "mine", "metric": "loss", "goal": "minimize", "runs": [run]}
    with HomeClient(rig.settings) as client:
        with pytest.raises(ApiError, match="runs") as refusal:
            client.send_runs(json.dumps(body).encode())
        assert refusal.value.status == 422 and not list(client.sweeps())
