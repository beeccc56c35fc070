from dataclasses import replace

import pytest
from pydantic import TypeAdapter

from depthsweep.sweeps.analysis.curves import Curve, curve, curve_axes
from depthsweep.sweeps.domain.errors import BadInput
from depthsweep.sweeps.domain.records import Role
from tests.sweeps.analysis.made_up import grid, sweep, trial


def lines(made):
    return {s.label: [(p.x, p.mean) for p in s.points] for s in made.series}


def test_resnet_is_a_series_over_depth_and_a_baseline_over_p_s():
    trials = [
        trial(0, {"arch": "sresnet", "depth": 20, "p_s": 0.8, "rule": "all"}, [1, 1], [2, 4]),
        trial(1, {"arch": "sresnet", "depth": 10, "p_s": 0.8, "rule": "all"}, [1, 1], [4, 4]),
        trial(2, {"arch": "sresnet", "depth": 10, "p_s": 0.5, "rule": "all"}, [1, 1], [5, 5]),
        trial(3, {"arch": "resnet", "depth": 10}, [1, 1], [6, 6]),
    ]
    by_depth = curve(sweep(), trials, "depth", None)
    assert lines(by_depth) == {
        "arch=resnet": [(10, 6)],
        "arch=sresnet, p_s=0.5": [(10, 5)],
        "arch=sresnet, p_s=0.8": [(10, 4), (20, 3)],
    }
    assert by_depth.baselines == []
    assert by_depth.series[2].points[1].ci95 == pytest.approx((3 - 12.7062, 3 + 12.7062), abs=1e-4)
    by_p_s = curve(sweep(), trials, "p_s", None)
    assert lines(by_p_s) == {
        "arch=sresnet, depth=10": [(0.5, 5), (0.8, 4)],
        "arch=sresnet, depth=20": [(0.8, 3)],
    }
    assert [(b.label, b.mean) for b in by_p_s.baselines] == [("arch=resnet, depth=10", 6)]


@pytest.mark.parametrize("method", ["grid", "bayes"])
@pytest.mark.parametrize("state", ["pruned", "diverged", "failed", "cancelled", "running"])
def test_an_unfinished_trial_is_a_hole_with_its_reason(state, method):
    trials = [trial(0, {"x": 1}, [5]), trial(1, {"x": 2}, [0], state=state, reason="because")]
    made = curve(sweep(method=method), trials, "x", "val_error")
    assert {point.trial for series in made.series for point in series.points} == {0}
    assert [(m.x, m.trial, m.state, m.reason) for m in made.missing] == [(2, 1, state, "because")]


@pytest.mark.parametrize(("goal", "best", "baseline"), [("minimize", 9, 7), ("maximize", 1, 2)])
def test_a_search_picks_by_the_goal_never_by_test_error(goal, best, baseline):
    trials = [
        trial(0, {"arch": "s", "p_s": 0.5, "lr": 0.1}, [1], [9]),
        trial(1, {"arch": "s", "p_s": 0.5, "lr": 0.2}, [2], [1]),
        trial(2, {"arch": "r", "lr": 0.3}, [3], [7]),
        trial(3, {"arch": "r", "lr": 0.4}, [4], [2]),
    ]
    made = curve(sweep(method="bayes", metric={"name": "val_error", "goal": goal}), trials, "p_s")
    assert made.kind == "search"
    assert lines(made) == {
        "complete trials": [(0.5, 9), (0.5, 1)],
        "best by val_error at each p_s": [(0.5, best)],
    }
    assert [(b.label, b.mean) for b in made.baselines] == [
        ("best by val_error with arch=r", baseline)
    ]


def test_reruns_are_no_part_of_a_curve():
    trials = grid()
    rerun = replace(trials[0], number=99, role=Role.RERUN, parent=0)
    assert curve(sweep(), [*trials, rerun], "depth") == curve(sweep(), trials, "depth")


def test_any_json_value_is_its_own_x_and_survives_the_api():
    values = [0, False, "0", None, [1, 2]]
    trials = [trial(i, {"opt": {"v": v}}, [i]) for i, v in enumerate(values)]
    made = curve(sweep(), trials, "opt.v")
    body = TypeAdapter(Curve).dump_python(made, mode="json")
    xs = {point["trial"]: repr(point["x"]) for point in body["series"][0]["points"]}
    assert xs == dict(enumerate(map(repr, values)))


@pytest.mark.parametrize("values", [[0, False], [1, "1"], [0.100001, 0.100002], [{}, {"a": 1}]])
def test_settings_that_look_alike_are_different_series(values):
    trials = [trial(i, {"x": 1, "y": y}, [i]) for i, y in enumerate(values)]
    assert sorted(lines(curve(sweep(), trials, "x")).values()) == [[(1, 0)], [(1, 1)]]


def test_a_default_that_follows_x_does_not_split_the_series():
    trials = [trial(0, {"opt": "adam", "lr": 0.001}, [1]), trial(1, {"opt": "sgd", "lr": 0.1}, [2])]
    assert len(curve(sweep(parameters={"opt": None}), trials, "opt").series) == 1
    assert len(curve(sweep(parameters={"opt": None, "lr": None}), trials, "opt").series) == 2


def test_the_default_metric_is_test_error_when_there_is_or_will_be_one():
    running, done = [trial(0, {"x": 1}, [1], state="running")], [trial(0, {"x": 1}, [1])]
    assert curve(sweep(), running, "x").metric == "test_error"
    assert curve(sweep(), done, "x").metric == "val_error"
    assert curve(sweep(data=None), running, "x").metric == "val_error"
    assert curve(sweep(program="train.py"), running, "x").metric == "val_error"


def test_mistakes_get_a_suggestion_but_no_results_is_no_mistake():
    with pytest.raises(BadInput, match=r"x: .*did you mean 'depth'"):
        curve(sweep(), grid(), "dept")
    with pytest.raises(BadInput, match=r"metric: .*did you mean 'test_error'"):
        curve(sweep(), grid(), "depth", "test_err")
    assert curve(sweep(state="queued"), [], "depth", "test_error").series == []
    first = [trial(0, {"arch": "resnet"}, state="running")]
    assert curve(sweep(state="running", parameters={"p_s": None}), first, "p_s").series == []


def test_axes_are_the_numbers_that_vary_with_the_preferred_first():
    trials = grid(depth=[10], lr=[0.1, 0.2])
    assert curve_axes(trials, ["depth", "lr"]) == ["lr", "p_s"]
    assert curve_axes(grid(depth=[10], p_s=[0.5]), ["depth", "p_s"]) == ["arch"]
