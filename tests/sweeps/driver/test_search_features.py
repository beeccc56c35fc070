"""Goals, constraints, folds, patience, steering and pbt, through the real ledger and conductor."""

import json
import math
import random
from statistics import fmean, median, stdev

import pytest
from scipy import stats

from depthsweep.sweeps.analysis.compare import compare
from depthsweep.sweeps.analysis.curves import curve
from depthsweep.sweeps.domain.errors import BadInput, Conflict
from depthsweep.sweeps.domain.replicates import replicate_seeds
from depthsweep.sweeps.ledger import control, pages, reading
from depthsweep.sweeps.search import improvement
from depthsweep.sweeps.spec.model import spec_of
from depthsweep.sweeps.storage.files import Storage
from depthsweep.sweeps.studies.pbt.schedule import winners_schedule
from depthsweep.sweeps.studies.results import effects, finding, ranking
from depthsweep.trainers.interface import Diverged
from tests.support.calling import Calling
from tests.support.rig import files, outcome, undisturbed
from tests.support.stack import toy_spec
from tests.sweeps.spec.planning import install

RANGE = {"min": 0.0, "max": 1.0}


@pytest.fixture
def sweep_of(rig, monkeypatch):
    def run(function, parameters, slots=1, **keys):
        install(monkeypatch, calling=Calling(function))
        spec = {"trainer": "calling", "parameters": {"epochs": 1} | parameters}
        spec |= keys if "metrics" in keys else {"metric": "loss"} | keys
        sweep = rig.run(rig.submit(spec), slots)
        return sweep, rig.trials(sweep.id), finding(sweep, rig.trials(sweep.id))

    return run


def tradeoff(params, seed, state):
    return {"loss": 1 - params["x"] + params.get("waste", 0), "cost": params["x"] ** 2}


def test_the_best_the_reruns_and_the_kept_models_are_feasible(rig, sweep_of):
    limits = {"constraints": {"cost": {"max": 0.25}}, "confirm": {"top": 3, "seeds": 2}}
    sweep, trials, said = sweep_of(tradeoff, {"x": [0.9, 0.2, 0.5, 0.7]}, **limits)
    assert sweep.best.params["x"] == 0.5 and "2 more broke a constraint" in said
    assert [t.params["x"] for t in trials if t.confirms is not None] == [0.5, 0.2, 0.5]
    assert {t.params["x"] for t in trials if t.model} == {0.2, 0.5}
    assert len(files(rig, sweep.id, "models")) == 5


@pytest.mark.parametrize("xs", [[0.9, 0.6], [0.6]])
def test_with_nothing_feasible_the_nearest_is_named(sweep_of, xs):
    sweep, trials, said = sweep_of(tradeoff, {"x": xs}, constraints={"cost": {"max": 0.25}})
    assert sweep.best is None and not any(trial.model for trial in trials)
    assert said.startswith("No complete trial meets the constraints, so there is no winner.")
    assert f"nearest is trial {len(xs) - 1}" in said and "0.36, and should be at most 0.25" in said


def test_a_rerun_that_breaks_a_constraint_does_not_win(sweep_of):
    def run(params, seed, state):
        return tradeoff(params, seed, state) | {"cost": params["x"] * params["epochs"]}

    keys = {"constraints": {"cost": {"max": 1}}, "confirm": {"seeds": 2, "set": {"epochs": 2}}}
    sweep, _, said = sweep_of(run, {"x": [0.8, 0.4]}, **keys)
    assert (sweep.best.confirms, sweep.best.params["epochs"]) == (1, 2)
    assert "Trial 0 is not confirmed: in its rerun, cost is 1.6" in said


def test_a_constraint_that_is_never_reported_fails_the_trial(sweep_of):
    sweep, *_ = sweep_of(tradeoff, {"x": 0.5}, constraints={"latency": {"max": 1}})
    assert "never reported the metric 'latency'; it reported loss, cost" in sweep.reason


@pytest.mark.parametrize("method", ["auto", "bayes"])
def test_a_search_learns_where_the_limit_is(sweep_of, method):
    keys = {"method": method, "run_cap": 30, "constraints": {"cost": {"max": 0.04}}}
    sweep, trials, _ = sweep_of(tradeoff, {"x": RANGE}, **keys)
    assert 0.18 < sweep.best.params["x"] <= 0.2
    assert median(trial.params["x"] for trial in trials[15:]) < 0.3


