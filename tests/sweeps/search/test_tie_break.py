"""Equal error rates are ordered alike by the ranking and by the search."""

from dataclasses import replace
from statistics import fmean

import pytest

from depthsweep.sweeps.domain.objective import Objective
from depthsweep.sweeps.domain.records import Trial
from depthsweep.sweeps.domain.states import TrialState
from tests.sweeps.search.test_proposer import run
from tests.sweeps.spec.planning import built_in, plan


def result(error, **losses):
    metrics = {"val_error": [error]} | {f"val_{name}": [loss] for name, loss in losses.items()}
    return {"state": TrialState.COMPLETE, "metrics": metrics}


def order(objective, *results):
    trials = [Trial(number=number, params={}, **own) for number, own in enumerate(results)]
    return [trial.number for trial in objective.best_first(trials)]


LOUD, CLEAR = result(1, loss=0.03, calibrated_loss=0.03), result(1, loss=0.1, calibrated_loss=0.02)


def test_the_error_decides_then_the_calibrated_loss_and_only_without_that_the_plain_loss():
    assert order(Objective(), LOUD, CLEAR, result(0.9, loss=5, calibrated_loss=5)) == [2, 1, 0]
    assert order(Objective(), result(1, loss=0.1), result(1, loss=0.03)) == [1, 0]


def test_the_held_out_metric_breaks_no_tie():
    spec = plan("trainer: anything\nmetric: {name: val_error, test: val_calibrated_loss}").spec
    assert order(spec.objective, CLEAR, LOUD) == [1, 0]


@pytest.mark.parametrize("method", ["auto", "bayes"])
def test_a_search_among_equal_errors_goes_where_the_ranking_does(method):
    def outcome(params):
        return result(1, loss=1 - params["p_h"], calibrated_loss=params["p_h"])

    trials = run(built_in("p_h: {min: 0.0, max: 0.9}"), method, 20, outcome)
    assert fmean(trial.params["p_h"] for trial in trials[10:]) < 0.2  # Random draws give 0.45.


def test_a_warm_start_from_trials_with_only_the_plain_loss_compares_all_by_that():
    def old(params):
        return result(1, loss=1 - params["p_h"])

    def new(params):
        return result(1, loss=1 - params["p_h"], calibrated_loss=params["p_h"] / 10)

    text = built_in("p_h: {min: 0.0, max: 0.9}")
    prior = [replace(trial, **old(trial.params)) for trial in run(text, "random", 8)]
    mixed, plain = (run(text, "bayes", 12, outcome, prior=prior) for outcome in (new, old))
    assert [trial.params for trial in mixed] == [trial.params for trial in plain]
