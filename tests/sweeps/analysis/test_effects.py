import re
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from scipy import stats

from depthsweep.sweeps.analysis.compare import compare
from depthsweep.sweeps.analysis.effects import effects
from depthsweep.sweeps.analysis.finding import finding
from depthsweep.sweeps.report.exports import Results, export
from tests.sweeps.analysis.made_up import sweep, trial

PARAMETERS = dict.fromkeys(["arch", "depth", "p_s"])
KINDS = [{"arch": "resnet"}, {"arch": "sresnet", "p_s": 0.2}, {"arch": "sresnet", "p_s": 0.8}]


def grid(error, seeds=5):
    noise = np.random.default_rng(3)
    points = [kind | {"depth": depth} for depth, kind in product((8, 14), KINDS)]
    values = [(error(point) + 0.1 * noise.normal(size=seeds)).tolist() for point in points]
    return [trial(i, point, values[i], values[i]) for i, point in enumerate(points)]


def by_arch(point):
    return 3 + 0.4 * (point["arch"] == "sresnet")


def found(trials, **spec):
    return effects(sweep(trials, parameters=PARAMETERS, **spec), trials)


def test_an_effect_is_a_paired_t_test_of_pooled_differences_corrected_for_all():
    trials = grid(by_arch)
    v = np.array([one.metrics["test_error"] for one in trials])
    pooled = {
        "arch": v[[0, 3]].mean(0) - v[[1, 2, 4, 5]].mean(0),
        "depth": v[:3].mean(0) - v[3:].mean(0),
        "p_s": v[[1, 4]].mean(0) - v[[2, 5]].mean(0),
    }
    for effect in found(trials).effects:
        right = stats.ttest_1samp(pooled.pop(effect.parameter), 0)
        assert effect.p_value == pytest.approx(min(1, 3 * right.pvalue))
        assert effect.ci95 == pytest.approx(tuple(right.confidence_interval(1 - 0.05 / 3)))
    assert not pooled


def test_the_finding_leads_with_the_effects_in_their_units():
    trials = grid(by_arch)
    said = finding(sweep(trials, parameters=PARAMETERS), trials)
    assert re.match(
        r"test_error is 0\.\d\d points lower with arch=resnet than with arch=sresnet \(0\.\d+ to "
        r"0\.\d+\)\. depth makes no difference to test_error larger than 0\.\d+ points\. p_s makes",
        said,
    )


def test_a_running_sweep_claims_no_effects_yet():
    trials = grid(by_arch)
    assert finding(sweep(trials, state="running", parameters=PARAMETERS), trials).startswith(
        "Trial"
    )


@pytest.mark.parametrize(
    ("error", "depends_on"),
    [
        (lambda p: 3 + (p["arch"] == "resnet") * (p["depth"] - 11) / 3, ["depth"]),
        (lambda p: 3 + 3 * (p.get("p_s", 0.5) - 0.5), ["p_s"]),
        (lambda p: by_arch(p) + p["depth"], []),
    ],
)
def test_an_average_that_hides_opposite_effects_says_so(error, depends_on):
    trials = grid(error)
    assert found(trials).effects[0].depends_on == depends_on
    said = finding(sweep(trials, parameters=PARAMETERS), trials)
    assert ("that average misleads" in said) == bool(depends_on)


def test_a_lost_trial_takes_its_counterparts_with_it():
    trials = grid(lambda point: 100 * point["depth"])
    trials[4] = replace(trials[4], state=type(trials[4].state).DIVERGED)
    result = found(trials)
    assert [abs(e.difference) < 0.2 for e in result.effects] == [True, False, True]
    assert result.note == "The effects leave out 1 trial with no result."


def test_added_seeds_widen_the_intervals():
    trials = grid(by_arch, seeds=10)
    planned, added = found(trials).effects[0], found([replace(t, first_seeds=3) for t in trials])
    assert added.effects[0].ci95[0] < planned.ci95[0] < planned.ci95[1] < added.effects[0].ci95[1]


def test_one_seed_gives_differences_but_no_verdict():
    assert {(e.ci95, e.verdict) for e in found(grid(by_arch, 1)).effects} == {
        (None, "cannot judge")
    }


@pytest.mark.parametrize(
    ("values", "verdict"), [([1.0, 5.0, 9.0], "cannot tell apart"), ([1.0] * 3, "cannot judge")]
)
def test_a_difference_that_all_seeds_share_is_stated_but_no_certainty(values, verdict):
    trials = [trial(x, {"depth": x}, [value + x for value in values]) for x in (0, 1)]
    result = found(trials)
    assert result.effects[0].verdict == verdict
    assert ("the same effect: 1 for depth" in (result.note or "")) == (verdict != "cannot judge")