@pytest.mark.parametrize("method", ["auto", "bayes"])
def test_a_search_spreads_over_the_front_and_keeps_its_models(sweep_of, method):
    keys = {"method": method, "run_cap": 40, "metrics": ["loss", "cost"]}
    sweep, trials, _ = sweep_of(tradeoff, {"x": RANGE, "waste": RANGE}, **keys)
    front = spec_of(sweep).objective.front(trials)
    points = [(t.metrics["loss"][0], t.metrics["cost"][0]) for t in trials]
    beaten = [any(a <= p[0] and b <= p[1] and (a, b) != p for a, b in points) for p in points]
    assert {t.number for t in front} == {t.number for t in trials if not beaten[t.number]}
    assert median(trial.params["waste"] for trial in trials[20:]) < 0.25
    assert front[0].params["x"] - front[-1].params["x"] > 0.6
    assert sweep.best.number == front[0].number and sweep.best.has_model


def test_auto_hears_how_far_the_running_trials_are(rig, sweep_of, monkeypatch):
    heard, real = [], improvement.suggestions

    def suggestions(dimensions, evidence, *rest):
        ended = [t for t in rig.trials(reading.active_sweeps(rig.db)[0].id) if t.state.ended]
        heard.append(sum(item.score is not None for item in evidence) - len(ended))
        return real(dimensions, evidence, *rest)

    monkeypatch.setattr(improvement, "suggestions", suggestions)
    sweep_of(tradeoff, {"x": RANGE, "epochs": 20}, 4, method="auto", run_cap=16)
    assert max(heard) > 0


def test_intervals_and_tests_over_folds_are_corrected_everywhere(rig):
    spec = toy_spec(x=[0.3, 0.35], epochs=1, top={"folds": 5, "early_terminate": "none"})
    sweep = rig.run(rig.submit(spec))
    a, b = trials = rig.trials(sweep.id)

    def half(values):
        return stats.t.ppf(0.975, 4) * stdev(values) * math.sqrt(1 / 5 + 1 / 4)

    listed = json.loads(pages.orjson.dumps(pages.trial(rig.db, sweep.id, 0)))
    for low, high in (
        listed["metrics"]["val_error"]["ci95"],
        next(one for one in ranking(sweep, trials) if one.trial == 0).score.ci95,
        curve(sweep, trials, "x", "val_error").series[0].points[0].ci95,
    ):
        assert (high - low) / 2 == pytest.approx(half(a.metrics["val_error"]))
    gaps = [x - y for x, y in zip(a.metrics["val_error"], b.metrics["val_error"], strict=True)]
    (effect,) = effects(sweep, trials, "val_error").effects
    for found in compare(a, b, "val_error", "minimize"), effect:
        assert found.ci95[1] == pytest.approx(fmean(gaps) + half(gaps))
        assert found.p_value == pytest.approx(ranking(sweep, trials)[1].p_value)
    with pytest.raises(BadInput, match="cannot go with folds"):
        rig.change(sweep.id, seeds=6)


@pytest.mark.parametrize("keys", [{"method": "bayes"}, {"early_terminate": "folds"}])
def test_only_a_hopeless_trial_loses_its_other_folds(rig, keys):
    keys = {"folds": 4, "method": "random", "run_cap": 3} | keys
    keys["try_first"] = [{"x": x} for x in (0.3, 2.0, 0.33)]
    sweep = rig.run(rig.submit(toy_spec(x=RANGE, epochs=1, top=keys)), slots=1)
    states = [[one.state for one in rig.replicates(sweep.id, number)] for number in range(3)]
    assert states == [["complete"] * 4, ["complete"] * 2 + ["pruned"] * 2, ["complete"] * 4]


@pytest.mark.parametrize("method", ["grid", "auto", "random"])
def test_a_design_that_measures_effects_keeps_every_fold(rig, method):
    spec = toy_spec(
        x=[0.3, 2.0], ballast=[0, 1, 2, 3], epochs=1, top={"folds": 3, "method": method}
    )
    sweep = rig.run(rig.submit(spec), slots=1)
    assert sweep.counts["complete"] == 8
    effect = next(e for e in effects(sweep, rig.trials(sweep.id)).effects if e.parameter == "x")
    assert effect.difference == pytest.approx(-1.7, abs=0.05)


