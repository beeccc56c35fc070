from dataclasses import replace

import pytest

from depthsweep.sweeps.domain.amendments import STOPPED, Amendment
from depthsweep.sweeps.domain.records import SearchId
from depthsweep.sweeps.studies.results import finding
from tests.sweeps.analysis.made_up import sweep, trial

WARNING = "too few to show that early epochs predict the last"


def stopped_early(complete, pruned, first=0, **fields):
    states = ["complete"] * complete + ["pruned"] * pruned
    return [trial(n, {"x": n}, [n], state=s, **fields) for n, s in enumerate(states, first)]


def test_a_winner_whose_rivals_were_nearly_all_stopped_early_comes_with_a_warning():
    trials = [*stopped_early(1, 11), trial(12, state="cancelled"), trial(13, state="failed")]
    said = finding(sweep(trials, method="auto"), trials)
    assert f"Early stopping let only 1 of 12 trials finish, {WARNING}." in said


@pytest.mark.parametrize(
    ("complete", "pruned", "spec"),
    [(3, 30, {}), (1, 4, {}), (1, 11, {"state": "running"}), (1, 11, {"folds": 5})],
)
def test_other_searches_have_no_such_warning(complete, pruned, spec):
    trials = stopped_early(complete, pruned)
    assert WARNING not in finding(sweep(trials, method="auto", **spec), trials)


def test_trials_that_were_stopped_by_request_are_not_held_against_early_stopping():
    trials = stopped_early(1, 5)
    requests = [Amendment(at=0, key=STOPPED, new=n, next_trial=6) for n in (1, 2)]
    assert WARNING not in finding(
        replace(sweep(trials, method="auto"), amendments=requests), trials
    )


def test_each_search_of_versus_counts_by_itself():
    trials = stopped_early(2, 8, group=SearchId(0, 0))
    trials += stopped_early(4, 6, first=10, group=SearchId(1, 0))
    made = sweep(
        method="auto",
        versus={"parameter": "opt", "repeats": 2},
        parameters={"opt": {"values": ["a", "b"]}},
    )
    assert "fewer than 3 trials finish in 1 of the 2 searches" in finding(made, trials)
