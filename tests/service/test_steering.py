"""Steering, the front and `warm_start` files, from the commands through the routes."""

import json

import pytest
from fastapi.testclient import TestClient
from typer.testing import CliRunner

from depthsweep.service.api.deps import Service
from depthsweep.service.cli.main import app
from depthsweep.service.client import Client, connection
from depthsweep.service.runtime.app import create_app
from depthsweep.service.supervisor.supervisor import Supervisor
from tests.support.stack import toy_spec

SEARCH = {"method": "auto", "run_cap": 4}


@pytest.fixture
def cli(rig, monkeypatch, tmp_path):
    outside = rig.settings.model_copy(update={"ray_address": "127.0.0.1:1"})
    served = create_app(Service(outside, rig.db, Supervisor(outside, rig.db)))
    monkeypatch.setattr(
        connection.httpx, "Client", lambda **_: TestClient(served, base_url="http://127.0.0.1")
    )
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: CliRunner().invoke(app, list(map(str, arguments)))


def test_steer_and_stop(rig, cli):
    sweep_id = rig.submit(toy_spec(x={"min": 0, "max": 1}, epochs=[3, 4], top=SEARCH))
    driver = rig.driver(sweep_id).rounds(1)
    assert "is pruned (Stopped at epoch 1: by request)" in cli("stop", sweep_id, 1).stdout
    changes = "x.min=2", "x.max=3e0", "epochs=[1]", "--try", "{x: 9}"
    assert "9.0 is not among the values of x" in cli("steer", sweep_id, *changes).stderr
    driver.finish()
    tried, *drawn = (trial.params for trial in rig.trials(sweep_id)[2:])
    assert tried["x"] == 9 and [(int(one["x"]), one["epochs"]) for one in drawn] == [(2, 1)] * 2
    report = Client().report(sweep_id)
    assert "Trial 1 was stopped." in report and "Added to try_first: x=9." in report
    assert Client().sweep(sweep_id).amendments[0].new == 1


@pytest.mark.parametrize("seeds", [1, {"min": 2, "max": 3}])
def test_a_grid_that_auto_picked_can_be_steered_to_a_range(rig, cli, seeds):
    sweep_id = rig.submit(toy_spec(x=[0.1, 0.2], top={"method": "auto", "seeds": seeds}))
    assert rig.run(sweep_id).spec["method"] == "auto"
    assert cli("steer", sweep_id, "x=[0.1,0.2,0.3]").exit_code == 0
    assert rig.run(sweep_id).spec["auto_picked"] == "grid"

    to_a_range = "steer", sweep_id, "x.min=2", "x.max=3"
    assert "set run_cap" in cli(*to_a_range).stderr
    assert "now searches adaptively" in cli(*to_a_range, "--run-cap", 6).stderr
    sweep = rig.run(sweep_id)
    assert (sweep.state, sweep.spec["auto_picked"]) == ("finished", None)
    tried = [trial.params["x"] for trial in rig.trials(sweep_id) if trial.confirms is None]
    assert tried[:3] == [0.1, 0.2, 0.3] and [int(x) for x in tried[3:]] == [2, 2, 2]
    assert "auto went from a grid to an adaptive search." in Client().report(sweep_id)


@pytest.mark.parametrize(
    ("arguments", "why"),
    [
        ([], "say what to change"),
        (["x"], "write NAME=VALUES"),
        (["x=[1,"], "x: "),
        (["x.min=5"], "min is above max"),
        (["y=1"], "not among the sweep's parameters"),
        (["--try", "1"], "should map parameters"),
    ],
)
def test_a_wrong_change_changes_nothing(rig, cli, arguments, why):
    sweep_id = rig.submit(toy_spec(x={"min": 0, "max": 1}, top=SEARCH))
    before, done = rig.sweep(sweep_id), cli("steer", sweep_id, *arguments)
    assert (done.exit_code, rig.sweep(sweep_id)) == (2, before) and why in done.stderr


def test_the_front_is_feasible(rig, cli):
    spec = toy_spec(x=[0.3, 1, 2], top={"constraints": {"val_error": {"min": 0.5}}})
    sweep = rig.run(rig.submit(spec))
    assert [trial.params["x"] for trial in Client().front(sweep.id)] == [1]


def test_submit_sends_the_table_and_a_rerun_keeps_it(cli, tmp_path):
    (tmp_path / "runs.csv").write_text("x,private,val_error\n0.5,note,1\n")
    spec = toy_spec(x={"min": 0, "max": 1}, top=SEARCH | {"warm_start": "runs.csv"})
    (tmp_path / "spec.json").write_text(json.dumps(spec))
    sweep = json.loads(cli("submit", "spec.json", "--json").stdout)
    (source,) = sweep["spec"]["warm_start"]
    assert (source["name"], source["table"].split()) == ("runs.csv", ["x,val_error", "0.5,1"])
    (tmp_path / "runs.csv").unlink()
    assert Client().rerun(sweep["id"]).spec == sweep["spec"]
    assert "runs.csv is not at" in cli("submit", "spec.json").stderr
