"""`seeds: auto` and `versus`, through the real ledger, conductor and runner."""

import json
import random
import re
from collections import Counter

import pytest

from depthsweep.sweeps.analysis.confirmation import confirmation
from depthsweep.sweeps.analysis.finding import NOTHING_MORE
from depthsweep.sweeps.domain.errors import BadInput, Conflict
from depthsweep.sweeps.domain.records import by_group
from depthsweep.sweeps.domain.replicates import replicate_seeds
from depthsweep.sweeps.ledger import control
from depthsweep.sweeps.report import page, results
from depthsweep.sweeps.studies.kinds import study_of
from depthsweep.sweeps.studies.plan import make_plan
from depthsweep.sweeps.studies.results import finding, ranking
from depthsweep.sweeps.studies.versus.comparison import budget_curve, versus
from depthsweep.trainers.interface import Diverged
from tests.support.rig import outcome, undisturbed
from tests.support.stack import toy_spec

# The toy's val_error is (x - 0.3)² and a constant, with a noise of 0.01.
RANGE = {"min": -1.0, "max": 1.0}
VERSUS = {"method": "random", "run_cap": 3, "versus": {"parameter": "epochs", "repeats": 3}}


def raced(xs, method="grid", **seeds):
    return toy_spec(x=xs, epochs=1, top={"seeds": seeds or "auto", "method": method})


def ended(rig, spec):
    sweep = rig.run(rig.submit(spec))
    trials = rig.trials(sweep.id)
    return sweep, trials, finding(sweep, trials)


def test_seeds_go_to_the_leaders_and_the_winner_is_scored_on_fresh_ones(rig):
    sweep, trials, said = ended(rig, raced([2.0, 0.3, 0.45, -2.0]))
    far, best, near, _, rerun = trials
    assert len(far.seeds) <= len(near.seeds) < len(best.seeds) == 10
    assert (rerun.confirms, sweep.best.number) == (1, 4)
    assert not set(rerun.seeds) & set(best.seeds)
    assert "Trial 4 (x=0.3) is the best" in said and "5 fresh seeds" in said
    assert "After 10 seeds it is within 0.0" in said and said.endswith(NOTHING_MORE)
    tied = [(row.trial, row.tied) for row in ranking(sweep, trials)]
    assert tied[:3] == [(1, True), (2, True), (0, False)]


@pytest.mark.parametrize(("own", "shown"), [({}, "0.050"), ({"margin": 0.03}, "0.030")])
def test_a_leader_within_the_margin_of_the_best_ends_the_race(rig, own, shown):
    sweep, trials, said = ended(rig, raced([0.2, 0.4, 2.0], **own) | {"margin": 0.05})
    assert f"After 10 seeds it is within {shown} of the best." in said
    assert [row.tied for row in ranking(sweep, trials)] == [True, True, False]


def test_the_step_that_an_unsettled_race_advises_settles_it(rig):
    sweep, trials, said = ended(rig, raced([0.2, 0.4], max=3, margin=0.01))
    step = study_of(sweep).conclude(sweep, trials).next
    assert "1 other may still be better" in said and "within 0.010 of the best" in step.text
    assert step.command == f"depthsweep extend {sweep.id} --seeds {step.change['seeds']}"
    rig.change(sweep.id, **step.change)
    assert "it is within 0.010 of the best" in finding(rig.run(sweep.id), rig.trials(sweep.id))


def test_a_race_of_trials_that_ignore_their_seed_claims_nothing(rig, trainer):
    trainer(lambda params, seed, state: {"loss": params["x"]})
    spec = {"trainer": "calling", "metric": "loss", "parameters": {"x": [1, 2], "epochs": 1}}
    said = ended(rig, spec | {"seeds": "auto"})[2]
    assert "every seed gave the same result" in said and "ahead" not in said


def collapsing(params, seed, state):
    """`risky` is the better of the two, except in the one run in five that collapses."""
    point = {"agent": params["agent"]}
    rng = random.Random(f"{seed} {point}")
    collapsed = rng.random() < 0.2
    return {"reward": rng.gauss(450 if params["agent"] == "safe" else 20 if collapsed else 500, 5)}


@pytest.mark.parametrize(("seed", "winner"), [(12, 1), (28, 1), (29, 0)])
def test_a_rare_collapse_withdraws_the_claim_and_the_race_goes_on(rig, trainer, seed, winner):
    """With these seeds, the first collapse comes in the rerun."""
    trainer(collapsing)
    spec = {"trainer": "calling", "metric": {"name": "reward", "goal": "maximize"}, "seed": seed}
    spec |= {"seeds": {"max": 20}, "parameters": {"agent": ["risky", "safe"], "epochs": 1}}
    sweep, trials, said = ended(rig, spec)
    assert trials[2].confirms == 0 and sweep.best.confirms == winner
    assert len(trials[1].seeds) > 10 and "1 other may still be better" in said
    assert "Trial 0 did far worse in its rerun" in said
    assert confirmation(sweep, trials)[0].confirms == ranking(sweep, trials)[0].trial == winner


