"""What holds for every kind of study."""

import shutil
from dataclasses import replace
from itertools import repeat

import pytest

from depthsweep.sweeps.domain.actions import AddReplicates, Rerun
from depthsweep.sweeps.domain.errors import BadInput, Conflict
from depthsweep.sweeps.domain.states import TrialState
from depthsweep.sweeps.driver.search_state import SearchState
from depthsweep.sweeps.ledger import control, reading
from depthsweep.sweeps.report import exports, page, results
from depthsweep.sweeps.spec.space import Space
from depthsweep.sweeps.studies.capabilities import Capability
from depthsweep.sweeps.studies.equal_searches import EqualSearchesStudy
from depthsweep.sweeps.studies.imported.study import ImportedStudy
from depthsweep.sweeps.studies.kinds import study_of
from depthsweep.sweeps.studies.reruns import RerunningStudy
from depthsweep.sweeps.studies.study import Study
from tests.support.rig import outcome, undisturbed
from tests.sweeps.studies.known_problem import assert_true, run_through_kills, spec_with
from tests.sweeps.studies.test_pairs import EXAMPLES

KINDS = {
    "Study": spec_with(EXAMPLES["seeds"]),
    "ConfirmStudy": spec_with(EXAMPLES["confirm"]),
    "RaceStudy": spec_with(EXAMPLES["seeds: auto"]),
    "VersusStudy": spec_with(EXAMPLES["versus"], EXAMPLES["confirm"]),
    "VariantsStudy": spec_with(EXAMPLES["variants"], {"seeds": 1}, EXAMPLES["confirm"]),
    "PbtStudy": spec_with(EXAMPLES["method: pbt"]),
}
CHANGES = {
    "parameters": {"parameters": {"x": {"max": 2.0}}, "run_cap": 6},
    "try_first": {"try_first": [{"x": 0.3}]},
    "seeds": {"seeds": 4},
    "confirm": {"confirm": {"top": 1, "seeds": 2}},
    "run_cap": {"run_cap": 4},
    "time_budget": {"time_budget": "2h"},
}


@pytest.fixture(params=KINDS)
def spec(request, trainer):
    return KINDS[request.param]


@pytest.fixture(scope="module")
def ended_homes(tmp_path_factory):
    return tmp_path_factory.mktemp("ended")


@pytest.fixture
def ended(rig, spec, ended_homes, request):
    """Each kind's sweep runs once, and later tests get a copy of its home."""
    kept = ended_homes / request.node.callspec.params["spec"]
    if kept.exists():
        rig.db.close()
        shutil.copytree(kept, rig.settings.home, dirs_exist_ok=True)
    else:
        rig.run(rig.submit(spec), slots=1)
        rig.db.close()
        shutil.copytree(rig.settings.home, kept)
    (sweep,), _ = reading.sweeps(rig.db)
    return study_of(sweep), sweep, rig.trials(sweep.id)


def asked(study, trials):
    space = Space(study.spec, study.spec.make_trainer(), None)
    return [action for batch in study.next(space, trials, closed=False) for action in batch]


def test_every_kind_is_held_to_the_contract(rig, trainer):
    def family(kind):
        return {kind}.union(*map(family, kind.__subclasses__()))

    made = [type(study_of(rig.sweep(rig.submit(spec)))) for spec in KINDS.values()]
    assert [kind.__name__ for kind in made] == list(KINDS)
    # An imported sweep runs nothing, and has tests of its own.
    assert set(made) == family(Study) - {ImportedStudy, RerunningStudy, EqualSearchesStudy}


def test_kills_and_the_number_of_workers_change_nothing(rig, spec):
    sweep = run_through_kills(rig, spec, rounds=repeat(2))
    assert_true(rig, sweep)
    assert outcome(rig, sweep.id) == undisturbed(rig, spec, slots=3)


def test_once_it_has_ended_it_asks_for_nothing_and_its_winner_is_the_best(ended):
    study, sweep, trials = ended
    assert asked(study, trials) == []
    assert study.winner(trials) == sweep.winner
    assert sweep.winner in (None, sweep.best.number) and sweep.best.has_model


