import random
from statistics import fmean

import pytest

from depthsweep.sweeps.domain.records import Epoch, Trial
from depthsweep.sweeps.domain.states import TrialState
from depthsweep.sweeps.search.stopping import make_stopper
from depthsweep.sweeps.spec.model import EarlyTerminate, Spec

HALVING = {"type": "hyperband", "min_iter": 2, "eta": 3}
MEDIAN = {"type": "median"}
AUTO = {"type": "auto", "min_iter": 2}


def stopper(rule, others=(), epoch=2, goal="minimize"):
    spec = Spec.from_json({"early_terminate": rule, "metric": {"goal": goal}})
    epochs = [Epoch(trial=n, epoch=epoch, metrics=error(v)) for n, v in enumerate(others)]
    return make_stopper(spec, epochs)


def error(*values):
    return {"val_error": list(values)}


@pytest.mark.parametrize(
    ("rule", "rungs"),
    [
        ({"min_iter": 2}, [2, 6, 18, 54]),
        ({}, [1, 3, 9, 27]),
        ({"max_iter": 27, "s": 2}, [3, 9]),
        ({"max_iter": 20, "eta": 2}, [1, 2, 5, 10]),
        ({"min_iter": 3, "max_iter": 27}, [3, 9]),
    ],
)
def test_rungs(rule, rungs):
    assert EarlyTerminate(type="hyperband", **rule).rungs()[:4] == rungs


def test_halving_keeps_the_best_third_by_the_replicates_mean():
    others = [1, 3, 5, 7, 9]
    assert stopper(HALVING, others).judge(9, 2, error(0, 5), 10) is None
    assert stopper(HALVING, others).judge(9, 2, error(0, 8), 10) == (
        "Stopped at epoch 2: val_error 4 was not in the best third (3 or lower)"
    )


def test_halving_acts_only_at_rungs():
    stopped = [e for e in range(1, 20) if stopper(HALVING, [1], e).judge(9, e, error(9), None)]
    assert stopped == [2, 6, 18]


@pytest.mark.parametrize("rule", [HALVING, MEDIAN, AUTO])
class TestStopperContract:
    def test_the_final_epoch_is_never_pruned(self, rule):
        assert stopper(rule, [1, 2, 3]).judge(9, 2, error(9), 2) is None
        assert stopper(rule, [1, 2, 3]).judge(9, 2, error(9), 3)

    def test_the_first_trial_and_ties_go_on(self, rule):
        assert stopper(rule).judge(9, 2, error(9), 10) is None
        assert stopper(rule, [0.15] * 5).judge(9, 2, error(0.1, 0.2), 10) is None

    def test_maximize(self, rule):
        assert stopper(rule, [1, 2, 3], goal="maximize").judge(9, 2, error(9), 10) is None
        assert " 0.5" in stopper(rule, [1, 2, 3], goal="maximize").judge(9, 2, error(0.5), 10)

    def test_an_epoch_without_the_metric_is_passed_over(self, rule):
        assert stopper(rule, [1, 2, 3]).judge(9, 2, {"other": [9.0]}, 10) is None

    def test_a_repeated_epoch_counts_once(self, rule):
        judge = stopper(rule, [1, 2, 3]).judge
        assert len({judge(9, 2, error(9), 10) for _ in range(3)}) == 1

    def test_a_trial_that_starts_over_is_no_rival_with_the_epochs_that_it_lost(self, rule):
        judge = stopper(rule, [1, 2, 3]).judge
        for trial in range(3):
            judge(trial, 1, error(1), 10)
        assert judge(9, 2, error(9), 10) is None

    def test_a_rebuilt_stopper_decides_the_same(self, rule):
        spec, rng = Spec.from_json({"early_terminate": rule}), random.Random(0)
        unbroken, epochs, stopped = make_stopper(spec, []), [], 0
        for trial in range(30):
            level = rng.random()
            for epoch in range(1, 10):
                metrics = error(level + 1 / epoch + rng.random() / 10)
                reason = unbroken.judge(trial, epoch, metrics, 9)
                assert make_stopper(spec, epochs).judge(trial, epoch, metrics, 9) == reason
                epochs.append(Epoch(trial=trial, epoch=epoch, metrics=metrics))
                if reason:
                    stopped += 1
                    break
        assert 10 < stopped < 30


