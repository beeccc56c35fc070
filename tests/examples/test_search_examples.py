"""The specs in examples/search, each run to its end with the real script."""

import json
from contextlib import contextmanager
from pathlib import Path

from depthsweep.service.presentation.schemas import Standings
from depthsweep.service.submission import functions, submission
from depthsweep.sweeps.ledger import reading
from depthsweep.sweeps.report import page, results
from tests.support.script_rig import plan, submitted
from tests.support.winners import assert_reproduced, cli

FOLDER = Path(__file__).parents[2] / "examples" / "search"


@contextmanager
def started(rig, name, *overrides):
    planned = plan(rig, (FOLDER / f"{name}.yaml").read_bytes(), FOLDER, overrides=overrides)
    assert [warning for warning in planned.warnings if "baseline" not in warning] == []
    with submitted(rig, planned) as sweep_id:
        yield sweep_id


def outcome(rig, sweep_id):
    sweep, trials = rig.run(sweep_id), rig.trials(sweep_id)
    assert (sweep.state, sweep.counts["failed"]) == ("finished", 0)
    return sweep, trials, Standings.of(sweep, trials)


def ended(rig, name, *overrides):
    with started(rig, name, *overrides) as sweep_id:
        return outcome(rig, sweep_id)


def report(rig, sweep):
    return page.render(results.gather(rig.db, sweep), drawn=())


def test_auto_with_patience(rig):
    sweep, trials, _ = ended(rig, "auto")
    assert "brought no gain" in sweep.reason and len(trials) < 40
    assert sweep.best.metrics["val_loss"][0] < 0.15
    assert "Gaussian process" in report(rig, sweep)


def test_pareto(rig):
    sweep, trials, standings = ended(rig, "pareto")
    front = [trials[number].metrics for number in standings.front]
    sizes, losses = ([one[name][0] for one in front] for name in ("model_size", "val_loss"))
    assert len(front) > 2 and losses == sorted(losses) and sizes == sorted(sizes, reverse=True)
    assert standings.finding.startswith("The Pareto front of val_loss and ")
    assert f" has {len(front)} trials. It runs from trial " in standings.finding
    assert "By val_loss alone, trial " in standings.finding
    whole = page.render(results.gather(rig.db, sweep))
    assert 'id="pareto"' in whole and "val_loss against model size" in whole


def test_constraints(rig):
    sweep, _, standings = ended(rig, "constraints")
    assert sweep.best.params["terms"] in (4, 5)
    assert "complete trials within the constraints" in standings.finding
    assert "and should be at most 5" in report(rig, sweep)


def test_folds(rig):
    sweep, (good, hopeless, _), standings = ended(rig, "folds")
    assert len(set(good.metrics["val_loss"])) == 5
    assert "5 more runs" in standings.finding  # One for each fold.
    assert hopeless.reason.startswith("Stopped after 2 of 5 folds: val_loss was behind trial 0's")
    assert [one.started_at for one in rig.replicates(sweep.id, 1)][-1] is None
    assert_reproduced(rig, sweep.id, FOLDER)


def test_expressions(rig):
    _, trials, _ = ended(rig, "expressions")
    assert {(t.params["terms"], t.params["lr"]) for t in trials} == {(4, 0.1), (8, 0.05)}
    assert {(t.params["warmup"], t.params["epochs"]) for t in trials} == {(0, 2), (0, 4), (2, 4)}


def test_longer(rig):
    sweep, trials, standings = ended(rig, "longer")
    assert [trial.epochs_done for trial in trials] == [2] * 5 + [12] * 3
    assert sweep.best.confirms is not None and "(epochs=12, lr=" in standings.finding
    assert assert_reproduced(rig, sweep.id, FOLDER)["params"]["epochs"] == 12


def test_pbt_goes_on_after_kills_as_if_unbroken(rig):
    sweep, trials, _ = ended(rig, "pbt")
    assert [trial.details.get("forked_at") for trial in trials] == [None] * 4 + [2, 4, 6]
    assert [trial.epochs_done for trial in trials if trial.state == "complete"] == [8] * 4
    assert "The winner&#39;s schedule" in report(rig, sweep)
    assert_reproduced(rig, sweep.id, FOLDER)
    assert "recorded the same" in cli(rig, "replay", sweep.id, "--trial", 6).stderr
    with started(rig, "pbt") as again:
        for rounds in (1, 4, 5, 3):
            rig.driver(again).rounds(rounds).die()
        _, resumed, _ = outcome(rig, again)
    assert [(t.params, t.metrics) for t in resumed] == [(t.params, t.metrics) for t in trials]
    assert len(reading.epochs(rig.db, again, number=6)) == 8


def test_warm_start(rig):
    _, (baseline, *guided), _ = ended(rig, "warm_start")
    assert baseline.params["lr"] == 0.4
    assert all(0.01 < trial.params["lr"] < 0.2 for trial in guided)


def test_steer(rig):
    with started(rig, "steer") as sweep_id:
        before, _, standings = outcome(rig, sweep_id)
        assert "at the upper edge of lr (0.003)" in standings.warnings[0]
        rig.change(sweep_id, parameters={"lr": {"max": 0.3}}, run_cap=20)
        sweep, trials, standings = outcome(rig, sweep_id)
    assert len(trials) == 20 and standings.warnings == []
    assert sweep.best.metrics["val_loss"] < before.best.metrics["val_loss"]
    assert "parameters.lr.max went from" in report(rig, sweep)


def of_a_function(rig, function, **keys):
    raw = json.dumps(functions.spec_for(function, {"metric": "loss"} | keys)).encode()
    planned = submission.plan(rig.settings, raw, own_folders=[Path.cwd()], function=function)
    assert planned.warnings == []
    with submitted(rig, planned) as sweep_id:
        trials = outcome(rig, sweep_id)[1]
    assert_reproduced(rig, sweep_id)
    return trials


def test_a_function_takes_its_fold_and_goes_on_from_its_parent(rig, tmp_path, monkeypatch):
    def by_fold(params, fold, folds):
        return 10 * folds + fold

    def descend(params):
        import os
        import pathlib

        state = pathlib.Path(os.environ["DEPTHSWEEP_CHECKPOINT_DIR"], "steps")
        steps = state.read_text().split() if state.exists() else []
        for epoch in range(len(steps) + 1, params["epochs"] + 1):
            steps.append(str(params["step"]))
            print(f"epoch={epoch} loss={-sum(map(float, steps))}")
            state.write_text(" ".join(steps))

    monkeypatch.chdir(tmp_path)
    assert of_a_function(rig, by_fold, folds=2)[0].metrics["loss"] == [20, 21]
    given = {"step": {"min": 0.0, "max": 1.0}, "epochs": 2}
    keys = {"method": "pbt", "pbt": {"population": 2, "every": 1}}
    *first, fork = of_a_function(rig, descend, parameters=given, **keys)
    inherited = max(trial.params["step"] for trial in first)
    assert fork.metrics["loss"] == [-(inherited + fork.params["step"])]
