import re
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from scipy import stats

from depthsweep.sweeps.analysis.compare import compare
from depthsweep.sweeps.analysis.sentences import plus_minus, rounded
from depthsweep.sweeps.report.exports import Results, export
from depthsweep.sweeps.studies.kinds import study_of
from depthsweep.sweeps.studies.results import effects, finding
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


def concluded(trials, **spec):
    made = sweep(trials, **{"parameters": PARAMETERS} | spec)
    return study_of(made).conclude(made, trials)


def table(values, names=("a", "b"), **fields):
    """A grid with a trial for each row of seeds in this array, and its spec."""
    trials = [
        trial(number, dict(zip(names, index, strict=False)), values[index].tolist(), **fields)
        for number, index in enumerate(np.ndindex(values.shape[:-1]))
    ]
    parameters = {
        k: {"values": [*range(n)]} for k, n in zip(names, values.shape[:-1], strict=False)
    }
    return sweep(trials, parameters=parameters, seeds=values.shape[-1]), trials


def test_two_trials_get_the_plain_paired_test():
    values = np.random.default_rng(0).normal(size=(2, 5))
    (effect,), right = effects(*table(values)).effects, stats.ttest_rel(*values)
    assert effect.p_value == pytest.approx(right.pvalue)
    assert effect.ci95 == pytest.approx(tuple(right.confidence_interval()))


def test_the_settings_of_other_parameters_pool_their_noise():
    values = np.random.default_rng(1).normal(size=(2, 6, 3))
    effect, gaps = effects(*table(values)).effects[0], values[0] - values[1]
    assert effect.difference == pytest.approx(gaps.mean())
    assert effect.standard_error == pytest.approx(np.sqrt(gaps.var(axis=1, ddof=1).sum() / 3) / 6)
    assert 4 < effect.df <= 12


def test_copies_of_a_run_are_no_further_evidence():
    runs = np.random.default_rng(1).normal(size=(2, 1, 3))
    made, trials = table(np.repeat(runs, 6, axis=1))
    effect = effects(made, trials).effects[0]
    assert (effect.standard_error, effect.df) == pytest.approx(
        (stats.sem(runs[0, 0] - runs[1, 0]), 2)
    )
    assert "Every value of b gave the very same val_error" in finding(made, trials)


def test_trials_with_seeds_of_their_own_get_welchs_test():
    a, b = [1.0, 1.4, 0.9, 1.2], [2.0, 2.9, 2.3]
    trials = [trial(0, {"depth": 1}, a), trial(1, {"depth": 2}, b, seeds=[7, 8, 9])]
    (effect,), right = found(trials).effects, stats.ttest_ind(a, b, equal_var=False)
    assert effect.difference / effect.standard_error == pytest.approx(right.statistic)
    assert right.df <= effect.df < 5


def test_a_trend_is_the_change_along_the_least_squares_line():
    values = np.arange(5)[:, None] + np.random.default_rng(0).normal(size=(5, 3))
    (trend,) = effects(*table(values)).trends
    assert (trend.a, trend.b) == (4, 0)
    assert trend.difference == pytest.approx(4 * np.polyfit(range(5), values.mean(axis=1), 1)[0])


def test_a_valley_is_not_called_a_trend():
    values = np.array([3, 1, 0, 2, 9])[:, None] + 0.1 * np.random.default_rng(0).normal(size=(5, 4))
    said = finding(*table(values))
    assert "lower with a=2 than with a=4." in said and "tends to" not in said


def test_claims_come_in_order_of_size_and_in_their_units():
    claims = concluded(grid(lambda point: by_arch(point) + 2 * (point["depth"] == 8))).claims
    assert [claim.parameter for claim in claims] == ["depth", "arch", "p_s"]
    pattern = (
        r"test_error is 0\.\d+ ± 0\.\d+ points lower with arch=resnet than with arch=sresnet\."
    )
    assert re.fullmatch(pattern, claims[1].text)


def test_no_difference_is_said_only_within_the_margin_and_of_the_average():
    trials = grid(by_arch)
    assert re.fullmatch(
        r"On average, depth and p_s make no difference to test_error beyond the margin of 0\.3 "
        r"\(at most 0\.\d+ points\)\.",
        concluded(trials, margin=0.3).claims[1].text,
    )
    said = str(concluded(trials, margin=0.01))
    assert "no difference" not in said and "Too few seeds to tell whether" in said
    assert re.search(r"depth from 8 to 14 changes it by -0\.\d+ to \+0\.\d+ points", said)


@pytest.mark.parametrize(
    ("mean", "half", "text"),
    [
        (10.11, 7.1, "10 ± 7"),
        (1.512, 0.83, "1.5 ± 0.8"),
        (3.273, 0.123, "3.27 ± 0.12"),
        (1234, 47, "1230 ± 50"),
        (2.8, 2.6, "2.8 ± 2.6"),
        (-0.001, 0.5, "0.0 ± 0.5"),
        (-0.0, 0.0, "0"),
        (2.302511, 6e-6, "2.302511 ± 0.000006"),
        (2.884e-9, 2.3e-10, "2.9e-09 ± 2e-10"),
        (3.00112e12, 3e8, "3.0011e+12 ± 3e+08"),
    ],
)
def test_a_number_is_rounded_to_its_interval(mean, half, text):
    assert plus_minus(mean, (mean - half, mean + half)) == text


