"""The values 1 and 1.0 make two trials, and every view of the results keeps them apart."""

from xml.etree import ElementTree

import pytest

from depthsweep.sweeps.analysis.curves import curve
from depthsweep.sweeps.analysis.heatmap import heatmap
from depthsweep.sweeps.analysis.parameters import distinct, varied
from depthsweep.sweeps.report.exports import Results, export
from depthsweep.sweeps.report.files import curve_metrics
from depthsweep.sweeps.spec.values import identity
from tests.sweeps.analysis.made_up import sweep, trial

TRIALS = [
    trial(0, {"max_features": 1, "trees": 10}, [9.0]),
    trial(1, {"max_features": 1.0, "trees": 10}, [4.0]),
    trial(2, {"max_features": 1, "trees": 20}, [8.0]),
    trial(3, {"max_features": 1.0, "trees": 20}, [3.0]),
]


def test_the_text_that_seeds_stored_searches_is_fixed():
    assert identity({"b": 1.0, "a": [1, True, "é"]}) == '{"a": [1, true, "\\u00e9"], "b": 1.0}'


def test_values_sort_by_size_and_differ_by_type():
    assert repr(distinct([True, "1", 10, 1.0, 2, 1, 1])) == "[1, 1.0, 2, 10, '1', True]"
    assert varied([one.params for one in TRIALS[:2]]) == ["max_features"]


def test_each_has_its_own_series():
    series = curve(sweep(), TRIALS, "trees", "val_error").series
    assert {one.label: [point.mean for point in one.points] for one in series} == {
        "max_features=1": [9, 8],
        "max_features=1.0": [4, 3],
    }


def test_each_has_its_own_best_trial_in_a_search():
    _, best = curve(sweep(method="random"), TRIALS, "max_features", "val_error").series
    assert [point.trial for point in best.points] == [2, 3]


def test_each_has_its_own_column():
    found = heatmap(sweep(), TRIALS, "max_features", "trees", "val_error")
    assert found.columns == ["1", "1.0"]
    assert [cell.mean for cell in found.cells] == [9, 8, 4, 3]


@pytest.mark.parametrize("view", ["curves", "parallel"])
def test_each_has_its_own_tick(view):
    svg, _ = export(view, "svg", Results(sweep(), TRIALS), x="max_features")
    assert {"1", "1.0"} <= set(ElementTree.fromstring(svg).itertext())


def test_they_never_share_a_step_in_mlflow():
    assert not [key for key, *_ in curve_metrics(sweep(), TRIALS, []) if "vs_max_features" in key]
