from dataclasses import replace

import pytest

from depthsweep.sweeps.analysis.finding import finding
from depthsweep.sweeps.analysis.versus import versus
from tests.sweeps.analysis.made_up import sweep, trial


def tuned(gap, spread, **margin):
    """Three searches of each value. The interval of a minus b is gap ± 2.48 × spread."""
    errors = [error for luck in (-1, 0, 1) for error in (3 + gap + luck * spread, 3)]
    searched = [trial(i, val=[1], draw={"search": [i % 2, i // 2]}) for i in range(6)]
    reruns = [trial(6 + i, val=[e], test=[e], confirms=i) for i, e in enumerate(errors)]
    spec = {"parameter": "opt", "repeats": 3} | margin
    return sweep(versus=spec, parameters={"opt": {"values": "ab"}}), searched + reruns


@pytest.mark.parametrize(
    ("gap", "spread", "verdict", "said"),
    [
        (0.01, 0.05, "equal within the margin", "are equal within 0.2 points in test_error"),
        (0.1, 0.01, "equal within the margin", "the second is 0.100 points (0.075 to 0.125)"),
        (0.1, 0.05, "cannot tell apart", "nor called equal within 0.2 points"),
        (0.2, 0.05, "b is better", "(0.076 to 0.32), which may be less than the margin of 0.2"),
        (-0.5, 0.05, "a is better", "0.50 points lower with opt=a than with opt=b (0.38 to 0.62)."),
    ],
)
def test_values_are_equal_only_if_the_whole_interval_is_within_the_margin(
    gap, spread, verdict, said
):
    made = tuned(gap, spread, margin=0.2)
    assert [one.verdict for one in versus(*made).differences] == [verdict]
    assert said in finding(*made)


def test_without_a_margin_nothing_is_called_equal():
    said = finding(*tuned(0.01, 0.05))
    assert "told apart: in test_error, the first minus the second is 0.01 points (-0.11" in said


def test_the_margin_is_not_applied_to_another_metric():
    found = versus(*tuned(0.01, 0.05, margin=0.2), "val_error")
    assert (found.margin, found.differences[0].verdict) == (None, "cannot tell apart")


def test_the_finding_gives_each_values_mean():
    said = finding(*tuned(0.5, 0.05))
    assert "The mean test_error is 3.50 ± 0.12 with opt=a, and 3 with opt=b." in said


def test_means_of_other_repeats_than_the_difference_are_left_out():
    made, trials = tuned(0.5, 0.05)
    said = finding(made, trials[:-1])
    assert "over 2 searches of each" in said and "The mean" not in said


def test_rounding_is_no_spread():
    made, trials = tuned(0, 0, margin=0.2)
    trials[-1] = replace(trials[-1], metrics={"val_error": [3], "test_error": [3 + 4e-16]})
    assert versus(made, trials).differences[0].ci95 is None
    assert "The mean test_error is 3 with opt=a, and 3 with opt=b." in finding(made, trials)