@pytest.mark.parametrize("state", ["pruned", "diverged", "failed", "cancelled"])
def test_only_complete_trials_get_seeds_or_win(ended, state):
    study, _, trials = ended
    lost = [
        replace(t, state=TrialState(state), seeds=t.seeds[:1]) for t in trials if not t.is_rerun
    ]
    assert asked(study, lost) == [] and study.winner(lost) is None


def test_after_a_break_it_asks_for_just_the_reruns_that_are_missing(ended):
    study, _, trials = ended
    kept = trials[:-1] if trials[-1].is_rerun else trials
    missing = [Rerun(t.parent, t.params, t.seeds) for t in trials[len(kept) :]]
    assert asked(study, kept) == missing


def test_trials_that_are_compared_get_the_same_seeds(ended):
    study, _, trials = ended
    short = [replace(t, seeds=t.seeds[:1]) for t in trials if not t.is_rerun]
    for action in asked(study, short):
        if isinstance(action, AddReplicates):
            assert action.seeds[:2] == trials[action.trial].seeds[:2]
    for trial in trials:
        if not trial.is_rerun:
            assert trial.seeds[: trial.first_seeds] == study.first_seeds(trial.group)


@pytest.mark.parametrize("key", CHANGES)
def test_it_takes_just_the_changes_that_it_says_it_takes(rig, ended, key):
    study, sweep, _ = ended
    if study.may_change(key):
        rig.change(sweep.id, **CHANGES[key])
        changed = rig.sweep(sweep.id)
        assert changed.amendments and changed.state.active == (key != "time_budget")
        assert_true(rig, rig.run(sweep.id, slots=1) if changed.state.active else changed)
    else:
        with pytest.raises(BadInput, match=f"{key}|versus|variants"):
            rig.change(sweep.id, **CHANGES[key])
        assert rig.sweep(sweep.id) == sweep


def test_it_concludes_at_every_step_and_after_a_cancel(rig, spec):
    driver = rig.driver(sweep_id := rig.submit(spec), slots=1)
    study = study_of(rig.sweep(sweep_id))
    for _ in range(8):
        assert str(study.conclude(rig.sweep(sweep_id), rig.trials(sweep_id))).endswith(".")
        driver.round()
    driver.die()
    control.cancel(rig.db, sweep_id)
    assert str(study.conclude(rig.sweep(sweep_id), rig.trials(sweep_id))).endswith(".")
    if why := study.why_not(Capability.RESTART):
        with pytest.raises(Conflict, match=why):
            rig.change(sweep_id, time_budget="1h")
    else:
        rig.change(sweep_id, run_cap=spec["run_cap"])
        assert_true(rig, rig.run(sweep_id, slots=1))


def test_a_change_during_a_proposal_does_not_pass_for_the_end_of_the_search(
    rig, trainer, monkeypatch
):
    sweep_id, propose = rig.submit(KINDS["ConfirmStudy"]), SearchState.propose

    def propose_while_changed(search, *, block):
        sweep = rig.sweep(sweep_id)
        if sweep.searched == 1 and not sweep.amendments:
            rig.change(sweep_id, run_cap=4)
        return propose(search, block=block)

    monkeypatch.setattr(SearchState, "propose", propose_while_changed)
    rig.run(sweep_id, slots=1)
    # Two leaders are rerun, and then the winner.
    assert [trial.is_rerun for trial in rig.trials(sweep_id)] == [False] * 4 + [True] * 3


def test_each_view_is_shown_or_says_why_not(rig, ended):
    study, sweep, trials = ended
    gathered = results.gather(rig.db, sweep)
    for name in study.conclusion_view, *study.views:
        assert exports.make_view(name, gathered).table.header
    for name in "curves", "parallel":
        view = exports.make_view(name, gathered)
        assert bool(view.table.rows) == study.supports(Capability.CURVES)
        assert view.table.rows or view.data == study.why_not(Capability.CURVES)
    if why := study.why_not(Capability.EFFECTS):
        assert study.effects(sweep, trials).note == why
    if why := study.why_not(Capability.IMPORTANCE):
        assert (gathered.importance, gathered.why_no_importance) == ({}, why)
    assert "<h1" in page.render(gathered, drawn=[])
