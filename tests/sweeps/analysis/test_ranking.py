import numpy as np
import pytest
from scipy import stats

from depthsweep.sweeps.analysis.confirmation import confirmation
from depthsweep.sweeps.studies.results import finding, ranking
from tests.sweeps.analysis.made_up import sweep, trial

TRIALS = [
    trial(0, {"x": 0, "fixed": 1}, [9.0, 9.2, 9.1], [1.0, 1.0, 1.0]),
    trial(1, {"x": 1, "fixed": 1}, [2.0, 2.2, 2.1], [3.0, 3.1, 3.2]),
    trial(2, {"x": 2, "fixed": 1}, [2.2, 2.1, 2.15], [2.0, 2.0, 2.0]),
    trial(3, {"x": 3, "fixed": 1}, [0.0, 0.0, 0.0], state="pruned", reason="slow"),
]
RERUNS = [
    trial(4, TRIALS[1].params, [2.5, 2.6, 2.4], [1.0, 1.0, 1.1], confirms=1, seeds=[7, 8, 9]),
    trial(5, TRIALS[2].params, [1.5, 1.7, 1.4], [4.0, 4.1, 4.2], confirms=2, seeds=[7, 8, 9]),
]


def test_complete_trials_are_ranked_on_validation_and_ties_are_marked():
    ranked = ranking(sweep(), TRIALS + RERUNS)
    assert [(r.rank, r.trial, r.params, r.tied) for r in ranked] == [
        (1, 1, {"x": 1}, True),
        (2, 2, {"x": 2}, True),
        (3, 0, {"x": 0}, False),
    ]


def test_a_goal_to_maximize_reverses_the_order():
    ranked = ranking(sweep(metric={"name": "val_error", "goal": "maximize"}), TRIALS)
    assert [(r.trial, r.tied) for r in ranked] == [(0, True), (2, False), (1, False)]


def test_two_trials_get_the_plain_paired_test():
    best, other = confirmation(sweep(), TRIALS + RERUNS)
    assert (best.confirms, other.confirms) == (2, 1)
    expected = stats.ttest_rel(*(one.metrics["val_error"] for one in RERUNS))
    assert other.p_value == pytest.approx(expected.pvalue)


def test_one_wild_trial_does_not_blur_the_others():
    wild = trial(9, {"x": 9}, [20.0, 80.0, 50.0])
    tied = {r.trial: r.tied for r in ranking(sweep(), [*TRIALS, wild])}
    assert (tied[2], tied[0]) == (True, False)


def test_thousands_of_trials_do_not_hide_who_is_far_behind():
    truth = np.linspace(0, 50, 2000)
    rows = truth[:, None] + np.random.default_rng(0).normal(size=(2000, 5))
    ranked = ranking(sweep(), [trial(i, {"x": i}, row) for i, row in enumerate(rows.tolist())])
    left_in = [row.trial for row in ranked if row.tied]
    assert 0 in left_in and truth[left_in].max() < 12


def test_identical_trials_are_tied():
    ranked = ranking(sweep(), [trial(i, {"x": i}, [1.0, 2.0]) for i in range(4)])
    assert [r.tied for r in ranked] == [True] * 4


def test_a_score_that_picked_the_winner_is_optimistic_and_has_no_interval():
    assert finding(sweep(TRIALS), TRIALS).startswith(
        "Trial 1 (x=1) is the best of 3 complete trials, with val_error 2.10 (optimistic, since it "
        "picked the winner) and test_error 3.10. Trial 2 may be as good."
    )


def test_the_noise_of_poor_trials_does_not_excuse_them():
    """These are the demo's errors in 145 images, whose spread grows with their mean."""
    counts = [
        [8, 14, 12, 6], [7, 16, 13, 8], [5, 6, 6, 3], [3, 6, 5, 4], [2, 2, 1, 1], [2, 1, 1, 1],
        [4, 7, 8, 5], [3, 7, 9, 5], [2, 4, 2, 3], [2, 4, 2, 3], [2, 3, 3, 1], [1, 3, 3, 2],
    ]  # fmt: skip
    ranked = ranking(sweep(), [trial(i, {"x": i}, row) for i, row in enumerate(counts)])
    assert [row.tied for row in ranked] == [True] * 6 + [False] * 6


def test_the_finding_reports_the_confirmed_winner_once_the_reruns_are_done():
    assert finding(sweep(TRIALS + RERUNS), TRIALS + RERUNS).startswith(
        "Trial 5 (x=2) is the best of 2 rerun leaders, with val_error 1.53 (optimistic, since it "
        "picked the winner) and test_error 4.10. Its lead is more than noise."
    )
    midway = [*TRIALS, RERUNS[1], trial(4, confirms=1, state="running")]
    assert "of 3 complete trials so far" in finding(sweep(midway, state="running"), midway)


@pytest.mark.parametrize(
    ("trials", "words"),
    [
        ([], "No trial completed."),
        ([trial(0, state="diverged")], "No trial completed (1 diverged)."),
        ([trial(0, {"x": 1}, [1]), trial(1, {"x": 2}, [2])], "With one seed, there is no telling"),
        ([trial(0, test=[2.5])], "Trial 0, the only one, has test_error 2.5."),
        ([trial(0, test=[1]), trial(1, test=[2])], "No trial measured val_error"),
    ],
)
def test_the_finding_claims_no_more_than_is_known(trials, words):
    assert words in finding(sweep(trials), trials)


def test_copies_of_one_run_are_not_judged():
    trials = [trial(i, {"x": i}, [value] * 10) for i, value in enumerate([0.5, 0.5001, 0.6])]
    assert [(r.tied, r.p_value) for r in ranking(sweep(), trials)] == [(None, None)] * 3
    assert finding(sweep(trials), trials).endswith(
        "0.5 (the same on all 10 seeds). Its lead cannot be judged, because every seed gave the "
        "same result (does the training use its seed?)."
    )
    trials += [trial(3, {"x": 3}, [0.5] * 10), trial(4, {"x": 4}, [9.0, 9.1] * 5)]
    assert [r.tied for r in ranking(sweep(), trials)] == [True, True, None, None, False]


def test_trials_at_a_floor_are_not_taken_for_an_unused_seed():
    errors = [[0.0] * 3, [0.0] * 3, [0.0] * 3, [86.0, 86.5, 87.0], [95.0] * 3]
    trials = [trial(i, {"x": i}, values) for i, values in enumerate(errors)]
    assert "2 of the others may be as good." in finding(sweep(trials), trials)


def test_a_constant_gap_between_varying_trials_gets_the_sign_test():
    trials = [trial(i, {"x": i}, [seed + i / 2 for seed in range(6)]) for i in range(2)]
    assert ranking(sweep(), trials)[1].p_value == 1 / 32
