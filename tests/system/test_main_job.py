"""A sweep from POST to MLflow, through the real API, Ray, Optuna and MLflow server."""

import os

import httpx
import pytest

from depthsweep.service.api.sweeps import EXAMPLE
from tests.support.checks import assert_mirrored, assert_undisturbed, mlflow_points, tags_of
from tests.support.stack import toy_spec

GRID = """
name: main job
dataset: digits
parameters:
  arch: [sresnet, resnet]
  depth: [8, 10]
  p_s: [0.5, 1.0]
  width: 8
  lr: 3e-3
  epochs: 2
seeds: 2
max_concurrent: 2
"""


@pytest.fixture(scope="module")
def grid(service):
    # What curl sends when it is not told a content type.
    headers = {"Content-Type": "application/x-www-form-urlencoded"}
    answer = service.http.post("/sweeps", content=GRID, headers=headers)
    assert answer.status_code == 201
    assert answer.headers["Location"] == f"/sweeps/{answer.json()['id']}"
    service.finish(answer.json()["id"])
    return service.mirrored(answer.json()["id"])


def test_the_mirror_has_the_usual_priority_so_that_training_cannot_starve_it(service, grid):
    assert {process.nice() for process in service.processes("mirror.process")} == {os.nice(0)}


def test_a_grid_trains_each_point_once_and_picks_by_validation(service, grid):
    trials = list(service.client.trials(grid.id))
    points = {(t.params["arch"], t.params["depth"], t.params.get("p_s")) for t in trials}
    assert len(trials) == len(points) == grid.counts["complete"] == 6
    assert ("resnet", 8, None) in points
    assert len({tuple(trial.seeds) for trial in trials}) == 1
    least = min(trial.metrics["val_error"].mean for trial in trials)
    assert grid.best.metrics["val_error"].mean == pytest.approx(least)
    assert grid.best.metrics["test_error"].mean < 50
    assert sum(trial.has_model for trial in trials) == 3
    assert grid.best.has_model


def test_curves_come_as_json_and_as_files(service, grid):
    path = f"/sweeps/{grid.id}/curves"
    curve = service.http.get(path, params={"x": "depth", "metric": "test_error"}).json()
    assert len(curve["series"]) == 3
    for series in curve["series"]:
        assert [(point["x"], point["n"]) for point in series["points"]] == [(8, 2), (10, 2)]
    assert service.http.get(path, params={"x": "p_s", "format": "png"}).content[1:4] == b"PNG"
    assert service.http.get(path, params={"x": "depht"}).status_code == 422


def test_mlflow_has_the_trials_and_both_curves(service, grid):
    runs = assert_mirrored(service, grid.id)
    best = runs[grid.best.mlflow_run_id]
    assert tags_of(best, "params")["depth"] == str(grid.best.params["depth"])
    assert tags_of(best)["data_fingerprint"] == grid.data.fingerprint
    assert tags_of(best)["device"].startswith("cpu")
    assert tags_of(best)["versions.torch"]
    for name in ("train_error", "test_error"):
        last = mlflow_points(service, grid.best.mlflow_run_id, name)[-1]
        assert last == (2, pytest.approx(grid.best.metrics[name].mean))

    keys = tags_of(runs[grid.mlflow_run_id], "metrics")
    for stem, steps in (("error_vs_depth", [8, 10]), ("error_vs_p_s", [500, 1000])):
        key = next(key for key in keys if key.startswith(stem))
        assert [step for step, _ in mlflow_points(service, grid.mlflow_run_id, key)] == steps
        for suffix in ("png", "csv"):
            query = {"run_id": grid.mlflow_run_id, "path": f"curves/{stem}.{suffix}"}
            assert httpx.get(f"{service.mlflow_url}/get-artifact", params=query).is_success


def test_bayes_prunes_on_the_mean_and_reuses_its_workers(service):
    stopping = {"type": "hyperband", "min_iter": 1, "eta": 2}
    top = {"method": "bayes", "run_cap": 16, "seeds": 2, "early_terminate": stopping}
    spec = toy_spec(x={"min": -2.0, "max": 2.0}, epochs=5, top=top | {"max_concurrent": 2})
    sweep = service.run(spec)
    trials = assert_undisturbed(service, sweep.id)
    assert len(trials) == 16
    pruned = [trial for trial in trials if trial.state == "pruned"]
    assert pruned
    assert all(trial.reason and "test_error" not in trial.metrics for trial in pruned)
    assert sweep.best.state == "complete"
    assert len({trial.details["pid"] for trial in trials}) <= 2
    assert_mirrored(service, sweep.id)


def test_the_example_in_the_api_docs_is_accepted(service):
    operation = service.http.get("/openapi.json").json()["paths"]["/sweeps"]["post"]
    content = operation["requestBody"]["content"]
    assert content["application/json"]["example"] == EXAMPLE
    assert service.client.plan(EXAMPLE).trials == 4
    assert service.client.plan(content["application/yaml"]["example"]).trials == 4
