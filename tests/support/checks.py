"""What must hold of any ended sweep, whatever was done to it on the way."""

import json
import sys
from statistics import fmean

import pytest

from depthsweep.trainers.interface import Context
from tests.support.stack import TOY

sys.path.append(str(TOY))

STATUS = {"complete": "FINISHED", "pruned": "FINISHED", "cancelled": "KILLED"}


def undisturbed(trainer, params, seeds, data=None):
    """Each epoch's metrics from the trainer run bare, the final ones laid over the last."""
    training = trainer.start(params, Context(seeds=tuple(seeds), data=data, log=lambda _: None))
    epochs = [training.train_epoch() for _ in range(params["epochs"])]
    epochs[-1] |= training.finish()
    training.close()
    return epochs


def assert_undisturbed(stack, sweep_id, trainer=None, data=None):
    from toy_trainer import ToyTrainer

    trials = list(stack.client.trials(sweep_id))
    assert [trial.number for trial in trials] == list(range(len(trials)))
    searched = [json.dumps(t.params, sort_keys=True) for t in trials if t.confirms is None]
    assert len(set(searched)) == len(searched), "a point was trained twice"
    for trial in trials:
        assert trial.state in ("complete", "pruned"), trial
        params = trial.params | ({} if trainer else {"sleep": 0})
        expected = undisturbed(trainer or ToyTrainer(), params, trial.seeds, data)
        history = list(stack.client.history(sweep_id, trial.number))
        assert [epoch.epoch for epoch in history] == list(range(1, trial.epochs_done + 1))
        got = [{name: m.values for name, m in epoch.metrics.items()} for epoch in history]
        assert got == (expected if trial.state == "complete" else expected[: len(got)])
        assert {name: m.values for name, m in trial.metrics.items()} == got[-1]
    return trials


def mlflow_runs(stack, sweep):
    experiment = stack.mlflow("GET", "runs/get", params={"run_id": sweep.mlflow_run_id})
    query = {"experiment_ids": [experiment["run"]["info"]["experiment_id"]], "max_results": 1000}
    return {r["info"]["run_id"]: r for r in stack.mlflow("POST", "runs/search", json=query)["runs"]}


def mlflow_points(stack, run_id, key):
    query = {"run_id": run_id, "metric_key": key, "max_results": 10000}
    points = stack.mlflow("GET", "metrics/get-history", params=query).get("metrics", [])
    return sorted((int(point["step"]), point["value"]) for point in points)


def tags_of(run, kind="tags"):
    return {entry["key"]: entry.get("value", "") for entry in run["data"].get(kind, [])}


def assert_mirrored(stack, sweep_id, metric="val_error"):
    """MLflow has each run and each point exactly once, and no run is left running."""
    sweep = stack.mirrored(sweep_id)
    trials = list(stack.client.trials(sweep_id))
    runs = mlflow_runs(stack, sweep)
    assert set(runs) == {sweep.mlflow_run_id, *(trial.mlflow_run_id for trial in trials)}
    assert len(runs) == len(trials) + 1
    summary = runs[sweep.mlflow_run_id]
    assert summary["info"]["status"] not in ("RUNNING", "SCHEDULED")
    assert "results_error" not in tags_of(summary)
    for trial in trials:
        run = runs[trial.mlflow_run_id]
        assert run["info"]["status"] == STATUS.get(trial.state, "FAILED")
        assert tags_of(run)["reason"] == (trial.reason or "")
        assert tags_of(run)["mlflow.parentRunId"] == sweep.mlflow_run_id
        history = [e for e in stack.client.history(sweep_id, trial.number) if metric in e.metrics]
        expected = [(e.epoch, pytest.approx(fmean(e.metrics[metric].values))) for e in history]
        final = trial.metrics.get(metric)
        if history and final and final.values != history[-1].metrics[metric].values:
            # A script's curve is its first seed's. The mean of all seeds comes one step later.
            expected.append((history[-1].epoch + 1, pytest.approx(fmean(final.values))))
        points = mlflow_points(stack, trial.mlflow_run_id, metric)
        assert points == expected, f"trial {trial.number} has {points} in MLflow, not {expected}"
    return runs