def test_a_race_that_reaches_its_limit_says_so_and_can_be_extended(rig):
    sweep, _, said = ended(rig, raced([0.2, 0.4], max=4, margin=0))
    assert "After 4 seeds, 1 other may still be better, by up to" in said
    rig.change(sweep.id, seeds=6)
    assert rig.run(sweep.id).spec["seeds"] == {"min": 3, "max": 6, "margin": 0, "top": None}
    assert [len(trial.seeds) for trial in rig.trials(sweep.id)[:2]] == [6, 6]
    with pytest.raises(BadInput, match="can only be added"):
        rig.change(sweep.id, seeds=5)


@pytest.mark.parametrize(("keys", "top"), [({}, 8), ({"top": 3}, 3)])
def test_a_search_explores_on_one_seed_and_races_its_leaders(rig, keys, top):
    spec = raced(RANGE, "random", max=4, **keys) | {"run_cap": 12}
    *searched, _ = ended(rig, spec)[1]
    order = sorted(searched, key=lambda trial: trial.metrics["val_error"][0])
    assert [len(trial.seeds) > 1 for trial in order] == [True] * top + [False] * (12 - top)


def test_the_ranking_leaves_out_the_seed_that_picked_a_leader(rig):
    sweep, trials, _ = ended(rig, raced(RANGE, "random", max=3, top=2) | {"run_cap": 3})
    shown = [
        (list(one.score.values), trials[one.trial].metrics["val_error"])
        for one in ranking(sweep, trials)
    ]
    assert [len(own) for _, own in shown] == [4, 4, 1]
    assert all(values == own[-3:] for values, own in shown)


def test_a_leader_stays_in_the_race_when_the_search_is_extended(rig):
    sweep, *_ = ended(rig, raced(RANGE, "random", max=3) | {"run_cap": 8})
    rig.change(sweep.id, run_cap=20)
    after = study_of(sweep := rig.run(sweep.id)).ending(sweep, rig.trials(sweep.id))
    assert set(range(8)) < set(after.results)


def misbehaving(monkeypatch, error, when):
    from toy_trainer import ToyTraining

    def train_epoch(training, real=ToyTraining.train_epoch):
        if when(training.params["x"], training.seeds[0]):
            raise error
        return real(training)

    monkeypatch.setattr(ToyTraining, "train_epoch", train_epoch)


def test_a_race_that_is_cancelled_during_its_rerun_keeps_its_winner(rig):
    driver = rig.driver(sweep_id := rig.submit(raced([2.0, 0.3], max=3)), slots=1)
    while len(rig.trials(sweep_id)) < 3:
        driver.round()
    driver.die()
    control.cancel(rig.db, sweep_id)
    assert rig.sweep(sweep_id).winner == rig.sweep(sweep_id).best.number == 1


def test_a_leader_whose_rerun_diverges_gives_way(rig, monkeypatch):
    fresh = replicate_seeds(0, 5, fresh=True)
    misbehaving(monkeypatch, Diverged(), lambda x, seed: x < 1 and seed in fresh)
    sweep, _, said = ended(rig, raced([0.3, 2.0]))
    assert sweep.best.confirms == 1 and "Trial 3 (x=2" in said
    assert "Trial 0 is not confirmed: its rerun on fresh seeds diverged." in said


def test_an_entrant_whose_seeds_all_fail_does_not_keep_the_race_going(rig, monkeypatch):
    misbehaving(monkeypatch, OSError(), lambda x, seed: x == 2 and seed != replicate_seeds(0, 1)[0])
    _, trials, said = ended(rig, raced([0.3, 2.0], "random"))
    assert max(len(trial.seeds) for trial in trials if trial.confirms is None) == 4
    assert "was not judged, since too many of its seeds failed" in said and "ahead" not in said


def test_versus_says_nothing_and_keeps_its_budget_while_it_runs(rig):
    sweep_id = rig.submit(toy_spec(x=RANGE, epochs=[1, 2], top=VERSUS))
    rig.driver(sweep_id).rounds(25)
    assert "once the sweep has ended" in finding(rig.sweep(sweep_id), rig.trials(sweep_id))
    with pytest.raises(Conflict, match="once the sweep has ended"):
        rig.change(sweep_id, run_cap=9)


def test_a_failed_seed_does_not_hold_the_race_up(rig, monkeypatch):
    misbehaving(
        monkeypatch, OSError(), lambda x, seed: x < 0.3 and seed == replicate_seeds(0, 4)[3]
    )
    sweep, trials, _ = ended(rig, raced([0.2, 0.4], max=6, margin=0))
    assert (sweep.state, [len(trial.seeds) for trial in trials]) == ("finished", [5, 6, 5])
    assert trials[0].reason.endswith(f"with the seed {replicate_seeds(0, 4)[3]}")


