"""The searcher's contract, over every method, and then what each method adds to it."""

import json
import math
from dataclasses import asdict, replace
from statistics import fmean, median
from types import SimpleNamespace

import optuna
import pytest
from optuna.distributions import FloatDistribution, IntDistribution

from depthsweep.sweeps.domain.errors import Conflict
from depthsweep.sweeps.domain.records import Trial
from depthsweep.sweeps.domain.states import TrialState as State
from depthsweep.sweeps.search.evidence import Outcome, weigh, with_survivors
from depthsweep.sweeps.search.proposer import Search
from depthsweep.sweeps.spec import samplers
from depthsweep.sweeps.spec.model import ADAPTIVE, Method
from tests.sweeps.spec.planning import Anything, anything, built_in, install, plan

every_method = pytest.mark.parametrize("method", [m for m in Method.__args__ if m != "pbt"])
adaptive = pytest.mark.parametrize("method", ADAPTIVE)
PLANE = "x: {min: 0.0, max: 1.0}, y: {min: 0.0, max: 1.0}"
LATTICE = "x: {min: 0, max: 1, step: 0.05}, y: {min: 0, max: 1, step: 0.05}"


def bowl(params):
    return (params["x"] - 0.8) ** 2 + (params["y"] - 0.25) ** 2


def share_near_the_best(trials):
    """Random points give 0.18."""
    return fmean(bowl(trial.params) < 0.06 for trial in trials)


def complete(value):
    return {"state": State.COMPLETE, "metrics": {"loss": [value], "val_error": [value]}}


def run(text, method, count, outcome=None, *, restart=False, prior=(), more=()):
    """Trials as the ledger would hold them. Without an outcome they all stay in flight."""
    planned = plan(text, f"method={method}", f"run_cap={count}", *more, samples=0)
    trials, search = [], None
    while len(trials) < count:
        if restart or search is None:
            search = Search(planned.spec, planned.data, trials, prior)
        if (proposal := search.propose()) is None:
            break
        stored = json.loads(json.dumps(asdict(proposal), allow_nan=False))
        trial = Trial(number=len(trials), state=State.RUNNING, **stored)
        if outcome:
            trial = replace(trial, **outcome(trial.params))
            search.observe(trial)
        trials.append(trial)
    return trials


def points(trials):
    return [json.dumps(trial.params, sort_keys=True) for trial in trials]


def in_bowl(params):
    return complete(bowl(params))


@every_method
def test_fifteen_points_make_fifteen_trials(method):
    text = built_in("arch: [sresnet, resnet], depth: [8, 10, 12], p_s: [0.4, 0.6, 0.8, 1]")
    assert plan(text, f"method={method}", "run_cap=30").trials == 15
    trials = run(text, method, 30, lambda params: complete(params["depth"]))
    assert len(trials) == len(set(points(trials))) == 15
    assert all(("p_s" in t.params) == (t.params["arch"] == "sresnet") for t in trials)


@every_method
@pytest.mark.parametrize("restart", [False, True])
def test_no_point_twice_among_trials_in_flight(method, restart):
    trials = run(anything("x: [1, 2, 3], y: [a, b]"), method, 10, restart=restart)
    assert len(trials) == len(set(points(trials))) == 6


@every_method
def test_a_restart_changes_nothing(method):
    count = 6 if method == "gp" else 14
    unbroken = run(anything(LATTICE), method, count, in_bowl)
    assert run(anything(LATTICE), method, count, in_bowl, restart=True) == unbroken
    assert len(set(points(unbroken))) == count


@every_method
def test_the_seed_changes_all_but_a_grid(method):
    one, other = (points(run(anything(LATTICE), method, 3, more=[f"seed={s}"])) for s in (0, 1))
    assert (one == other) == (method == "grid")


@every_method
def test_values_and_types_survive_a_restart(method):
    values = [0, False, 1, True, None, 0.5, "0"]
    text = anything(f"x: {json.dumps(values)}")
    trials = run(text, method, 9, lambda params: complete(len(repr(params))), restart=True)
    assert sorted(repr(trial.params["x"]) for trial in trials) == sorted(map(repr, values))


@every_method
def test_first_points_conditions_and_exclusions(method):
    text = anything(
        "opt: [a, b], g: {parameters: {m: {values: [1, 2, 3], when: {opt: a}}}}, n: [1, 2]",
        "exclude: [{g.m: 2, n: 2}]\ntry_first: [{opt: b, n: 2}, {g.m: 3, n: 1}, {opt: b, n: 2}]",
    )
    found = [t.params for t in run(text, method, 9, lambda p: complete(p["n"]), restart=True)]
    assert found[:2] == [{"opt": "b", "n": 2}, {"opt": "a", "g": {"m": 3}, "n": 1}]
    assert len(found) == 7
    assert {"opt": "a", "g": {"m": 2}, "n": 2} not in found
    assert all(("g" in params) == (params["opt"] == "a") for params in found)


