"""Early stopping on goals that are not reported once an epoch."""

import random

import pytest

from depthsweep.sweeps.domain.jobs import Report
from depthsweep.sweeps.domain.records import Trial
from depthsweep.sweeps.domain.states import TrialState
from depthsweep.sweeps.search.lengths import Lengths
from depthsweep.sweeps.search.stopping import make_stopper
from depthsweep.sweeps.spec.model import Spec
from depthsweep.trainers.interface import REPORTS_EACH, Outlook

RULES = ["hyperband", "median", "auto"]


def play(curves, rule, details=None, **metric):
    """The trials run in turn. Gives the report at which each is stopped, or None."""
    spec = Spec.from_json({"program": "a", "early_terminate": rule, "metric": metric})
    stopper, stops = make_stopper(spec, []), []
    for number, curve in enumerate(curves):
        trial = {"number": number, "params": {}, "details": details or {}}
        stopper.observe(Trial(**trial, state=TrialState.RUNNING))
        verdicts = (n for n, one in enumerate(curve, 1) if stopper.judge(number, n, one, None))
        stops.append(stop := next(verdicts, None))
        state = TrialState.PRUNED if stop else TrialState.COMPLETE
        stopper.observe(Trial(**trial, state=state, epochs_done=stop or len(curve)))
    return stops


@pytest.mark.parametrize("rule", RULES)
def test_trials_are_compared_at_equal_steps(rule):
    def curve(rate, every):
        return [{"reward": [rate * n], "steps": [n]} for n in range(every, 3000, every)]

    # The better one reports often, and the worse seldom: by their counts it is the other way.
    curves = [curve(1, 50), curve(1, 50), curve(1, 50), curve(2, 10), curve(0.5, 200)]
    given = {"type": rule, "min_iter": 300}
    assert play(curves, given, name="reward", goal="maximize", step="steps") == [*[None] * 4, 2]
    by_count = play(curves, given | {"min_iter": 2}, name="reward", goal="maximize")
    assert (by_count[3], by_count[4]) == (2, None)


@pytest.mark.parametrize("rule", RULES)
def test_a_goal_of_batches_is_not_stopped_by_its_noise(rule):
    for seed in range(5):
        rng = random.Random(seed)
        levels = [1, 1, 1, 1, 0.8, 2]
        curves = [
            [{"loss": [level + (3 - level) * 0.98**n + rng.gauss(0, 0.4)]} for n in range(1000)]
            for level in levels
        ]
        *_, best, worst = play(curves, {"type": rule}, name="loss", summary="auto")
        assert best is None
        assert 50 <= worst < 300


def test_a_goal_that_is_numbered_by_epoch_is_stopped_from_the_first():
    curves = [[{"loss": [level]}] * 100 for level in (1, 2)]
    details = {REPORTS_EACH: "epoch"}
    assert play(curves, {"type": "hyperband"}, details, name="loss", summary="auto") == [None, 1]


def test_a_mean_forgives_one_report_and_waits_for_its_window():
    curves = [[{"loss": [value]} for value in own] for own in ([2] * 5, [3, 0, 3, 1, 1], [3] * 5)]
    stops = play(curves, {"type": "hyperband"}, name="loss", summary="mean", window=3)
    assert stops == [None, None, 3]


def test_other_trials_show_a_runs_length_until_two_differ():
    def ended(number, epochs, state=TrialState.PRUNED):
        return Trial(number=number, state=state, params={"n_steps": 9}, epochs_done=epochs)

    lengths = Lengths([ended(0, 9, TrialState.COMPLETE), *(ended(n, 3) for n in (1, 2, 3))])
    assert not lengths.has_more({"n_steps": 9}, Report(epoch=3))
    lengths.observe(ended(4, 3))
    assert lengths.has_more({"n_steps": 9, "lr": 1}, Report(epoch=3))
    assert not lengths.has_more({"n_steps": 9}, Report(epoch=9))
    assert not lengths.has_more({"n_steps": 3}, Report(epoch=3))
    assert not lengths.has_more({"n_steps": 9}, Report(epoch=3, outlook=Outlook.ENDING))
    lengths.observe(ended(5, 6, TrialState.COMPLETE))
    assert not lengths.has_more({"n_steps": 9}, Report(epoch=3))
