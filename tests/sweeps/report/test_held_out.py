"""`metric.test` names the metric that is quoted beside the goal, and never picks."""

import csv
import io
import json

import pytest

from depthsweep.service.cli import display
from depthsweep.service.presentation import schemas
from depthsweep.sweeps.analysis import scope
from depthsweep.sweeps.analysis.curves import curve
from depthsweep.sweeps.domain.errors import BadInput
from depthsweep.sweeps.report import page
from depthsweep.sweeps.report.exports import Results, export
from depthsweep.sweeps.studies.plan import make_plan
from depthsweep.sweeps.studies.results import effects, finding
from depthsweep.trainers.interface import AFTER_BEST_EPOCH
from tests.support import script_rig
from tests.sweeps.analysis.made_up import sweep, trial

GOAL = {"name": "val_acc", "goal": "maximize", "test": "holdout"}


def scripted(details=None, **metric):
    values = [{"val_acc": [k, k + 0.1], "holdout": [7.0 - k, 7.2 - k]} for k in (0.0, 1.0)]
    trials = [trial(k, {"x": k}, metrics=values[k], details=details or {}) for k in (0, 1)]
    return sweep(trials, data=None, program="train.py", metric=GOAL | metric), trials


def header_of(view, made):
    return next(csv.reader(io.StringIO(export(view, "csv", Results(*made))[0].decode())))


def printed(made, capsys):
    display.print_tables(schemas.Sweep.of(made[0], ""), schemas.Standings.of(*made))
    return capsys.readouterr().out


def test_it_takes_the_place_of_test_error(capsys):
    made = scripted()
    assert curve(*made, "x").metric == effects(*made).metric == "holdout"
    assert made[0].best.number == 1  # Though its held-out result is the worse.
    assert header_of("trials", made)[3:5] == ["val_acc", "holdout"]
    assert header_of("ranking", made).count("holdout") == 1
    for text in (printed(made, capsys), page.render(Results(*made), drawn=[])):
        assert "holdout" in text and "test_error" not in text


@pytest.mark.parametrize(("name", "goal"), [("holdout", "maximize"), ("final_rmse", "minimize")])
def test_it_has_the_goals_direction_unless_its_name_says_otherwise(name, goal):
    assert scope.direction(scripted(test=name)[0], name) == goal


def test_it_breaks_no_tie():
    trials = [trial(k, metrics={"val_acc": [1.0], "val_loss": [2.0 - k]}) for k in (0, 1)]
    assert sweep(trials, metric=GOAL).best.number == 1
    assert sweep(trials, metric=GOAL | {"test": "val_loss"}).best.number == 0


def test_the_finding_says_when_it_was_never_reported():
    said = finding(*scripted(test="hold_out"))
    assert "No trial reported hold_out, which metric.test names; did you mean 'holdout'?" in said
    assert "No trial reported" not in finding(*scripted())


@pytest.mark.parametrize(
    ("keys", "use"),
    [
        ({"metric": GOAL | {"test": "Val/Acc"}}, "a goal"),
        ({"metrics": [GOAL, {"name": "holdout", "goal": "maximize"}]}, "a goal"),
        ({"metric": GOAL, "constraints": {"holdout": {"min": 0}}}, "a constraint"),
        ({"metric": GOAL | {"name": "u", "expression": "acc + holdout"}}, "part of the goal's"),
    ],
)
def test_one_that_would_pick_is_refused(keys, use):
    spec = {"program": "train.py", "parameters": {"x": [1, 2]}} | keys
    with pytest.raises(BadInput, match=f"is {use}.*not held out"):
        make_plan(json.dumps(spec).encode(), datasets=lambda name: None)


def test_a_result_from_another_epoch_than_the_best_is_marked(capsys):
    made = scripted({AFTER_BEST_EPOCH: ["holdout"]}, summary="best")
    for text in (printed(made, capsys), page.render(Results(*made), drawn=[])):
        assert text.count(" †") >= 2 and "from the epoch at which the goal was best" in text
    assert header_of("ranking", made)[-1] == header_of("trials", made)[-1] == "not_of_best_epoch"
    assert "†" not in printed(scripted(summary="best"), capsys)


def test_a_script_may_spell_it_otherwise(rig, tmp_path):
    (project := tmp_path / "project").mkdir()
    (project / "train.py").write_text(
        "print('epoch=1 val_acc=0.5')\nprint('Final Hold Out: 0.25')\n"
    )
    metric = GOAL | {"test": "final_hold_out"}
    spec = {"program": "train.py", "metric": metric, "parameters": {"x": 1}}
    trials, _ = script_rig.run(rig, script_rig.plan(rig, spec, project))
    assert trials[0].metrics["final_hold_out"] == [0.25]