def test_a_search_that_chooses_or_stops_trials_says_what_it_cannot_show():
    trials = grid(by_arch)
    pruned = [*trials[:5], replace(trials[5], state=type(trials[5].state).PRUNED)]
    for result, why in (found(trials, method="bayes"), "bayes"), (found(pruned), "Early stopping"):
        assert result.effects == [] and why in result.note


def test_users_text_stays_text_in_the_exports():
    trials = [trial(i, {"a_b": v}, [i, i + 0.1 * i + 1]) for i, v in enumerate(["=1+1", "50%"])]
    results = Results(sweep(trials, parameters={"a_b": None}), trials)
    assert rb"a\_b & 50\% & =1+1" in export("effects", "tex", results)[0]
    assert b",'=1+1," in export("effects", "csv", results)[0]


def test_a_huge_difference_that_two_seeds_share_is_not_called_a_tie():
    trials = [trial(0, {"x": 0}, [2.0, 3.0]), trial(1, {"x": 1}, [82.0, 83.0])]
    assert compare(*trials, "val_error", "minimize").verdict.startswith(
        "cannot judge: a minus b is -80"
    )
    said = finding(sweep(trials), trials)
    assert "told from" not in said and "Trial 1 is next, 80 points behind in val_error" in said


def test_a_scripts_exploded_loss_is_marked():
    trials = [trial(i, {"x": i}, metrics={"loss": [v]}) for i, v in enumerate([0.3, 2.0, 1e14])]
    made = sweep(trials, metric={"name": "loss", "goal": "minimize"}, program="train.py")
    assert finding(made, trials).endswith("Trial 2 learnt nothing or exploded.")


def one_parameter(means, lost=(), **spec):
    noise = np.random.default_rng(0)
    trials = [
        trial(i, {"k": k}, (mean + 0.05 * noise.normal(size=4)).tolist())
        if k not in lost
        else trial(i, {"k": k}, state="diverged")
        for i, (k, mean) in enumerate(means)
    ]
    return finding(sweep(trials, parameters={"k": {}}, **spec), trials)


@pytest.mark.parametrize(
    ("means", "options", "words"),
    [
        (list(enumerate([3, 3, 3])), {"lost": [2]}, "effect of k=2."),
        ([("a", 3)] * 9 + [("b", 3)] * 8 + [("c", 30)] * 3, {"method": "random"}, "effect of k=c."),
        (list(enumerate([3, 3, 3, 5, 2, 2, 3, 3, 3])), {}, "k=0 to 2, 3 to 5 and 6 to 8 differ"),
    ],
)
def test_no_difference_is_claimed_only_of_the_values_that_were_compared(means, options, words):
    said = one_parameter(means, **options)
    assert said.startswith("On average, k=") and words in said and "no difference" not in said


def test_parameters_that_a_search_cannot_draw_apart_get_no_effect():
    trials = [trial(i, {"depth": i % 2, "p_s": i % 3 // 2}, [i % 2 + i / 99]) for i in range(30)]
    result = found(trials, method="random", exclude=[{"depth": 1, "p_s": 1}])
    assert result.effects == [] and "depth, p_s are not drawn apart" in result.note


def test_a_tie_is_not_given_as_a_rounding_error():
    trials = [trial(0, {"x": 0}, [0.1, 0.2, 0.3]), trial(1, {"x": 1}, [0.3, 0.1, 0.2])]
    assert finding(sweep(trials), trials).endswith("has the same val_error.")


def test_with_no_validation_data_there_are_effects_but_no_winner():
    trials = [replace(t, metrics={"test_error": t.metrics["test_error"]}) for t in grid(by_arch)]
    said = finding(sweep(trials, parameters=PARAMETERS), trials)
    assert re.match(r"test_error is 0\.\d+ points lower with arch=resnet than", said)
    assert said.endswith("none is ranked; test data never picks a winner.")


def test_a_goal_on_training_data_has_its_effects_before_the_test_errors():
    trials = [
        replace(one, metrics=one.metrics | {"train_error": deep.metrics["val_error"]})
        for one, deep in zip(grid(by_arch), grid(lambda point: point["depth"]), strict=True)
    ]
    goal = {"name": "train_error", "goal": "minimize"}
    said = finding(sweep(trials, parameters=PARAMETERS, metric=goal), trials)
    assert re.match(r"train_error is [56]\.\d points lower with depth=8 than with depth=14", said)
    assert re.search(r"test_error is 0\.\d+ points lower with arch=resnet", said)


def test_one_unstable_value_does_not_hide_the_gap_between_two_steady_ones():
    errors = {6: [5, 5.1, 4.9, 5.05, 4.95], 10: [3, 3.05, 2.95, 2.9, 3.1], 54: [4, 83, 5, 60, 4]}
    trials = [trial(n, {"depth": depth}, e, e) for n, (depth, e) in enumerate(errors.items())]
    assert found(trials).effects[0].ci95 == pytest.approx((1.8, 2.2), abs=0.02)
