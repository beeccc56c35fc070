import csv
import io

import pytest
from PIL import Image

from depthsweep.sweeps.report.files import curve_files, curve_metrics
from tests.sweeps.analysis.made_up import grid, search, sweep, trial

AXES = ["depth", "p_s"]


def by_key(metrics):
    found = {}
    for key, step, value in metrics:
        assert isinstance(step, int)
        assert step not in found.setdefault(key, {})
        found[key][step] = value
    return found


def test_both_curves_come_as_png_and_csv():
    trials = grid(depth=[10, 20], p_s=[0.5, 1.0], states={1: "diverged"})
    files = curve_files(sweep(name="$x^$"), trials, AXES)
    assert set(files) == {f"curves/error_vs_{x}.{kind}" for x in AXES for kind in ("png", "csv")}
    assert Image.open(io.BytesIO(files["curves/error_vs_depth.png"])).width > 1000
    rows = csv.DictReader(io.StringIO(files["curves/error_vs_p_s.csv"].decode()))
    rows = {int(row["trial"]): row for row in rows}
    assert len(rows) == 6
    assert float(rows[0]["mean"]) == pytest.approx(sum(trials[0].metrics["test_error"]) / 3)
    assert [rows[1][name] for name in ("mean", "state", "reason")] == [
        "",
        "diverged",
        trials[1].reason,
    ]
    assert (rows[4]["series"], rows[4]["p_s"]) == ("arch=resnet, depth=10", "")


def test_steps_are_thousandths_a_baseline_is_level_and_a_fixed_depth_has_no_curve():
    trials = [
        trial(0, {"depth": 10, "p_s": 0.1 + 0.2}, [0], [1]),
        trial(1, {"depth": 10, "p_s": 1}, [0], [2]),
        trial(2, {"depth": 10}, [0], [3]),
    ]
    assert by_key(curve_metrics(sweep(), trials, AXES)) == {
        "error_vs_p_s": {300: 1, 1000: 2},
        "error_vs_p_s/no p_s": {300: 3, 1000: 3},
    }


@pytest.mark.parametrize("method", ["grid", "bayes"])
@pytest.mark.parametrize("values", [[1e-5, 1e-4], ["a", "b"], [False, True], [1, 1e30]])
def test_an_axis_without_integer_steps_is_left_out(values, method):
    trials = [trial(i, {"x": value}, [1]) for i, value in enumerate(values)]
    assert curve_metrics(sweep(method=method), trials, []) == []


def test_a_long_search_keeps_its_curve_with_the_best_trial_at_each_step():
    trials = [
        *search(300),
        trial(300, {"p_s": 0.5001}, [0], [77]),
        trial(301, {"p_s": 0.5}, [9], [0]),
    ]
    found = by_key(curve_metrics(sweep(method="bayes"), trials, ["p_s"]))
    assert found["error_vs_p_s/best by val_error at each p_s"][500] == 77


def test_users_names_give_distinct_keys_that_mlflow_accepts_and_safe_files():
    from mlflow.utils.validation import _validate_metric_name

    values = ["a/../b", "a?..?b", "..", "é" * 400, "", "x" * 400, "x" * 401]
    trials = [
        trial(i, {"../n": i, "..\\n": -i, "y": y}, metrics={"../acc %": [1]})
        for i, y in enumerate(values)
    ]
    made = sweep(
        metric={"name": "../acc %", "goal": "maximize"}, parameters={"y": {"values": values}}
    )
    keys = by_key(curve_metrics(made, trials, ["../n"]))
    assert len(keys) == 2 * len(values)
    for key in keys:
        _validate_metric_name(key)
    assert set(curve_files(made, trials[:2], ["../n", "..\\n"])) == {
        f"curves/_acc__vs__n{copy}.{kind}" for copy in ("", "-2") for kind in ("png", "csv")
    }