@every_method
def test_a_space_of_one_point(method):
    assert [t.params for t in run(anything("x: 1"), method, 3, lambda _: complete(1))] == [{"x": 1}]


@every_method
@pytest.mark.parametrize("state", [State.DIVERGED, State.FAILED, State.PRUNED, State.CANCELLED])
def test_a_search_goes_on_when_no_trial_completes(method, state):
    ended = {"state": state, "metrics": {"loss": [1.0]} if state is State.PRUNED else {}}
    assert len(set(points(run(anything(LATTICE), method, 5, lambda _: ended)))) == 5


@pytest.mark.parametrize("method", ["grid", "random"])
def test_the_plans_samples_are_the_first_trials(method):
    samples = plan(anything(LATTICE), f"method={method}").samples
    assert [trial.params for trial in run(anything(LATTICE), method, 5)] == samples


@pytest.mark.parametrize("method", ["grid", "random"])
def test_work_per_proposal_stays_flat_to_the_last_point(method, monkeypatch):
    class Counting(Anything):
        calls = 0

        def resolve(self, params, data):
            self.calls += 1
            return dict(params)

    install(monkeypatch, anything=(trainer := Counting()))
    trials = run(anything("x: {min: 1, max: 3000}"), method, 4000)
    assert len(set(points(trials))) == 3000
    assert trainer.calls < 8 * 3000


def test_qmc_spreads_evenly():
    trials = run(anything(PLANE), "qmc", 16, restart=True)
    assert len({(int(4 * t.params["x"]), int(4 * t.params["y"])) for t in trials}) == 16


@pytest.mark.parametrize(
    ("x", "middle", "share"),
    [
        ("{min: 0.0, max: 1.0}", lambda x: 0.25 < x < 0.75, 0.5),
        ("{distribution: log_uniform_values, min: 1, max: 1e4}", lambda x: 10 < x < 1e3, 0.5),
        ("[1, 2, 3, 4]", lambda x: x in (2, 3), 0.5),
        ("[a, b, c, d]", lambda x: x in "bc", 0.5),
        ("{values: [1, 2, 3], probabilities: [0.4, 0.2, 0.4]}", lambda x: x == 2, 0.2),
        (
            "{values: [1, 2, 3, 4], probabilities: [0.25, 0.25, 0.25, 0.25]}",
            lambda x: 1 < x < 4,
            0.5,
        ),
        ("{distribution: normal, mu: 0, sigma: 1}", lambda x: abs(x) < 0.6745, 0.5),
        ("{distribution: q_normal, mu: 0, sigma: 1, q: 1}", lambda x: x == 0, 0.383),
    ],
)
def test_autos_first_draws_follow_the_specs_distribution(x, middle, share):
    trials = run(anything(f"x: {x}, y: {{min: 0.0, max: 1.0}}"), "auto", 300)
    assert fmean(middle(trial.params["x"]) for trial in trials) == pytest.approx(share, abs=0.06)


def test_auto_finds_a_best_point_in_a_corner():
    trials = run(anything(PLANE), "auto", 20, lambda p: complete(p["x"] - p["y"]))
    assert min(trial.params["x"] - trial.params["y"] for trial in trials) < -0.97


@pytest.mark.parametrize(("method", "count"), [("bayes", 40), ("gp", 14), ("cmaes", 48)])
@pytest.mark.parametrize(("goal", "sign"), [("minimize", 1), ("maximize", -1)])
def test_adaptive_methods_close_in(method, count, goal, sign):
    more = [f"metric={{name: loss, goal: {goal}}}"]
    trials = run(anything(PLANE), method, count, lambda p: complete(sign * bowl(p)), more=more)
    assert share_near_the_best(trials) > 0.4


def test_bayes_learns_from_pruned_trials_alone():
    def pruned(params):
        return {"state": State.PRUNED, "epochs_done": 1, "metrics": {"loss": [bowl(params)]}}

    assert share_near_the_best(run(anything(PLANE), "bayes", 40, pruned)) > 0.4


@pytest.mark.parametrize("state", [State.DIVERGED, State.FAILED])
def test_bayes_keeps_away_from_where_trials_end_badly(state):
    def outcome(params):
        return {"state": state} if params["x"] < 0.5 else complete(params["y"])

    assert sum(t.state is state for t in run(anything(PLANE), "bayes", 50, outcome)[20:]) < 9


