"""Metrics mean what the user means: whole sweeps, through the ledger and the runner."""

import pytest

from depthsweep.sweeps.domain.jobs import STOPS_NEXT
from depthsweep.sweeps.ledger import control
from tests.service.test_scripts_as_they_are import CASES, Swept, case, project, swept
from tests.support.rig import outcome
from tests.support.script_rig import log_of, plan, submitted

__all__ = ["case", "project", "swept"]


def results(done, name):
    return [done.final(trial.number)[name] for trial in done.trials]


def test_an_accuracy_is_maximized(case):
    assert case("goal-left-out").sweep.best.metrics["val_acc"] == [0.91]


def test_a_marked_value_is_read(case):
    assert case("marked-value").history() == [0.9, 0.5, 0.25]


def test_runs_that_end_where_they_would_be_stopped_are_complete(case):
    assert results(case("pruned-at-the-end"), "test_acc") == [0.9] * 4


def test_a_run_that_marks_itself_as_failed_has_failed(case):
    good, bad = case("finish-exit-code").trials
    assert (good.state, bad.state) == ("complete", "failed")
    assert bad.reason.endswith("wandb.finish(exit_code=1): MemoryError: out of memory")


def test_folds_in_one_script_are_averaged(case):
    done = case("folds-in-script")
    assert results(done, "val_acc") == pytest.approx([0.8, 1.7 / 3])
    assert "mean of the 3 runs" in done.finding


def test_echoed_settings_are_no_metrics(case):
    assert case("echoed-config").final() == {"train_loss": 1.8, "val_loss": 2.8}


def test_thousands_are_read(case):
    assert results(case("constraint-thousands"), "n_params") == [160_000, 2_560_000]


def test_the_goal_is_read_from_a_file(case):
    assert results(case("json-only"), "val_loss") == [0.5, 0.25]


def test_wandbs_config_file_has_values(case):
    assert results(case("wandb-config-file"), "val_loss") == [0.05, 0.1]


def test_one_last_episode_does_not_decide(rig, case):
    assert "last report of episode_return is too noisy to rank by" in case("last-episode").finding
    folder, keys = CASES / "last-episode", ["metric.summary=mean", "metric.window=10"]
    done = Swept(rig, plan(rig, (folder / "sweep.yaml").read_bytes(), folder, overrides=keys))
    assert results(done, "episode_return") == [24, 56]


def test_a_goal_of_batches_is_ranked_by_its_mean_with_no_setting(swept):
    source = """
        import sys
        level = float(sys.argv[1].split("=")[1])
        for step in range(200):
            print(f"step={step} loss={level + (-1) ** (step + level)}")
    """
    done = swept(source, metric="loss", parameters={"level": [1, 2]})
    assert results(done, "loss") == [1, 2]
    assert "the mean of its last 10% of reports" in done.finding


def test_an_mlflow_run_that_ends_as_failed_has_failed(swept):
    source = """
        import mlflow, sys
        with mlflow.start_run():
            mlflow.log_metric("val_loss", len(sys.argv))
            mlflow.end_run("FAILED")
    """
    assert "MLflow's status FAILED" in swept(source).trials[0].reason


TRAINS = """
    import sys, time
    k = float(sys.argv[1].split("=")[1])
    for epoch in range(1, {epochs} + 1):
        for batch in range({batches}):
            print(f"loss={{batch}}")
        time.sleep({seconds} if epoch > 1 and k > 1 else 0)
        print(f"Epoch {{epoch}}{total} val_loss={{k + 1 / epoch}}")
    time.sleep(0.6 * (k > 1))
    print("test_acc=0.9")
"""
STOPS = {"early_terminate": {"type": "hyperband", "min_iter": 1}, "parameters": {"k": [1, 2]}}


def test_a_slow_test_after_the_last_epoch_is_waited_for(swept):
    done = swept(TRAINS.format(epochs=1, batches=3, seconds=0, total=""), **STOPS)
    assert results(done, "test_acc") == [0.9, 0.9]
    assert STOPS_NEXT not in done.trials[1].details


@pytest.mark.parametrize(("seconds", "total"), [(0.5, ""), (600, "/5")])
def test_a_run_that_goes_on_is_pruned_where_it_fell_behind(swept, seconds, total):
    done = swept(TRAINS.format(epochs=5, batches=0, seconds=seconds, total=total), **STOPS)
    assert done.outcomes == [("complete", 5, [1.2]), ("pruned", 1, [3])]
    assert done.trials[1].reason.startswith("Stopped at epoch 1")


def test_a_run_is_pruned_as_soon_as_its_next_epoch_begins(swept):
    source = TRAINS.format(epochs=5, batches=3, seconds=600, total="")
    source = source.replace(
        "        for batch", "        time.sleep(0.5 * (k > 1))\n        for batch"
    )
    assert swept(source, **STOPS).outcomes[1] == ("pruned", 1, [3])


def test_a_file_is_followed_while_the_script_runs_and_its_stale_rows_are_not_read(swept, project):
    source = """
        import sys, time
        k = float(sys.argv[1].split("=")[1])
        for epoch in (1, 2):
            with open("log.csv", "a") as file:
                print(f"{epoch},{k / epoch}", file=file)
        print("val_loss=7")
        time.sleep(600 * (k > 1))
    """
    project(source).with_name("log.csv").write_text("epoch,val_loss\n1,0.01\n")
    done = swept(source, **STOPS, metric={"name": "val_loss", "file": "log.csv"})
    assert (done.history(), done.outcomes[1]) == ([1, 0.5], ("pruned", 1, [2]))


def test_a_paused_run_counts_each_row_of_its_file_once(rig, project):
    source = """
        import json, os, pathlib, sys, time
        state, log = pathlib.Path(os.environ["DEPTHSWEEP_CHECKPOINT_DIR"], "s"), pathlib.Path("m")
        resumes = state.exists()
        state.write_text(sys.argv[1])
        with log.open("a") as file:
            print(json.dumps({"val_loss": 1 if resumes else 3}), file=file)
        time.sleep(0 if resumes else 600)
    """
    spec = project(source, metric={"name": "val_loss", "file": "m", "summary": "mean"})
    with submitted(rig, plan(rig, spec.read_bytes(), spec.parent)) as sweep_id:
        driver = rig.driver(sweep_id).rounds(1)
        control.pause(rig.db, sweep_id)
        driver.finish()
        control.resume(rig.db, sweep_id)
        rig.run(sweep_id)
    (trial,) = rig.trials(sweep_id)
    assert (trial.epochs_done, trial.metrics) == (2, {"val_loss": [2]}), log_of(rig, sweep_id)


def test_a_trainers_goal_is_an_expressions_mean_even_after_a_crash(rig):
    metric = {"name": "cost", "expression": "2 * val_error + x", "summary": "mean", "window": 3}
    spec = {"trainer": "toy", "seeds": 2, "metric": metric, "parameters": {"x": 1, "epochs": 5}}
    rig.driver(sweep_id := rig.submit(spec)).rounds(4).die()
    rig.run(sweep_id)
    ((*_, final),), epochs = outcome(rig, sweep_id)
    last = [[2 * epoch[2]["val_error"][seed] + 1 for epoch in epochs[2:]] for seed in (0, 1)]
    assert final["cost"] == pytest.approx([sum(values) / 3 for values in last])
