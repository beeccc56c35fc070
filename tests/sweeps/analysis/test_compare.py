import math

import pytest
from scipy import stats

from depthsweep.sweeps.analysis.compare import compare, seeds_needed
from depthsweep.sweeps.analysis.scope import direction
from depthsweep.sweeps.domain.errors import BadInput, Conflict
from tests.sweeps.analysis.made_up import sweep, trial

A, B = [2.0, 3.1, 4.0, 2.6], [2.5, 3.5, 4.6, 3.0]


def between(a, b, goal="minimize", detect=None, **fields):
    return compare(trial(0, val=a), trial(1, val=b, **fields), "val_error", goal, detect)


def test_replicates_are_paired_by_seed_not_by_position():
    result = between(A, [9.9, *B[::-1]], seeds=[7, 3, 2, 1, 0])
    expected = stats.ttest_rel(A, B)
    assert (result.paired, result.n, result.difference) == (True, 4, pytest.approx(-0.475))
    assert result.p_value == pytest.approx(expected.pvalue)
    assert result.ci95 == pytest.approx(expected.confidence_interval())
    assert "test set" in result.caveat


def test_trials_that_share_no_seeds_get_welchs_test():
    result = between(A, B[:3], seeds=[10, 11, 12])
    expected = stats.ttest_ind(A, B[:3], equal_var=False)
    assert (result.paired, result.p_value) == (False, pytest.approx(expected.pvalue))
    assert result.ci95 == pytest.approx(expected.confidence_interval())


@pytest.mark.parametrize(
    ("goal", "call"),
    [("minimize", "a is better"), ("maximize", "b is better"), (None, "a is lower")],
)
def test_the_verdict_follows_the_goal(goal, call):
    assert between(A, B, goal).verdict.startswith(call)


def test_other_metrics_do_not_inherit_the_goals_direction():
    made = sweep(metric={"name": "accuracy", "goal": "maximize"})
    found = [direction(made, name) for name in ("accuracy", "test_error", "f1")]
    assert found == ["maximize", "minimize", None]


def test_noise_is_called_noise_with_the_seeds_it_would_take():
    result = between([1, 2, 3], [2, 2, 2], detect=0.5)  # The differences' sd is 1.
    assert result.verdict.startswith("cannot tell apart")
    assert result.seeds_needed == 34
    assert "0.5 takes about 34 seeds" in result.verdict


@pytest.mark.parametrize(("effect", "n"), [(0.2, 199), (0.8, 15), (1, 10), (1e9, 2), (1e-9, None)])
def test_seeds_needed_matches_the_power_tables(effect, n):
    assert seeds_needed(effect) == n


def test_seeds_are_advised_only_on_request_so_that_the_finding_has_no_rival():
    result = between([1, 2, 3], [2, 2.5, 2])
    assert result.seeds_needed and "takes about" not in result.verdict


def test_one_seed_cannot_judge():
    result = between([1], [5, 6])
    assert (result.difference, result.ci95, result.p_value, result.n) == (-4, None, None, 1)
    assert result.verdict.startswith("cannot judge")


def test_identical_values():
    result = between(A, A)
    assert (result.difference, result.ci95, result.p_value) == (0, (0, 0), 1)
    assert result.verdict.startswith("cannot tell apart")


@pytest.mark.parametrize(("n", "p", "call"), [(2, 0.5, "cannot judge"), (6, 1 / 32, "a is better")])
def test_a_constant_difference_is_not_taken_for_certainty(n, p, call):
    result = between([i / 7 for i in range(n)], [i / 7 + 0.55 for i in range(n)])
    assert (result.p_value, result.ci95) == (p, None)
    assert result.verdict.startswith(call)


def test_bad_requests_name_their_cause():
    with pytest.raises(Conflict, match=r"trial 1 .* is pruned"):
        between(A, B, state="pruned")
    with pytest.raises(BadInput, match="did you mean 'val_error'"):
        compare(trial(0, val=A), trial(1, val=B), "val_eror", "minimize")
    with pytest.raises(BadInput, match="too large"):
        between([1e308, 1], [-1e308, 1])
    for detect in 0, -1, math.nan, math.inf:
        with pytest.raises(BadInput, match="detect"):
            between(A, B, detect=detect)


@pytest.mark.parametrize("seeds", [range(10), range(10, 20)])
def test_copies_of_one_run_are_no_evidence(seeds):
    result = between([0.5] * 10, [0.5001] * 10, seeds=list(seeds))
    assert (result.difference, result.p_value, result.ci95) == (pytest.approx(-1e-4), None, None)
    assert result.verdict.startswith("cannot judge")
    assert "every seed gave the same result (does the training use its seed?)" in result.verdict
    same = between([0.1] * 10, [0.1] * 10, seeds=list(seeds))
    assert (same.difference, same.p_value) == (0, 1)
    assert same.verdict.startswith("cannot tell apart")


def test_one_trial_that_varies_is_enough_to_judge():
    assert between([0.0] * 4, B).verdict.startswith("a is better")


@pytest.mark.parametrize("name", ["neg_log_loss", "val_neg_mean_squared_error", "neg_brier_score"])
def test_a_negated_error_is_better_when_higher(name):
    assert direction(sweep(), name) == "maximize"