def test_patience_ends_a_search_until_it_gets_more(rig):
    spec = toy_spec(x=RANGE, epochs=1, top={"method": "random", "run_cap": 90, "patience": 4})
    sweep = rig.run(rig.submit(spec), slots=1)
    assert sweep.searched == sweep.best.number + 5 and "patience is 4" in sweep.reason
    rig.change(sweep.id, seeds=3)
    assert rig.run(sweep.id, slots=1).searched == sweep.searched
    rig.change(sweep.id, run_cap=91)
    assert sweep.searched + 4 <= rig.run(sweep.id, slots=1).searched < 91


@pytest.mark.parametrize(
    "keys",
    [
        {"method": "auto", "run_cap": 10},
        {"method": "random", "run_cap": 50, "patience": 3},
        {"method": "random", "run_cap": 4, "folds": 3, "confirm": {"set": {"epochs": 5}}},
        {"method": "pbt", "pbt": {"population": 4, "every": 1}},
        {"method": "auto", "run_cap": 10, "constraints": {"val_error": {"min": 0.4}}},
    ],
)
def test_kills_change_nothing(rig, keys):
    spec = toy_spec(x=RANGE, top=keys)
    sweep_id = rig.submit(spec)
    while not rig.sweep(sweep_id).state.ended:
        rig.driver(sweep_id, slots=1).rounds(2).die()
    assert outcome(rig, sweep_id) == undisturbed(rig, spec, slots=1)


def test_an_expression_is_no_parameter_of_its_own(sweep_of):
    def run(params, seed, state):
        return {"loss": params["area"] + random.Random(f"{seed}{params}").random()}

    given = {"a": [1, 2], "b": [3, 5], "area": {"expression": "a * b"}}
    sweep, trials, _ = sweep_of(run, given, seeds=3, confirm={"top": 1, "set": {"a": 10}})
    assert [one.parameter for one in effects(sweep, trials).effects] == ["a", "b"]
    assert [len(series.points) for series in curve(sweep, trials, "a").series] == [2, 2]
    assert trials[-1].params["area"] == 30
    given |= {"a": RANGE, "b": RANGE}
    *_, said = sweep_of(run, given, method="random", run_cap=20, require="area < 0.2")
    assert "a, b are not drawn apart" in said


def xs(rig, sweep_id):
    return [trial.params["x"] for trial in rig.trials(sweep_id)]


@pytest.mark.parametrize("method", ["random", "qmc", "bayes", "cmaes", "auto"])
def test_a_running_search_takes_a_new_range_and_points(rig, method):
    keys = {"method": method, "run_cap": 20, "try_first": {"epochs": 1}}
    sweep_id = rig.submit(toy_spec(x=RANGE, epochs=1, top=keys))
    driver = rig.driver(sweep_id, slots=1).rounds(8)
    rig.change(sweep_id, parameters={"x": {"min": 2.0, "max": 3.0}}, try_first=[{"x": -5}])
    driver.finish()
    found = xs(rig, sweep_id)
    assert len(found) == 21 and max(found[:8]) <= 1 and found[8] == -5 and min(found[9:]) >= 2
    changes = [(one.key, one.next_trial) for one in rig.sweep(sweep_id).amendments]
    assert changes == [("run_cap", 8), ("parameters.x", 8), ("try_first", 8)]


def test_running_trials_are_stopped_by_the_budget_as_it_is_now(rig):
    sweep_id = rig.submit(toy_spec(x=RANGE, epochs=9, top={"method": "auto", "run_cap": 3}))
    driver = rig.driver(sweep_id, slots=3).rounds(1)
    rig.change(sweep_id, run_cap=500)
    driver.rounds(7).die()
    assert any(trial.state == "pruned" for trial in rig.trials(sweep_id)[:3])


def test_a_widened_search_still_knows_its_results(rig):
    sweep_id = rig.submit(toy_spec(x=RANGE, epochs=1, top={"method": "auto", "run_cap": 12}))
    rig.run(sweep_id, slots=1)
    with pytest.raises(Conflict, match="give a higher run_cap as well"):
        rig.change(sweep_id, parameters={"x": {"min": -1}})
    rig.change(sweep_id, parameters={"x": {"min": -1}}, run_cap=20)
    rig.run(sweep_id, slots=1)
    assert abs(median(xs(rig, sweep_id)[12:]) - 0.3) < 0.2


