"""`confirm`, in a spec and as a request, through the real ledger, conductor and runner."""

from statistics import fmean
from types import SimpleNamespace

import pytest

from depthsweep.service.api.analysis import compare_trials
from depthsweep.sweeps.analysis.confirmation import confirmation
from depthsweep.sweeps.domain.errors import BadInput, Conflict
from depthsweep.sweeps.domain.replicates import replicate_seeds, winner_seeds
from depthsweep.sweeps.ledger import control
from depthsweep.sweeps.studies.kinds import study_of
from depthsweep.sweeps.studies.results import finding
from tests.support.stack import toy_spec
from tests.sweeps.studies.known_problem import spec_with

XS = [0.3, 0.32, 0.28, 0.5, 0.9, 2.0]
CONSTRAINED = {"method": "grid", "run_cap": None, "constraints": {"cost": {"max": 1}}}


def ended(rig, xs=XS, **top):
    return rig.run(rig.submit(toy_spec(x=xs, epochs=1, top=top)))


def confirmed(rig, sweep):
    """Returns the sweep and its new trials, having checked what the study said of it before."""
    before = rig.trials(sweep.id)
    assert study_of(sweep).score_picked_winner(sweep, before)
    plan = study_of(sweep).plan_confirmation(sweep, before)
    rig.change(sweep.id, confirm=True)
    sweep, trials = rig.run(sweep.id), rig.trials(sweep.id)
    assert sum(len(trial.seeds) for trial in trials[len(before) :]) == plan.runs
    assert not study_of(sweep).score_picked_winner(sweep, trials)
    return sweep, trials[len(before) :]


def test_the_leaders_are_rerun_and_the_winner_is_scored_by_runs_that_picked_nothing(rig):
    sweep, (*leaders, final) = confirmed(rig, ended(rig, keep_models=1))
    trials = rig.trials(sweep.id)
    assert [len(trial.seeds) for trial in (*leaders, final)] == [3] * 5 + [5]
    assert not {*final.seeds} & {seed for trial in trials[:-1] for seed in trial.seeds}
    best, second = sorted(leaders, key=lambda trial: fmean(trial.metrics["val_error"]))[:2]
    assert sweep.best == final and final.confirms == best.confirms and final.has_model
    rows = confirmation(sweep, trials)
    assert [row.trial for row in rows[:2]] == [final.number, second.number] and len(rows) == 5
    assert rows[0].score.values == final.metrics["val_error"]
    assert f"Trial {final.number} " in finding(sweep, trials)
    service = SimpleNamespace(db=rig.db)
    found = compare_trials(service, sweep.id, best.confirms, second.confirms, "val_error")
    assert found.trials == (final.number, second.number)
    with pytest.raises(Conflict, match="scored on fresh seeds already"):
        rig.change(sweep.id, confirm=True)


@pytest.mark.parametrize(("keys", "runs"), [({"seeds": 3}, 5), ({"folds": 3}, 3)])
def test_a_winner_that_several_replicates_picked_is_rerun_alone(rig, keys, runs):
    before = ended(rig, XS[3:], **keys)
    sweep, (rerun,) = confirmed(rig, before)
    assert (rerun.confirms, len(rerun.seeds)) == (before.best.number, runs)
    said = finding(sweep, rig.trials(sweep.id))
    assert ("the folds that picked it" in said) == ("folds" in keys)


def test_a_sweep_that_reran_only_its_leaders_gets_its_winner_rerun(rig):
    before = ended(rig, XS[:3], confirm={"top": 2, "seeds": 2, "winner_seeds": 0})
    sweep, (final,) = confirmed(rig, before)
    assert sweep.best == final and final.confirms == before.best.confirms
    with pytest.raises(BadInput, match=r"confirm\.seeds: cannot be changed"):
        rig.change(sweep.id, confirm={"seeds": 4})


def test_a_confirmation_that_was_cancelled_is_taken_up_again(rig):
    sweep_id = rig.submit(toy_spec(x=XS[:3], epochs=1, top={"confirm": {"top": 2, "seeds": 2}}))
    driver = rig.driver(sweep_id, slots=1)
    while len(rig.trials(sweep_id)) < 6:
        driver.round()
    driver.die()
    control.cancel(rig.db, sweep_id)
    rig.change(sweep_id, confirm=True)
    assert rig.run(sweep_id).best.number == 5


def costly_on(trainer, seeds, xs):
    def epoch(params, seed, state):
        return {"loss": params["x"], "cost": 2 * (seed in seeds and params["x"] in xs)}

    trainer(epoch)
    return spec_with(CONSTRAINED, {"parameters": {"x": [1, 2, 3], "epochs": 1}})


def test_a_winner_whose_second_rerun_breaks_a_constraint_gives_way(rig, trainer):
    spec = costly_on(trainer, winner_seeds(0, 5), [1]) | {"confirm": {"top": 2, "seeds": 2}}
    sweep = rig.run(rig.submit(spec))
    assert (sweep.best.confirms, sweep.best.seeds) == (1, winner_seeds(0, 5))
    assert [row.confirms for row in confirmation(sweep, rig.trials(sweep.id))] == [1]


def test_when_every_leader_breaks_a_constraint_the_next_ones_are_confirmed(rig, trainer):
    spec = costly_on(trainer, replicate_seeds(0, 2, fresh=True), [1, 2])
    sweep = rig.run(rig.submit(spec | {"confirm": {"top": 2, "seeds": 2}}))
    assert finding(sweep, rig.trials(sweep.id)).startswith("No winner is confirmed")
    assert sweep.best.number == 2
    assert confirmed(rig, sweep)[0].best.confirms == 2


@pytest.mark.parametrize(
    ("keys", "why"),
    [
        ({"seeds": {"max": 3}}, "reruns its leaders already"),
        ({"constraints": {"val_error": {"max": -1}}}, "has no winner"),
        ({"method": "pbt", "pbt": {"population": 2, "mutate": ["x"]}}, "method: pbt"),
    ],
)
def test_where_it_cannot_apply_it_is_refused(rig, keys, why):
    sweep = rig.run(rig.submit(toy_spec(x=XS[:2], epochs=4, top=keys)))
    with pytest.raises(Conflict, match=why):
        rig.change(sweep.id, confirm=True)
