"""The pages in MLflow that a sweep's links lead to. A system test opens them in a browser."""

import json

from mlflow import MlflowClient

from depthsweep.service.presentation import schemas
from depthsweep.sweeps.mirror import runs_view
from tests.support import study_kinds
from tests.support.calling import Calling
from tests.support.mirror import orders_for, settle
from tests.support.stack import toy_spec
from tests.sweeps.analysis import made_up
from tests.sweeps.spec.planning import install


def test_the_view_has_the_goals_and_what_varies_under_the_names_that_runs_have():
    parameters = {
        "same": {"value": 1},
        "lr": {"distribution": "uniform", "min": 0.1, "max": 1.0},
        "net": {"parameters": {"w": {"values": [1, 2]}}},
        "opt": {"values": [{"name": "a", "eps": 1}, {"name": "b", "eps": 1}]},
    }
    stored = made_up.sweep(parameters=parameters, metric={"name": "f1@5", "goal": "maximize"})
    view = json.loads(runs_view.view_of(stored))
    assert view["orderByKey"].startswith("metrics.`f1_5_") and not view["orderByAsc"]
    assert [name for name in view["selectedColumns"] if name.startswith("params")] == [
        *("params.`lr`", "params.`net.w`", "params.`opt.name`")
    ]


def test_a_view_of_many_long_names_fits_in_a_tag():
    parameters = {f"{'long' * 20}{k}": {"values": [0, 1]} for k in range(100)}
    text = runs_view.view_of(made_up.sweep(parameters=parameters))
    assert len(text) <= 5000 and json.loads(text)["selectedColumns"][0] == "metrics.`val_error`"


def test_every_link_has_something_to_show_from_the_start_and_after_an_upgrade(
    rig, make_loop, store, no_figures
):
    sweep_id, client = rig.submit(toy_spec(x=[0, 1], epochs=1)), MlflowClient(store)
    make_loop(store).tick()
    experiment = rig.sweep(sweep_id).mlflow_experiment_id
    view = client.get_experiment(experiment).tags[runs_view.TAG]
    assert "artifacts" not in schemas.Sweep.of(rig.sweep(sweep_id), "").mlflow_curves_url
    assert "artifacts" not in schemas.Sweep.of(rig.run(sweep_id), "").mlflow_curves_url
    settle(make_loop(store))
    assert "overview.png" in schemas.Sweep.of(rig.sweep(sweep_id), "").mlflow_curves_url

    client.delete_experiment_tag(experiment, runs_view.TAG)
    runs_view.catch_up(orders_for(rig, store))
    assert client.get_experiment(experiment).tags[runs_view.TAG] == view
    shown = json.loads(view)
    runs = client.search_runs([experiment], shown["searchFilter"], order_by=[shown["orderByKey"]])
    assert len(runs) == 2 and runs[0].info.run_name == f"trial {rig.sweep(sweep_id).best.number}"


def test_the_rerun_of_a_tuned_variant_has_its_variants_tag(
    rig, make_loop, store, no_figures, monkeypatch
):
    install(monkeypatch, calling=Calling(study_kinds.problem))
    spec = {"trainer": "calling", "metric": "val_loss", "method": "random", "run_cap": 2}
    spec["parameters"] = {"lr": {"min": 0.001, "max": 0.01}, "epochs": 1, "width": 32}
    spec["variants"] = {"base": None, "wider": {"set": {"width": 64}}}
    sweep_id = rig.run(rig.submit(spec)).id
    settle(make_loop(store))
    reruns = [trial for trial in rig.trials(sweep_id) if trial.is_rerun]
    tags = (MlflowClient(store).get_run(trial.mlflow_run_id).data.tags for trial in reruns)
    named = {(t.params["width"], own["variant"]) for t, own in zip(reruns, tags, strict=True)}
    assert named == {(32, "base"), (64, "wider")}
