"""The searcher's contract, over every method, and then what each method adds to it."""

import json
import math
from dataclasses import asdict, replace
from statistics import fmean

import pytest

from depthsweep.sweeps.domain.errors import Conflict
from depthsweep.sweeps.domain.objective import Objective
from depthsweep.sweeps.domain.records import Trial
from depthsweep.sweeps.domain.states import TrialState as State
from depthsweep.sweeps.search.evidence import weigh, with_survivors
from depthsweep.sweeps.search.proposer import Search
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


def test_a_grid_starts_with_its_longest_trials():
    trials = run(built_in("depth: [10, 54], epochs: [1, 50]"), "grid", 4)
    order = [(trial.params["depth"], trial.params["epochs"]) for trial in trials]
    assert order == [(54, 50), (10, 50), (54, 1), (10, 1)]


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
        ("{min: 0.0, max: 1.0}", lambda x: 0.25 < x < 0.75, 11 / 16),
        ("{distribution: log_uniform_values, min: 1, max: 1e4}", lambda x: 10 < x < 1e3, 11 / 16),
        ("[1, 2, 3, 4]", lambda x: x in (2, 3), 11 / 16),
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
def test_auto_starts_near_the_middle_of_a_range_unless_the_spec_gives_a_shape(x, middle, share):
    trials = run(anything(f"x: {x}, y: {{min: 0.0, max: 1.0}}"), "auto", 500)
    assert fmean(middle(trial.params["x"]) for trial in trials) == pytest.approx(share, abs=0.05)


def test_auto_finds_a_best_point_in_a_corner():
    trials = run(anything(PLANE), "auto", 14, lambda p: complete(p["x"] - p["y"]))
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
    def trial(state, value=None, epochs=9):
        metrics = {} if value is None else {"val_error": [value]}
        return Trial(number=0, state=state, params={}, metrics=metrics, epochs_done=epochs)

    best_first = [
        trial(State.COMPLETE, 2),
        trial(State.COMPLETE, 50),
        trial(State.PRUNED, 30, epochs=3),
        trial(State.PRUNED, 1, epochs=1),
        trial(State.PRUNED, 9, epochs=1),
        trial(State.DIVERGED, 0),
    ]
    untold = [trial(state, 0) for state in (State.FAILED, State.CANCELLED, State.RUNNING)]
    scores = [item.score for item in weigh([(t, {}) for t in best_first + untold], Objective())]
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
    placed = [
        (Trial(number=n, state=state, params={}, epochs_done=epochs, metrics={"loss": [-n]}), {})
        for n, (state, epochs) in enumerate(ways)
    ]
    *scores, young = (item.score for item in weigh(with_survivors(placed, 2), Objective("loss")))
    assert scores[0] < scores[1] < scores[2] and young is None
    by_hand = replace(placed[2][0], epochs_done=0), {}
    assert with_survivors([by_hand, placed[3]], 2)[1] == placed[3]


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