@pytest.mark.parametrize(
    "spec",
    [
        raced([2.0, 0.3, 0.5], max=6),
        toy_spec(x=RANGE, epochs=[2, 3], top=VERSUS | {"early_terminate": "hyperband"}),
    ],
    ids=["auto", "versus"],
)
def test_a_driver_that_keeps_dying_changes_nothing(rig, spec):
    spec |= {"confirm": {"seeds": 2}}
    sweep_id = rig.submit(spec)
    while rig.sweep(sweep_id).state.active:
        rig.driver(sweep_id, slots=1).rounds(3).die()
    assert outcome(rig, sweep_id) == undisturbed(rig, spec, slots=1)


def test_each_value_has_its_own_equal_searches_and_fresh_reruns(rig):
    sweep, trials, said = ended(rig, toy_spec(x=RANGE, epochs=[1, 2], top=VERSUS))
    searches = by_group(trials)
    assert sweep.planned == 18
    assert Counter((s.arm, own[0].params["epochs"], len(own)) for s, own in searches.items()) == {
        (0, 1, 3): 3,
        (1, 2, 3): 3,
    }
    assert len({tuple(t.params["x"] for t in own) for own in searches.values()}) == 3
    winners = {min(own, key=lambda t: t.metrics["val_error"]).number for own in searches.values()}
    assert {trial.confirms for trial in trials[18:]} == winners
    assert len({seed for trial in trials for seed in trial.seeds}) == 3 * (1 + 5)

    (difference,) = versus(sweep, trials, "val_error").differences
    assert difference.ci95[0] < 0.5 < difference.ci95[1] and difference.verdict == "b is better"
    assert said.startswith("Tuned equally, epochs=1 and epochs=2 cannot be told apart")
    for series in budget_curve(sweep, trials).series:
        means = [point.mean for point in series.points]
        assert len(means) == 3 and means == sorted(means, reverse=True)
    assert "Tuned equally <span" in page.render(results.gather(rig.db, sweep), drawn=[])

    rig.change(sweep.id, run_cap=4)
    assert rig.run(sweep.id).searched == 24


@pytest.mark.parametrize("repeats_hit", [1, 3])
def test_searches_that_lost_trials_by_request_are_not_called_tuned_equally(rig, repeats_hit):
    keys = VERSUS | {"versus": {"parameter": "ballast", "repeats": 3}, "confirm": {"seeds": 1}}
    spec = toy_spec(x={"min": -3.0, "max": 3.0}, ballast=[0, 1], epochs=2, top=keys)
    searches = by_group(rig.trials(rig.run(rig.submit(spec), slots=1).id))
    best = [min(own, key=lambda t: t.metrics["val_error"]) for own in searches.values()]
    doomed = {t.number for t in best if t.group.arm == 1 and t.group.repeat < repeats_hit}
    driver = rig.driver(sweep_id := rig.submit(spec), slots=1)
    while driver.round():
        for trial in rig.trials(sweep_id):
            if trial.number in doomed and not trial.state.ended:
                control.stop_trial(rig.db, sweep_id, trial.number)
    sweep, trials = rig.sweep(sweep_id), rig.trials(sweep_id)
    found = [(one.difference, one.n) for one in versus(sweep, trials).differences]
    assert found == ([(0, 2)] if repeats_hit == 1 else [])
    said = finding(sweep, trials)
    assert f"{repeats_hit} of the searches with ballast=1 lost trials to a request to stop" in said
    assert "Tuned equally" not in said


def test_a_value_that_lost_trials_to_failures_is_not_called_tuned_equally(rig, monkeypatch):
    misbehaving(monkeypatch, OSError(), lambda x, seed: x > 0.5)
    *_, said = ended(rig, toy_spec(x=RANGE, epochs=[1, 2], top=VERSUS))
    assert "Tuned equally" not in said and "with epochs=2 failed, so it was tuned on fewer" in said


@pytest.mark.parametrize(
    ("top", "message"),
    [
        ({"seeds": {"min": 9, "max": 4}}, "seeds: min is 9, which is above max"),
        ({"seeds": {"margin": -1}}, "seeds.margin"),
        ({"seeds": {"maxx": 9}}, "did you mean 'max'"),
        ({"early_terminate": "folds"}, "type: folds needs folds"),
        ({"seeds": "many"}, "^seeds: "),
        (VERSUS | {"versus": "epoch"}, "did you mean 'epochs'"),
        (VERSUS | {"versus": "x"}, "must be a list of 2 to 10 values"),
        (VERSUS | {"run_cap": None}, "budget of each search"),
        (VERSUS | {"versus": {"parameter": "epochs", "margin": 0}}, "versus.margin"),
        (
            VERSUS | {"confirm": {"set": {"epochs": 2}}},
            "confirm.set.epochs: is what versus compares",
        ),
        (VERSUS | {"time_budget": "1h"}, "cannot go with time_budget"),
        (VERSUS | {"seeds": "auto"}, "cannot go with seeds: auto"),
    ],
)
def test_mistakes(toy, top, message):
    spec = toy_spec(x=RANGE, epochs=[1, 2], top={"method": "random", "run_cap": 3} | top)
    with pytest.raises(BadInput) as caught:
        make_plan(json.dumps(spec).encode(), datasets=None)
    (mistake,) = caught.value.mistakes
    assert re.search(message, f"{mistake.field}: {mistake.message}")