def test_median_needs_three_others_and_waits_for_min_iter():
    assert stopper(MEDIAN, [1, 2]).judge(9, 2, error(9), 10) is None
    assert stopper(MEDIAN | {"min_iter": 3}, [1, 2, 3]).judge(9, 2, error(9), 10) is None
    assert stopper(MEDIAN, [1, 2, 3]).judge(9, 2, error(9), 10) == (
        "Stopped at epoch 2: its best val_error so far, 9, was worse than the median of "
        "3 other trials (2)"
    )


def test_median_forgives_one_bad_epoch():
    judge = stopper(MEDIAN, [1, 2, 3]).judge
    assert judge(9, 1, error(1.5), 10) is None
    assert judge(9, 2, error(9), 10) is None


@pytest.mark.parametrize(("foretells", "least", "most"), [(True, 0.6, 1), (False, 0, 0.3)])
def test_auto_stops_less_where_early_epochs_mislead(foretells, least, most):
    shares = []
    for seed in range(10):
        spec = Spec.from_json({"early_terminate": AUTO, "seed": seed})
        judge, rng, stopped = make_stopper(spec, []).judge, random.Random(seed), []
        for trial in range(200):
            early, late = rng.random(), rng.random()
            curve = enumerate([late if foretells else early] * 3 + [late], 1)
            stopped.append(any(judge(trial, epoch, error(value), 4) for epoch, value in curve))
        shares.append(fmean(stopped[100:]))
    assert least <= fmean(shares) <= most


def test_auto_waits_to_learn_a_scripts_length():
    rule = stopper(AUTO, [1, 2, 3])
    assert rule.judge(9, 2, error(9), None) is None
    rule.observe(Trial(number=0, state=TrialState.COMPLETE, params={}, epochs_done=8))
    assert "not in the best fifth" in rule.judge(9, 2, error(9), None)


@pytest.mark.parametrize("rule", [{"type": "auto"}, {"type": "auto", "max_iter": 30}])
def test_auto_lets_the_first_epoch_pass(rule):
    stopped = [e for e in range(1, 20) if stopper(rule, [1], e).judge(9, e, error(9), 50)]
    assert stopped == [2, 6, 18]


@pytest.mark.parametrize(("epoch", "stops"), [(7, True), (11, True), (12, False)])
def test_auto_soon_asks_again_of_a_trial_that_had_no_rivals(epoch, stops):
    judge = stopper(AUTO).judge
    assert judge(0, 6, error(9), 50) is None
    assert judge(1, 6, error(1), 50) is None
    why = f"Stopped at epoch {epoch}: at epoch 6, val_error 9 was not in the best fifth"
    assert judge(0, epoch, error(9), 50) == (f"{why} (1 or lower)" if stops else None)


def test_auto_spares_a_trial_that_has_taken_the_lead_since():
    judge = stopper(AUTO).judge
    assert not any([judge(0, 6, error(9), 50), judge(1, 6, error(1), 50)])
    assert judge(0, 7, error(0.5), 50) is None


def test_auto_asks_no_more_from_max_iter_on():
    judge = stopper(AUTO | {"max_iter": 7}).judge
    assert not any([judge(0, 6, error(9), 50), judge(1, 6, error(1), 50)])
    assert judge(0, 7, error(8), 50) is None