def test_a_grid_runs_just_its_new_points(rig):
    sweep_id = rig.run(rig.submit(toy_spec(x=[1, 2, 3]))).id
    rig.change(sweep_id, parameters={"x": [3, 4, 0.5]})
    assert rig.run(sweep_id).planned == 5 and xs(rig, sweep_id) == [1, 2, 3, 4, 0.5]
    rig.change(sweep_id, seeds=2)
    assert rig.run(sweep_id).planned == 5
    for wrong, why in [({"x": ["a"]}, "not a number"), ({"xx": 1}, "did you mean 'x'")]:
        with pytest.raises(BadInput, match=why):
            rig.change(sweep_id, parameters=wrong)


def test_a_steered_random_search_has_only_modelled_effects(rig):
    sweep_id = rig.submit(toy_spec(x=RANGE, epochs=1, top={"method": "random", "run_cap": 15}))
    rig.driver(sweep_id).rounds(3).die()
    rig.change(sweep_id, parameters={"x": {"max": 9}})
    found = effects(rig.run(sweep_id), rig.trials(sweep_id))
    assert {effect.basis for effect in found.effects} == {"model"}


def test_one_trial_is_stopped_and_the_rest_go_on(rig):
    sweep_id = rig.submit(toy_spec(x=[1, 2, 3], epochs=6))
    driver = rig.driver(sweep_id).rounds(2)
    control.stop_trial(rig.db, sweep_id, 1)
    driver.finish()
    ends = [(t.state, t.epochs_done) for t in rig.trials(sweep_id)]
    assert ends == [("complete", 6), ("pruned", 2), ("complete", 6)]
    with pytest.raises(Conflict, match="trial 0 is complete"):
        control.stop_trial(rig.db, sweep_id, 0)


def test_several_sweeps_guide_a_search(rig):
    def search(x, **keys):
        return rig.run(rig.submit(toy_spec(x=x, epochs=1, top=keys)), slots=1).id

    earlier = [search(x) for x in ([-9, -5, -2, 0], [1, 3, 9])]
    guided = search({"min": -10, "max": 10}, method="auto", run_cap=2, warm_start=earlier)
    assert all(abs(x) < 2 for x in xs(rig, guided))


def noisy_descent(params, seed, state):
    """SGD's expected loss on a noisy quadratic. It takes a high rate first, and then a low one."""
    lr, curvatures = params["lr"], (1.0, 0.3, 0.1)
    for _ in range(10):
        squares = zip(curvatures, state.get("squares", [100.0] * 3), strict=True)
        state["squares"] = [(1 - lr * h) ** 2 * square + lr * lr * h for h, square in squares]
    state["rates"] = [*state.get("rates", []), lr]
    loss = sum(h * square for h, square in zip(curvatures, state["squares"], strict=True))
    return {"loss": loss, "mean_rate": fmean(state["rates"])}


SCHEDULED = {"lr": {"distribution": "log_uniform_values", "min": 0.001, "max": 1}, "epochs": 10}


def test_pbt_beats_as_many_epochs_of_random_search(rig, sweep_of):
    ratios = []
    for seed in range(5):
        pbt, trials, said = sweep_of(noisy_descent, SCHEDULED, 2, method="pbt", seed=seed)
        plain, *_ = sweep_of(noisy_descent, SCHEDULED, 2, method="random", run_cap=8, seed=seed)
        assert sum(t.epochs_done - t.details.get("forked_at", 0) for t in trials) == 8 * 10
        ratios.append(pbt.best.metrics["loss"][0] / plain.best.metrics["loss"][0])
    assert max(ratios) <= 1 and median(ratios) < 0.7
    # The schedule that is shown is the one that the winner's weights went through.
    stages = winners_schedule(pbt, trials)
    rates = [s.setting["lr"] for s in stages for _ in range(s.first_epoch, s.last_epoch + 1)]
    assert len(rates) == 10 and fmean(rates) == pytest.approx(pbt.best.metrics["mean_rate"][0])
    assert "Its schedule was lr=" in said and "extend" not in said
    assert len(reading.epochs(rig.db, pbt.id, number=pbt.best.number)) == 10


def test_forks_take_the_places_of_diverged_trials(sweep_of):
    def run(params, seed, state):
        if params["lr"] > 0.1 and not state:
            raise Diverged
        return noisy_descent(params, seed, state)

    sweep, *_ = sweep_of(run, SCHEDULED, method="pbt")
    assert sweep.counts["diverged"] > 0 and sweep.counts["complete"] == 8


