import pytest
from mlflow.utils.validation import _validate_metric_name

from depthsweep.sweeps.domain.records import Epoch, Trial
from depthsweep.sweeps.domain.states import TrialState
from depthsweep.sweeps.mirror import entries

NAMES = ["val/acc", "acc@1", "acc#1", "../x", "/", "a//b", "a/", "", "é", "x" * 400, "a:b", "a/./b"]


@pytest.mark.parametrize("name", NAMES)
def test_any_name_becomes_a_key_that_mlflow_takes(name):
    _validate_metric_name(entries.safe_key(name))


def test_keys_stay_apart_and_good_names_stay_as_they_are():
    assert len({entries.safe_key(name) for name in NAMES}) == len(NAMES)
    assert entries.safe_key("val/acc") == "val/acc"


def test_final_values_never_share_a_step_with_an_epochs():
    last = Epoch(trial=0, epoch=3, metrics={"same": [1.0], "other": [1.0]})
    metrics = {"same": [1.0], "other": [1.0, 3.0], "new": [5.0]}
    trial = Trial(number=0, state=TrialState.COMPLETE, params={}, metrics=metrics)
    points = {(p.key, p.step, p.value) for p in entries.final_points(trial, last)}
    assert points == {("other", 4, 2.0), ("new", 3, 5.0)}