@pytest.mark.parametrize(
    ("budget", "finish"),
    [({"run_cap": 10}, 3), ({"run_cap": 10, "time_budget": "1h"}, 1), ({"run_cap": 500}, 1)],
)
def test_auto_finishes_three_trials_of_a_short_search(budget, finish):
    judge = make_stopper(Spec.from_json({"method": "auto"} | budget), []).judge
    stopped = [any(judge(n, e, error(n), 9) for e in range(1, 10)) for n in range(10)]
    assert stopped.index(True) == finish


@pytest.mark.parametrize("rule", [HALVING, MEDIAN, AUTO])
def test_infeasible_trials_push_out_no_other(rule):
    spec = Spec.from_json({"early_terminate": rule, "constraints": {"size": {"max": 1}}})
    for size, stops in (2, False), (1, True):
        made = make_stopper(spec, [Epoch(trial=n, epoch=2, metrics=error(n)) for n in range(4)])
        for n in range(4):
            made.observe(
                Trial(number=n, state=TrialState.PRUNED, params={}, metrics={"size": [size]})
            )
        assert bool(made.judge(9, 2, error(9), 10)) == stops


def test_nothing_is_stopped_unless_asked():
    assert stopper(None, [1, 2, 3]) is None


@pytest.mark.parametrize(
    ("budget", "fall", "stops"),
    [({"run_cap": 40}, 0.5, True), ({"run_cap": 40}, 1.5, False),
     ({"time_budget": 99}, 1.5, True), ({"time_budget": 99}, 4, False)],
)  # fmt: skip
def test_auto_spares_a_slow_starter_that_is_catching_up(budget, fall, stops):
    rivals = [Epoch(trial=n, epoch=2, metrics=error(1 + n)) for n in range(5)]
    judge = make_stopper(Spec.from_json({"method": "auto"} | budget), rivals).judge
    assert judge(9, 1, error(9 + fall), 10) is None
    assert bool(judge(9, 2, error(9), 10)) == stops


def two_goals(rule, second="latency", goal="minimize"):
    goals = [{"name": "val_error"}, {"name": second, "goal": goal}]
    return Spec.from_json({"early_terminate": rule, "metrics": goals})


@pytest.mark.parametrize("rule", [HALVING, MEDIAN, AUTO])
class TestSeveralGoals:
    def test_the_front_is_never_stopped_and_most_others_are(self, rule):
        made, rng = make_stopper(two_goals(rule, "speed", "maximize"), []), random.Random(0)
        points, stopped = [(rng.random(), rng.random()) for _ in range(200)], set()
        for n, (loss, speed) in enumerate(points):
            if any(made.judge(n, e, error(loss) | {"speed": [speed]}, 9) for e in range(1, 10)):
                stopped.add(n)
                assert any(a < loss and b >= speed for a, b in points[:n])
        assert len(stopped) > (20 if rule is MEDIAN else 100)

    def test_a_goal_that_comes_only_at_the_end_stops_nothing(self, rule):
        rivals = [Epoch(trial=n, epoch=2, metrics=error(n) | {"latency": [1]}) for n in range(4)]
        judge = make_stopper(two_goals(rule), rivals).judge
        assert judge(8, 2, error(8), 10) is None
        assert judge(9, 1, error(9) | {"latency": [1]}, 10) is None
        assert judge(9, 2, error(9), 10) == (
            "Stopped at epoch 2: 4 of 5 other trials had a better val_error than 9, "
            "and no worse latency"
        )

    @pytest.mark.parametrize(("size", "stops"), [(5, False), (10, True)])
    def test_a_trainers_model_size_is_a_goal(self, rule, size, stops):
        rivals = [Epoch(trial=n, epoch=2, metrics=error(n)) for n in range(4)]
        made = make_stopper(two_goals(rule, "model_size"), rivals)
        for n, weights in ({9: size} | dict.fromkeys(range(4), 10)).items():
            details = {"model_size": weights}
            made.observe(Trial(number=n, state=TrialState.RUNNING, params={}, details=details))
        assert bool(made.judge(9, 2, error(9), 10)) == stops