def test_how_each_end_is_scored():
    best_first = [
        Outcome({}, State.COMPLETE, (2,)),
        Outcome({}, State.COMPLETE, (50,)),
        Outcome({}, State.PRUNED, (30,), step=3),
        Outcome({}, State.PRUNED, (1,), step=1),
        Outcome({}, State.PRUNED, (9,), step=1),
        Outcome({}, State.DIVERGED, (0,)),
    ]
    untold = [Outcome({}, state, (0,)) for state in (State.FAILED, State.CANCELLED, State.RUNNING)]
    scores = [item.score for item in weigh(best_first + untold)]
    assert scores[:6] == sorted(set(scores[:6]))
    assert scores[6:] == [None] * 3


def test_a_later_word_on_a_trial_replaces_the_earlier():
    spec = plan(anything(PLANE), "method=bayes", "run_cap=20").spec
    trials = run(anything(PLANE), "bayes", 12, in_bowl)
    failed = [replace(trial, state=State.FAILED, metrics={}) for trial in trials]
    retried = Search(spec, None, failed)
    for trial in trials + trials:
        retried.observe(trial)
    proposal = retried.propose()
    assert proposal == Search(spec, None, trials).propose() != Search(spec, None, failed).propose()


@adaptive
@pytest.mark.parametrize("epochs", [5, 20])
def test_a_warm_start_begins_near_the_earlier_best(method, epochs):
    wider = f"x: {{min: 0.0, max: 1.5}}, y: {{min: 0.0, max: 1.0}}, epochs: {epochs}"
    prior = run(anything(wider), "random", 60, in_bowl)
    prior.append(Trial(number=60, params={"z": "other"}, **complete(-1)))
    trials = run(anything(PLANE + ", epochs: 20"), method, 3, in_bowl, prior=prior)
    assert fmean(bowl(trial.params) for trial in trials) < 0.1


def test_an_earlier_sweeps_points_may_be_tried_again():
    text = anything("x: [0, 1], y: [0, 1]")
    assert len(run(text, "bayes", 9, in_bowl, prior=run(text, "grid", 9, in_bowl))) == 4


def test_a_running_trial_that_has_outlasted_the_stopped_ones_ranks_above_them():
    ways = [(State.COMPLETE, 9), (State.RUNNING, 4), (State.PRUNED, 2), (State.RUNNING, 2)]
    outcomes = [Outcome({}, state, (-n,), epochs) for n, (state, epochs) in enumerate(ways)]
    *scores, young = (item.score for item in weigh(with_survivors(outcomes)))
    assert scores[0] < scores[1] < scores[2] and young is None


@pytest.mark.parametrize("budget", [[], ["time_budget=1h"]])
def test_auto_prefers_cheap_trials_only_under_a_time_budget(budget):
    def outcome(params):
        return complete((params["x"] - 0.6) ** 2) | {"seconds": 100 ** params["y"]}

    searches = [
        run(anything(PLANE), "auto", 24, outcome, more=[*budget, f"seed={s}"]) for s in (0, 1, 2)
    ]
    cost = median(trial.params["y"] for trials in searches for trial in trials[10:])
    assert cost < 0.2 if budget else cost > 0.3


def test_auto_searches_around_good_defaults():
    text = anything("x: {min: 0.0, max: 1.0, default: 0.75}, y: {min: 0.0, max: 1.0, default: 0.3}")
    searches = [run(text, "auto", 6, in_bowl, more=[f"seed={seed}"]) for seed in range(6)]
    assert share_near_the_best([trial for trials in searches for trial in trials[1:]]) > 0.45


def test_a_plug_in_sees_real_values_and_keeps_its_state(monkeypatch):
    class Recorder(optuna.samplers.RandomSampler):
        def after_trial(self, study, trial, state, values):
            heard.append((self, study, trial, values))

    heard = []
    monkeypatch.setattr(
        samplers, "installed", lambda: {"own": SimpleNamespace(load=lambda: Recorder)}
    )
    text = anything(
        "lr: {distribution: log_uniform_values, min: 1e-4, max: 1}, n: {min: 2, max: 8, step: 2}, "
        "opt: [a, b], m: {min: 0.5, max: 1.0, when: {opt: a}}, shape: [[1, 2], [3]]"
    )
    more = ["sampler=own", "metric={name: loss, goal: maximize}"]
    trials = run(text, "bayes", 14, lambda params: complete(7 * params["lr"]), more=more)
    assert len({sampler for sampler, *_ in heard}) == 1
    assert [values for *_, values in heard] == [
        pytest.approx([7 * t.params["lr"]]) for t in trials[:-1]
    ]
    study = heard[0][1]
    assert study.best_params["lr"] == max(trial.params["lr"] for trial in trials[:-1])
    for seen, trial in zip(study.trials, trials, strict=True):
        assert seen.params | {"shape": json.loads(seen.params["shape"])} == trial.params
        assert seen.distributions["lr"] == FloatDistribution(1e-4, 1, log=True)
        assert seen.distributions["n"] == IntDistribution(2, 8, step=2)


