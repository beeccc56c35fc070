"""Sweeps whose results were misleading, trained for real on the digits."""

import re
from pathlib import Path
from types import SimpleNamespace

import pytest

from depthsweep.service.api.analysis import compare_trials
from depthsweep.service.presentation.schemas import Standings
from depthsweep.service.submission import submission
from depthsweep.sweeps.driver.runner import JobRunner
from depthsweep.trainers.data.store import DataStore
from tests.support import rig as rigs

CASES = Path(__file__).parents[2] / "cases"


@pytest.fixture
def run(rig, monkeypatch):
    def case(name):
        plan = submission.plan(rig.settings, (CASES / name / "sweep.yaml").read_bytes())
        plan = submission.with_data(rig.settings, plan)
        data = DataStore(rig.settings.home, None).load(plan.data.fingerprint)
        monkeypatch.setattr(rigs, "JobRunner", lambda job, _, signal: JobRunner(job, data, signal))
        sweep = rig.run(submission.submit(rig.db, plan).id, slots=1)
        return sweep, rig.trials(sweep.id)

    return case


def test_a_trial_with_a_huge_learning_rate_diverges_or_is_marked_with_its_loss(run):
    sweep, trials = run("exploded-loss")
    complete = [trial for trial in trials if trial.state == "complete"]
    wild = [trial for trial in complete if trial.params["lr"] > 1]
    assert wild and all(re.match(r"it .*: train_loss is \d", t.reason) for t in wild)
    huge = [trial for trial in trials if trial.params["lr"] >= 1000]
    assert {(trial.state, trial.reason.count("seed")) for trial in huge} == {("diverged", 1)}
    assert not any(trial.reason for trial in complete if trial.params["lr"] == 0.01)
    standings = Standings.of(sweep, trials)
    assert {t.number for t in wild} <= {one.trial for one in standings.ranking if one.flaw}
    assert "learnt nothing or exploded" in standings.finding


def test_a_confirmed_configuration_has_one_name_and_one_result(run, rig):
    sweep, trials = run("confirm-names-two-trials")
    standings = Standings.of(sweep, trials)
    best, second = (trials[row.trial] for row in standings.confirmation[:2])
    assert re.findall(r"Trial (\d+)", standings.finding)[0] == str(best.number)
    assert best == sweep.best and best.has_model
    shown = [one.params["lr"] for one in standings.confirmation + standings.unconfirmed]
    assert len(shown) == len(set(shown)) == 4
    service = SimpleNamespace(db=rig.db)

    def mean_of(trial):
        return trial.summary("val_error").mean

    for a, b in (best.number, second.number), (best.confirms, second.confirms):
        found = compare_trials(service, sweep.id, a, b, "val_error")
        assert found.trials == (best.number, second.number)
        assert found.difference == pytest.approx(mean_of(best) - mean_of(second))
