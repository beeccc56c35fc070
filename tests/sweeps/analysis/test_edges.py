"""The warning that the best trials lie at the edge of a range."""

from dataclasses import replace

import pytest

from depthsweep.sweeps.analysis import edges
from depthsweep.sweeps.domain.amendments import STOPPED, Amendment
from depthsweep.sweeps.studies.kinds import study_of
from tests.sweeps.analysis import made_up

WARNING = "The best trial lies at the upper edge of x (10), so better values may lie beyond it"


@pytest.mark.parametrize(
    "x", [{"min": 1.0, "max": 10}, {"values": [*(k / 5 for k in range(5, 50)), 10]}]
)
@pytest.mark.parametrize(
    ("states", "ending"),
    [
        ([], "."),
        (["failed", "running"], "."),
        (["pruned"], ", though 1 trial nearer to it did worse."),
        (["complete", "diverged"], ", though 2 trials nearer to it did worse."),
    ],
)
def test_it_tells_of_worse_trials_nearer_to_the_edge(x, states, ending):
    trials = [made_up.trial(k, {"x": v}, [10 - v]) for k, v in enumerate([2.0, 5.0, 9.2])]
    trials += [made_up.trial(3 + k, {"x": 9.8}, [7], state=one) for k, one in enumerate(states)]
    trials += [made_up.trial(8, {}, [8]), made_up.trial(9, {"x": 9.8}, [0.1], state="pruned")]
    sweep = made_up.sweep(trials, method="random", program="train.py", parameters={"x": x})
    sweep = replace(sweep, amendments=[Amendment(at=0, key=STOPPED, new=9, next_trial=10)])
    assert list(edges.warnings(sweep, trials)) == [WARNING + ending]


def test_a_search_that_drifts_to_the_edge_of_an_idle_parameter_is_not_warned_of_it():
    points = [
        {"x": k / 29, "idle": 1.0 if abs(k - 15) < 3 else 0.1 + k * 7 % 9 / 10} for k in range(30)
    ]
    trials = [made_up.trial(k, one, [(one["x"] - 0.5) ** 2]) for k, one in enumerate(points)]
    ranges = {"x": {"min": 0.0, "max": 1.0}, "idle": {"min": 0.1, "max": 1.0}}
    sweep = made_up.sweep(trials, method="bayes", program="train.py", parameters=ranges)
    assert "edge of idle" in "".join(edges.warnings(sweep, trials))
    assert study_of(sweep).edge_warnings(sweep, trials) == []