@adaptive
def test_every_distribution_passes_through_optuna(method):
    text = anything(
        "a: {distribution: q_log_uniform_values, min: 1, max: 1000, q: 8}, "
        "b: {distribution: q_normal, mu: 0, sigma: 1, q: 0.1}, c: {distribution: log_normal}, "
        "d: {min: 0.1, max: 0.7, step: 0.1}, e: {min: 0, max: 1000000000000}, "
        "f: {distribution: q_log_uniform_values, min: 0.01, max: 1, q: 0.01}, "
        "g: {distribution: beta, a: 1, b: 9}"
    )
    count = 5 if method == "gp" else 9
    unbroken = run(text, method, count, lambda p: complete(p["c"]))
    assert run(text, method, count, lambda p: complete(p["c"]), restart=True) == unbroken
    assert all(
        t.params["a"] % 8 == 0 and t.params["d"] == round(t.params["d"], 1) for t in unbroken
    )


def test_proposals_in_flight_together_differ():
    spec = plan(anything(PLANE), "method=bayes", "run_cap=40").spec
    search = Search(spec, None, run(anything(PLANE), "bayes", 15, in_bowl))
    batch = [tuple(search.propose().params.values()) for _ in range(6)]
    assert min(math.dist(a, b) for a in batch for b in batch if a is not b) > 0.005


def test_a_newer_releases_trials_are_refused():
    trial = Trial(number=0, state=State.RUNNING, params={}, draw={"version": 2})
    with pytest.raises(Conflict, match="upgrade"):
        Search(plan(anything()).spec, None, [trial])


@every_method
def test_trials_from_before_the_trainer_gained_a_parameter_are_not_run_again(method):
    planned = plan(built_in("depth: [8, 14, 20], width: [4, 8]"), f"method={method}", samples=0)
    search = Search(planned.spec, planned.data, [])
    old = []
    for number in range(4):
        params = search.propose().params
        del params["init"], params["augment"]
        old.append(Trial(number=number, state=State.RUNNING, params=params))
    search = Search(planned.spec, planned.data, old)
    search.observe(replace(old[0], **complete(1.0)))
    points = [one.params for one in [*old, *iter(search.propose, None)]]
    assert len(points) == len({(params["depth"], params["width"]) for params in points}) == 6


def test_a_restart_does_not_take_the_default_of_an_unused_parameter_for_a_searched_value():
    decay = "weight_decay: {min: 0.0, max: 0.1, when: {optimizer: sgd}}"
    text = built_in(f"lr: {{min: 0.01, max: 0.1}}, optimizer: [sgd, adam], {decay}")
    unbroken, restarted = (
        run(text, "auto", 10, lambda params: complete(params["lr"]), restart=restart)
        for restart in (False, True)
    )
    assert {trial.params["optimizer"] for trial in unbroken} == {"sgd", "adam"}
    assert [trial.params for trial in restarted] == [trial.params for trial in unbroken]


def test_a_restart_keeps_trials_whose_unused_parameter_has_a_default_outside_its_range():
    decay = "weight_decay: {min: 0.01, max: 0.1, when: {optimizer: sgd}}"
    text = built_in(f"lr: {{min: 0.01, max: 0.1}}, optimizer: [sgd, adam], {decay}")
    trials = run(text, "auto", 5, lambda params: complete(params["lr"]))
    unused = next(trial for trial in trials if trial.params["optimizer"] == "adam")
    assert unused.params["weight_decay"] < 0.01
    # These two do lie outside: one used that default, and the other had a value of its own.
    for more in ({"optimizer": "sgd"}, {"weight_decay": 0.5}):
        trials.append(replace(unused, number=len(trials), params=unused.params | more))
    planned = plan(text, "method=auto", "run_cap=9", samples=0)
    search = Search(planned.spec, planned.data, trials)
    search.propose()
    known = search._optuna._study.get_trials(states=[optuna.trial.TrialState.COMPLETE])
    assert [one.params["lr"] for one in known] == [trial.params["lr"] for trial in trials[:5]]