def test_a_score_with_no_interval_keeps_the_digits_that_its_noise_allows():
    assert rounded(0.999512, like=3e-5) == "0.999512"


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
def test_an_effect_that_depends_on_another_parameter_is_given_at_each_level(error, depends_on):
    trials = grid(error)
    result = found(trials)
    assert result.effects[0].depends_on == depends_on
    assert ("The effect of arch depends on" in str(concluded(trials))) == bool(depends_on)
    assert len(result.by_level) == 2 * len(depends_on)
    for effect in result.by_level:
        sides = ({"arch": arch, "depth": 8} | effect.among for arch in (effect.a, effect.b))
        resnet, sresnet = sides
        resnet.pop("p_s", None)
        assert effect.ci95[0] < error(resnet) - error(sresnet) < effect.ci95[1]


def test_a_lost_trial_takes_its_counterparts_with_it_and_no_bound_spans_it():
    trials = grid(lambda point: 100 * point["depth"])
    trials[4] = replace(trials[4], state=type(trials[4].state).DIVERGED)
    result, said = found(trials, margin=1), str(concluded(trials, margin=1))
    assert [abs(e.difference) < 0.2 for e in result.effects] == [True, False, True]
    assert result.negligible == [] and "no difference" not in said and "changes it by" not in said
    assert "than with depth=14, where both gave a result." in said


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
    assert result.effects[0].difference == -1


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
    assert "as good" not in said and "Its lead is the same on every seed" in said


def test_a_scripts_exploded_loss_is_marked():
    trials = [trial(i, {"x": i}, metrics={"loss": [v]}) for i, v in enumerate([0.3, 2.0, 1e14])]
    made = sweep(trials, metric={"name": "loss", "goal": "minimize"}, program="train.py")
    assert "Trial 2 learnt nothing or exploded." in finding(made, trials)


def one_parameter(means, lost=(), **spec):
    noise = np.random.default_rng(0)
    trials = [
        trial(i, {"k": k}, (mean + 0.05 * noise.normal(size=4)).tolist())
        if k not in lost
        else trial(i, {"k": k}, state="diverged")
        for i, (k, mean) in enumerate(means)
    ]
    return finding(
        sweep(trials, parameters={"k": {"values": [k for k, _ in means]}}, **spec), trials
    )


@pytest.mark.parametrize(
    ("means", "options", "words"),
    [
        (list(enumerate([3, 3, 3])), {"lost": [2]}, "effect of k=2."),
        ([("a", 3)] * 9 + [("b", 3)] * 8 + [("c", 30)] * 3, {"method": "random"}, "effect of k=c."),
        (list(enumerate([3, 3, 3, 5, 2, 2, 3, 3, 3])), {"margin": 1}, "k (among 0 to 2, 3 to"),
    ],
)
def test_no_difference_is_claimed_only_of_the_values_that_were_compared(means, options, words):
    said = one_parameter(means, **options)
    assert words in said and "k makes no difference" not in said


def test_parameters_that_a_search_cannot_draw_apart_get_no_effect():
    trials = [trial(i, {"depth": i % 2, "p_s": i % 3 // 2}, [i % 2 + i / 99]) for i in range(30)]
    result = found(trials, method="random", exclude=[{"depth": 1, "p_s": 1}])
    assert result.effects == [] and "depth, p_s are not drawn apart" in result.note


def test_a_tie_is_not_given_as_a_rounding_error():
    trials = [trial(0, {"x": 0}, [0.1, 0.2, 0.3]), trial(1, {"x": 1}, [0.3, 0.1, 0.2])]
    assert (
        effects(*table(np.array([t.metrics["val_error"] for t in trials]))).effects[0].difference
        == 0
    )
    assert "Trial 1 may be as good." in finding(sweep(trials), trials)


def test_with_no_validation_data_there_are_effects_but_no_winner():
    trials = [replace(t, metrics={"test_error": t.metrics["test_error"]}) for t in grid(by_arch)]
    said = finding(sweep(trials, parameters=PARAMETERS), trials)
    assert re.search(r"test_error is 0\.\d+ ± \S+ points lower with arch=resnet than", said)
    assert "none is ranked; test data never picks a winner." in said


def test_a_goal_on_training_data_has_its_effects_beside_the_test_errors():
    trials = [
        replace(one, metrics=one.metrics | {"train_error": deep.metrics["val_error"]})
        for one, deep in zip(grid(by_arch), grid(lambda point: point["depth"]), strict=True)
    ]
    goal = {"name": "train_error", "goal": "minimize"}
    said = finding(sweep(trials, parameters=PARAMETERS, metric=goal), trials)
    assert re.search(r"train_error is [56]\.\d+ ± \S+ points lower with depth=8 than", said)
    assert re.search(r"test_error is 0\.\d+ ± \S+ points lower with arch=resnet", said)


def test_one_unstable_value_does_not_hide_the_gap_between_two_steady_ones():
    errors = {6: [5, 5.1, 4.9, 5.05, 4.95], 10: [3, 3.05, 2.95, 2.9, 3.1], 54: [4, 83, 5, 60, 4]}
    trials = [trial(n, {"depth": depth}, e, e) for n, (depth, e) in enumerate(errors.items())]
    assert found(trials).effects[0].ci95 == pytest.approx((1.8, 2.2), abs=0.06)