def test_a_fork_never_starts_from_nothing(rig):
    spec = toy_spec(x=RANGE, top={"method": "pbt", "pbt": {"population": 2, "every": 2}})
    driver = rig.driver(sweep_id := rig.submit(spec), slots=1)
    while len(rig.trials(sweep_id)) < 3:
        driver.round()
    Storage(rig.settings.storage_url, sweep_id).remove("checkpoints/2")
    driver.finish()
    assert rig.trials(sweep_id)[2].reason == "the checkpoint that it was forked from is lost"


def test_a_baseline_has_no_part_in_a_grids_effects_and_is_rerun_as_it_was(rig):
    keys = {"seeds": 4, "try_first": {"x": 0.2, "epochs": 30}}
    spec = toy_spec(x=[0.2, 0.4], top=keys | {"confirm": {"top": 1, "set": {"ballast": 1}}})
    sweep = rig.run(rig.submit(spec))
    (effect,) = effects(sweep, rig.trials(sweep.id), "val_error").effects
    assert abs(effect.difference) < 0.03
    assert (sweep.best.confirms, sweep.best.params["epochs"]) == (0, 30)


def test_a_changed_expression_makes_no_effect_of_its_input(rig):
    spec = toy_spec(ballast=[1, 2], x={"expression": "0 * ballast"}, top={"seeds": 3})
    rig.driver(sweep_id := rig.submit(spec), slots=1).rounds(1).die()
    rig.change(sweep_id, parameters={"x": {"expression": "0 * ballast + 5"}})
    found = effects(rig.run(sweep_id), rig.trials(sweep_id), "val_error").effects
    assert [abs(one.difference) for one in found if one.parameter == "ballast"] == [0]


def test_leaders_that_confirm_set_makes_alike_are_rerun_once(rig):
    keys = {"confirm": {"top": 2, "seeds": 2, "set": {"epochs": 4}}}
    sweep = rig.run(rig.submit(toy_spec(x=[0.3, 2], epochs=[1, 2], top=keys)))
    assert xs(rig, sweep.id)[4:] == [0.3, 2, 0.3]


def test_the_kept_model_and_the_best_stay_feasible_seed_by_seed(rig, sweep_of):
    costs = dict(zip(replicate_seeds(0, 4), [0.2, 1.4, 9, 9], strict=True))

    def run(params, seed, state):
        cost = costs.get(seed, 0.5) * params["x"]
        return {"loss": 10 - cost, "cost": cost}

    keys = {"seeds": 2, "constraints": {"cost": {"max": 1}}, "confirm": {"top": 1, "seeds": 2}}
    sweep, trials, _ = sweep_of(run, {"x": [1, 0.1]}, **keys)
    assert (sweep.best.confirms, trials[0].details["model_replicate"]) == (0, 0)
    rig.change(sweep.id, seeds=4)
    assert rig.run(sweep.id).best.params["x"] == 0.1


def test_versus_leaves_out_infeasible_reruns(sweep_of):
    def run(params, seed, state):
        return {"loss": params["m"] + seed % 7, "cost": params["epochs"] / params["m"]}

    keys = {"constraints": {"cost": {"max": 1}}, "confirm": {"seeds": 1, "set": {"epochs": 2}}}
    *_, said = sweep_of(run, {"m": [1, 2]}, versus={"parameter": "m", "repeats": 2}, **keys)
    assert said.startswith("The values of m cannot be compared")
    assert "2 of the searches with m=1 gave no rerun winner." in said


def test_added_points_run_whatever_has_ended_the_search(rig):
    keys = {"method": "random", "run_cap": 9, "patience": 1, "metric": {"target": 99}}
    sweep = rig.run(rig.submit(toy_spec(x=RANGE, top=keys)), slots=1)
    rig.change(sweep.id, try_first=[{"x": 5}, {"x": 6}, {"x": 7}])
    assert xs(rig, rig.run(sweep.id).id)[1:] == [5, 6, 7]


def test_pbt_outlives_many_failures_but_not_a_cancel(rig, sweep_of):
    def run(params, seed, state):
        assert state or params["lr"] < 0.05
        return noisy_descent(params, seed, state)

    keys = {"method": "pbt", "pbt": {"population": 16, "every": 5}}
    sweep, *_ = sweep_of(run, SCHEDULED, **keys)
    assert (sweep.state, sweep.counts["complete"]) == ("finished", 16)
    assert sweep.counts["failed"] >= 5
    control.cancel(rig.db, again := rig.submit(sweep.spec))
    with pytest.raises(Conflict, match="without its checkpoints"):
        rig.change(again, time_budget="1h")
