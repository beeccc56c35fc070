import csv
import io

import pytest

from depthsweep.sweeps.analysis.gradients import gradient_curve
from depthsweep.sweeps.report.exports import Results, export, telling_curves
from depthsweep.sweeps.report.files import named_curves
from tests.sweeps.analysis.made_up import grid, sweep, trial


def logged(number, depth, norms, **fields):
    metrics = {f"grad_norm/{block}": values for block, values in norms.items()}
    return trial(number, {"depth": depth}, metrics=metrics | {"val_error": [1, 2]}, **fields)


TRIALS = [
    logged(0, 6, {1: [1, 4]}),
    logged(1, 24, {10: [5, 5], 2: [0.1, 0.4], "x": [7, 7]}),
    logged(2, 8, {1: [9, 9]}, state="pruned"),
]


def rows(view, trials):
    content, _ = export(view, "csv", Results(sweep(), trials))
    return list(csv.DictReader(io.StringIO(content.decode())))


def test_each_complete_trial_is_a_line_over_its_blocks_in_order():
    assert [
        (r["series"], r["block"], round(float(r["mean"]), 9)) for r in rows("gradients", TRIALS)
    ] == [
        ("trial 1: depth=24", "2", 0.2),
        ("trial 1: depth=24", "10", 5),
        ("trial 0: depth=6", "1", 2),
    ]


def test_the_curve_is_shown_unasked_but_only_when_logged():
    assert "grad_norm_vs_block" in named_curves(sweep(), TRIALS, ["depth"])
    assert telling_curves(Results(sweep(), TRIALS))[-1].data.metric == "grad_norm"
    assert list(named_curves(sweep(), grid(p_s=[1]), ["depth"])) == ["error_vs_depth"]


def test_a_sweep_judged_on_training_error_also_shows_that():
    judged = sweep(metric={"name": "train_error", "goal": "minimize"})
    curves = named_curves(judged, grid(p_s=[1]), ["depth"])
    assert list(curves) == ["error_vs_depth", "train_error_vs_depth"]


def test_the_table_of_replicates_has_a_row_for_each_seed():
    trials = [
        trial(0, {"depth": 6, "p_s": 0.5}, [1, 2], [3, 4], seeds=[7, 9], seconds=10),
        trial(1, {"depth": 8}, [5], state="pruned"),
    ]
    assert [list(row.values()) for row in rows("replicates", trials)] == [
        ["0", "complete", "6", "0.5", "7", "5.0", "1", "3"],
        ["0", "complete", "6", "0.5", "9", "5.0", "2", "4"],
        ["1", "pruned", "8", "", "0", "0.0", "", ""],
    ]


@pytest.mark.parametrize(
    ("norms", "mean", "interval"),
    [
        ([0.1, 1, 10], 1, (10**-2.48414, 10**2.48414)),  # t = 4.30265, over the root of 3
        ([0, 1, 10], 0, None),
        ([1e-40, 1e40], 1, None),
    ],
)
def test_a_gradients_interval_is_that_of_the_logarithms(norms, mean, interval):
    trials = [logged(0, 6, {1: norms, 2: [1] * len(norms)})]
    point = gradient_curve(trials).series[0].points[0]
    assert point.mean == pytest.approx(mean)
    assert point.ci95 == (interval and pytest.approx(interval, rel=1e-4))
    assert b"Geometric mean" in export("gradients", "svg", Results(sweep(), trials))[0]


def test_a_users_own_gradient_metric_has_an_ordinary_mean():
    trials = [trial(i, {"block": i}, metrics={"grad_norm": [1, 2 + i]}) for i in range(2)]
    svg, _ = export("curves", "svg", Results(sweep(), trials), x="block", metric="grad_norm")
    assert b"Mean of 2 seeds" in svg
