"""Scripts on a real cluster: over HTTP from the operator's folder, and under `depthsweep run`."""

import json
import subprocess
from pathlib import Path

import psutil
import pytest

from tests.support.checks import assert_mirrored, mlflow_points, tags_of
from tests.support.stack import COMMAND, environment, eventually
from tests.trainers.script.scripts import FAMILY, WALKER, assert_ended, pids_in, write_script

EXAMPLE = Path(__file__).parents[2] / "examples" / "pytorch_script"


def test_a_file_outside_the_folder_of_programs_is_refused(service):
    for params in ({}, {"dry_run": True}):
        answer = service.http.post("/sweeps", json={"program": __file__}, params=params)
        assert answer.status_code == 422
        assert "folder has no program" in answer.json()["errors"][0]["message"]


def test_run_takes_a_wandb_file_and_a_plain_pytorch_script(tmp_path):
    command = [*COMMAND, "run", EXAMPLE / "sweep.yaml", "--json", "--set", "run_cap=1"]
    done = subprocess.run(
        command, cwd=tmp_path, env=environment(gpus=0), capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 0, done.stderr
    best = json.loads(done.stdout)["best"]
    assert (best["epochs_done"], best["has_model"]) == (8, True)
    assert best["metrics"]["test_accuracy"]["mean"] > 85


@pytest.fixture(scope="module")
def server(service, programs):
    write_script(programs / "family.py", FAMILY)
    (programs / "ray.py").write_text("raise SystemExit('a worker imported a file of the user')")
    return service


def test_a_script_gets_seeds_curves_and_mlflow_with_its_code_as_submitted(server, programs):
    script = write_script(programs / "walk.py", WALKER + "    print(os.environ)\n")
    spec = {"program": "walk.py", "parameters": {"x": [1, 2, 3], "epochs": 3}, "seeds": 2}
    sweep = server.client.submit(spec | {"metric": {"goal": "maximize"}, "max_concurrent": 1})
    script.write_text("changed(")
    assert server.finish(sweep.id).best.params["x"] == 3
    curve = server.http.get(f"/sweeps/{sweep.id}/curves?x=x&metric=val_error").json()
    assert [(p["x"], p["n"]) for p in curve["series"][0]["points"]] == [(1, 2), (2, 2), (3, 2)]
    best = server.mirrored(sweep.id).best
    result = best.metrics["val_error"]
    points = mlflow_points(server, best.mlflow_run_id, "val_error")
    assert [step for step, _ in points] == [1, 2, 3, 4]
    assert [value for _, value in points[2:]] == pytest.approx([result.values[0], result.mean])
    log = server.http.get(f"/sweeps/{sweep.id}/trials/0/logs").text
    assert "DEPTHSWEEP_SEED" in log
    assert "token" not in log.lower()


def test_what_a_script_gives_to_mlflow_shows_on_its_trials_run_alone(server, programs):
    body = """
        import mlflow
        mlflow.set_experiment("mine")
        mlflow.log_param("kind", "ridge")
        for step in range(1, 2001):
            mlflow.log_metric("loss", 1 / step, step=step)
            if step % 1000 == 0:
                mlflow.log_metric("val_error", step, step=step)
    """
    write_script(programs / "logging_to_mlflow.py", body)
    sweep_id = server.run({"program": "logging_to_mlflow.py"}).id
    run_id = server.client.trial(server.mirrored(sweep_id).id, 0).mlflow_run_id
    assert tags_of(assert_mirrored(server, sweep_id)[run_id])["logged.kind"] == "ridge"
    points = mlflow_points(server, run_id, "steps/loss")
    assert (len(points), points[0], points[-1]) == (1500, (1, 1), (2000, 1 / 2000))
    (series,) = server.client.steps(sweep_id, 0, points=2)
    assert (series.name, series.steps, series.total) == ("loss", [1, 2000], 2000)
    assert 0 < series.seconds[0] < series.seconds[1]
    experiments = server.mlflow("POST", "experiments/search", json={"max_results": 1000})
    assert "mine" not in [one["name"] for one in experiments["experiments"]]


def test_no_process_outlives_pruning_a_pause_a_dead_worker_or_a_cancel(server):
    spec = {"program": "family.py", "parameters": {"x": [0, 1]}, "early_terminate": "hyperband"}
    sweep_id = server.client.submit(spec | {"max_concurrent": 1}).id

    def family(trial, start):
        path, at = f"/sweeps/{sweep_id}/trials/{trial}/logs", slice(2 * start, 2 * start + 2)
        return eventually(lambda: pids_in(server.http.get(path).text)[at], "the script to start")

    first = family(0, 0)
    server.http.patch(f"/sweeps/{sweep_id}", json={"max_concurrent": 2}).raise_for_status()
    assert_ended(family(1, 0))
    server.until(sweep_id, lambda sweep: sweep.counts["pruned"] == 1)

    psutil.Process(first[0]).parent().kill()
    assert_ended(first)

    second = family(0, 1)
    server.http.post(f"/sweeps/{sweep_id}/pause?now=true").raise_for_status()
    server.until(sweep_id, lambda sweep: sweep.state == "paused")
    assert_ended(second)

    server.http.post(f"/sweeps/{sweep_id}/resume").raise_for_status()
    third = family(0, 2)
    folder = Path(psutil.Process(third[0]).environ()["DEPTHSWEEP_CHECKPOINT_DIR"])
    assert folder.is_dir()
    server.http.post(f"/sweeps/{sweep_id}/cancel").raise_for_status()
    assert_ended(third)
    eventually(lambda: not folder.exists(), "the trial's files to go", timeout=60)
    assert [epoch.epoch for epoch in server.client.history(sweep_id, 0)] == [1]
