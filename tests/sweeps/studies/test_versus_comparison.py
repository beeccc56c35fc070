from dataclasses import replace

import pytest

from depthsweep.sweeps.domain.errors import BadInput, Conflict
from depthsweep.sweeps.domain.records import SearchId
from depthsweep.sweeps.domain.states import TrialState
from depthsweep.sweeps.studies.kinds import study_of
from depthsweep.sweeps.studies.results import finding
from depthsweep.sweeps.studies.versus.comparison import versus
from tests.support.stack import toy_spec
from tests.sweeps.analysis.made_up import sweep, trial


def tuned(gap, spread, **margin):
    """Three searches of each value. The interval of a minus b is gap ± 2.48 × spread."""
    errors = [error for luck in (-1, 0, 1) for error in (3 + gap + luck * spread, 3)]
    searched = [trial(i, val=[1], group=SearchId(i % 2, i // 2)) for i in range(6)]
    reruns = [trial(6 + i, val=[e], test=[e], confirms=i) for i, e in enumerate(errors)]
    spec = {"parameter": "opt", "repeats": 3} | margin
    return sweep(versus=spec, parameters={"opt": {"values": ["a", "b"]}}), searched + reruns


@pytest.mark.parametrize(
    ("gap", "spread", "verdict", "said"),
    [
        (0.01, 0.05, "equal within the margin", "are equal in test_error within 0.2 points"),
        (0.1, 0.01, "equal within the margin", "the second is +0.08 to +0.12 points"),
        (0.1, 0.05, "cannot tell apart", "cannot be told apart: in test_error, the first minus"),
        (0.2, 0.05, "b is better", "with opt=a, which may be less than the margin of 0.2"),
        (-0.5, 0.05, "a is better", "0.50 ± 0.12 points lower with opt=a than with opt=b."),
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
    assert "told apart: in test_error, the first minus the second is -0.11 to +0.13 points." in said


def test_the_margin_is_not_applied_to_another_metric():
    found = versus(*tuned(0.01, 0.05, margin=0.2), "val_error")
    assert (found.margin, found.differences[0].verdict) == (None, "cannot tell apart")


def test_the_finding_gives_each_values_mean():
    said = finding(*tuned(0.5, 0.05))
    assert "The mean test_error is 3.50 ± 0.12 with opt=a and 3 with opt=b, over 3" in said


def test_means_of_other_repeats_than_the_difference_are_left_out():
    made, trials = tuned(0.5, 0.05)
    said = finding(made, trials[:-1])
    assert "over 2 searches of each" in said and "The mean" not in said


def test_rounding_is_no_spread():
    made, trials = tuned(0, 0, margin=0.2)
    trials[-1] = replace(trials[-1], metrics={"val_error": [3], "test_error": [3 + 4e-16]})
    assert versus(made, trials).differences[0].ci95 is None
    assert "The mean test_error is 3 with opt=a and 3 with opt=b," in finding(made, trials)


def with_noise(made, trials):
    """Each rerun gets two seeds, which lie 0.2 apart from its result."""
    spread = (
        replace(
            t, seeds=[0, 1], metrics={k: [v[0] - 0.2, v[0] + 0.2] for k, v in t.metrics.items()}
        )
        for t in trials[6:]
    )
    return made, [*trials[:6], *spread]


def test_the_margin_is_the_specs_or_else_one_runs_noise():
    made, trials = with_noise(*tuned(0.01, 0.05))
    assert "equal in test_error within one run's noise (0.28 points)" in finding(made, trials)
    strict = replace(made, spec=made.spec | {"margin": 0.1})
    assert versus(strict, trials).differences[0].verdict == "cannot tell apart"
    # A margin that nobody chose does not hide a difference.
    assert versus(*with_noise(*tuned(0.1, 0.01))).differences[0].verdict == "b is better"


def test_values_are_not_equal_across_a_search_that_gave_no_result():
    made, trials = tuned(0.0, 0.001, margin=0.2)
    trials[-1] = replace(trials[-1], state=TrialState.DIVERGED)
    concluded = study_of(made).conclude(made, trials)
    assert "where they gave results, opt=a and opt=b cannot be told apart" in concluded.headline
    assert "1 of the searches with opt=b gave no rerun winner." in str(concluded)
    assert not concluded.settled


@pytest.mark.parametrize(
    ("gap", "spread", "is_settled", "said"),
    [
        (1.0, 0.05, True, "Nothing more is worth running."),
        (
            0.1,
            0.05,
            False,
            "or that neither is. Run `depthsweep extend s1 --repeats ",
        ),
        (0.1, 5.0, True, "Even 100 searches of each might not settle it"),
    ],
)
def test_it_ends_in_one_next_step_or_none(gap, spread, is_settled, said):
    made, trials = tuned(gap, spread, margin=0.2)
    concluded = study_of(made).conclude(made, trials)
    assert said in str(concluded) and concluded.settled == is_settled


def test_of_several_values_the_headline_names_the_leader_and_its_rivals():
    errors = [3.0, 1.0, 1.2, 3.1, 1.2, 1.0, 3.0, 1.0, 1.1]
    searched = [trial(i, val=[1], group=SearchId(i % 3, i // 3)) for i in range(9)]
    reruns = [trial(9 + i, val=[error], confirms=i) for i, error in enumerate(errors)]
    values = {"opt": {"values": ["a", "b", "c"]}}
    made = sweep(versus={"parameter": "opt", "repeats": 3}, parameters=values)
    concluded = study_of(made).conclude(made, searched + reruns)
    assert concluded.headline == "Tuned equally, opt=b leads in val_error, but c may be better."
    assert "lower with opt=b than with opt=a" in concluded.claims[0].text


def test_added_repeats_run_as_if_planned_and_the_test_allows_for_the_look(rig):
    def spec(repeats):
        rule = {"parameter": "epochs", "repeats": repeats}
        keys = {"method": "random", "run_cap": 2, "versus": rule, "confirm": {"seeds": 1}}
        return toy_spec(x={"min": 0.2, "max": 0.4}, epochs=[1, 2], top=keys)

    planned, extended = (rig.run(rig.submit(spec(repeats))) for repeats in (4, 2))
    with pytest.raises(BadInput, match="repeats can only be added"):
        rig.change(planned.id, repeats=3)
    rig.change(extended.id, repeats=4)
    with pytest.raises(Conflict, match="once it has finished"):
        rig.change(extended.id, repeats=5)
    once, twice = (
        versus(made, rig.trials(made.id)).differences[0] for made in (planned, rig.run(extended.id))
    )
    assert (twice.n, twice.difference) == (4, pytest.approx(once.difference))
    assert twice.p_value > once.p_value
    with pytest.raises(BadInput, match="only to a sweep with versus"):
        rig.change(rig.submit(toy_spec()), repeats=3)
