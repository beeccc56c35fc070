"""`depthsweep.Sampler` in plain Optuna studies."""

import math
import pickle
import subprocess
import sys
from statistics import fmean, median

import optuna
import pytest
from optuna.trial import TrialState

import depthsweep


def optimize(objective, trials, seed=0, sampler=None, **options):
    study = optuna.create_study(sampler=sampler or depthsweep.Sampler(seed=seed), **options)
    study.optimize(objective, n_trials=trials)
    return study


def bowl(trial):
    return (trial.suggest_float("x", 0, 1) - 0.8) ** 2 + (
        trial.suggest_float("y", 0, 1) - 0.25
    ) ** 2


def mixed(trial):
    loss = (math.log10(trial.suggest_float("lr", 1e-6, 1, log=True)) + 1.5) ** 2 / 4
    loss += (math.log2(trial.suggest_int("width", 1, 1024, log=True)) - 7) ** 2 / 20
    loss += abs(trial.suggest_int("depth", 2, 20, step=3) - 14) / 20
    loss += trial.suggest_float("dropout", 0, 0.5, step=0.1) + trial.suggest_int("one", 0, 0)
    if trial.suggest_categorical("optimiser", ["sgd", None, 3]) == "sgd":
        return loss + (trial.suggest_float("momentum", 0, 1) - 0.8) ** 2
    return loss + 0.5


@pytest.mark.filterwarnings("error")
def test_it_searches_every_kind_of_parameter():
    """The best of 50 random trials is about 0.75."""
    studies = [optimize(mixed, 50, seed) for seed in range(3)]
    assert median(study.best_value for study in studies) < 0.2


def test_the_seed_fixes_the_trials_also_through_a_storage_and_a_pickle(tmp_path):
    whole = [trial.params for trial in optimize(mixed, 12).trials]
    stored = {"storage": f"sqlite:///{tmp_path}/s.db", "study_name": "s", "load_if_exists": True}
    sampler = pickle.loads(pickle.dumps(optimize(mixed, 8, **stored).sampler))
    optimize(mixed, 2, sampler=sampler, **stored)
    assert [trial.params for trial in optimize(mixed, 2, **stored).trials] == whole
    assert optimize(mixed, 1, seed=1).trials[0].params != whole[0]


def test_it_repeats_no_point_until_it_has_tried_all():
    def objective(trial):
        deep = trial.suggest_categorical("deep", [False, True])
        return trial.suggest_int("n", 1, 3) + (trial.suggest_int("extra", 1, 3) if deep else 0)

    tried = [str(trial.params) for trial in optimize(objective, 14).trials]
    assert len(set(tried[:12])) == 12


def test_several_goals_fill_the_front():
    def objective(trial):
        x, waste = trial.suggest_float("x", 0, 1), abs(trial.suggest_float("y", 0, 1) - 0.3)
        return x + waste, x - waste

    front = optimize(objective, 40, directions=["minimize", "maximize"]).best_trials
    assert len({int(4 * t.params["x"]) for t in front if abs(t.params["y"] - 0.3) < 0.05}) >= 3


def test_it_learns_from_pruned_trials_of_every_bracket():
    def objective(trial):
        trial.report(-bowl(trial), 1)
        trial.should_prune()
        raise optuna.TrialPruned

    pruner = optuna.pruners.HyperbandPruner(max_resource=81)
    trials = optimize(objective, 20, direction="maximize", pruner=pruner).trials
    assert max(trial.value for trial in trials) > -0.003


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("bad", [math.nan, math.inf])
def test_it_keeps_away_from_where_trials_give_no_number(bad):
    def objective(trial):
        loss = bowl(trial)
        return bad if trial.params["x"] < 0.5 else loss

    trials = optimize(objective, 30).trials
    assert sum(trial.params["x"] < 0.5 for trial in trials[10:]) <= 4


def test_it_keeps_to_a_constraint():
    def objective(trial):
        loss = bowl(trial)
        trial.set_constraint("size", trial.params["x"] - 0.5)
        return loss

    assert 0.45 < optimize(objective, 25).best_params["x"] <= 0.5


def test_ranges_may_depend_on_other_values_and_trials_may_run_at_once():
    def objective(trial):
        return -trial.suggest_int("inner", 0, trial.suggest_int("outer", 0, 9)) + bowl(trial)

    study = optuna.create_study(sampler=depthsweep.Sampler())
    study.optimize(objective, n_trials=24, n_jobs=3)
    assert all(trial.state is TrialState.COMPLETE for trial in study.trials)
    assert all(trial.params["inner"] <= trial.params["outer"] for trial in study.trials)


def share_near(defaults, trials):
    near = []
    for seed in range(6):
        study = optimize(bowl, trials.stop, sampler=depthsweep.Sampler(seed, defaults=defaults))
        assert study.trials[0].params == defaults
        points = [list(trial.params.values()) for trial in study.trials[trials]]
        near += [math.dist(point, defaults.values()) < 0.3 for point in points]
    return fmean(near)


def test_good_defaults_are_searched_around_and_poor_ones_are_left():
    assert share_near({"x": 0.75, "y": 0.3}, slice(1, 6)) > 0.55
    assert share_near({"x": 0.05, "y": 0.95}, slice(4, 12)) < 0.1


@pytest.mark.parametrize("defaults", [{"optimiser": "adam"}, {"lr": 2.0}, {"depth": "deep"}])
def test_a_default_outside_its_range_is_refused(defaults):
    with pytest.raises(ValueError, match=f"the default of {next(iter(defaults))}, "):
        optimize(mixed, 1, sampler=depthsweep.Sampler(defaults=defaults))


def test_it_imports_no_service():
    code = """
import sys, depthsweep, optuna
study = optuna.create_study(sampler=depthsweep.Sampler(seed=0))
study.optimize(lambda trial: trial.suggest_float("x", 0, 1), n_trials=8)
print(sorted({"ray", "mlflow", "torch", "fastapi", "depthsweep.service"} & sys.modules.keys()))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
