"""Goals, constraints, folds, pbt, `method: auto` and `warm_start`, as a spec gives them."""

import json

import optuna
import pytest

from depthsweep.service.submission.warm_start_files import as_overrides
from depthsweep.sweeps.domain.errors import BadInput
from depthsweep.sweeps.spec.earlier_trials import trials_in
from depthsweep.sweeps.spec.space import Space
from tests.sweeps.spec.planning import anything, built_in, mistake, plan

LR = "lr: {min: 0.001, max: 0.01}"
GOALS = "method: auto\nrun_cap: 9\nmetrics: [val_loss, {name: Model-Size}]\n"


@pytest.mark.parametrize(
    "more",
    [
        GOALS + "constraints: {VAL_ERROR: {Max: 5}}\npatience: 3",
        "method: random\nrun_cap: 9\nfolds: 4\nconfirm: {set: {epochs: 3}}",
        "method: pbt",
        "method: bayes\nrun_cap: 9\nwarm_start: [a1, {table: 'lr,val_error'}]",
    ],
)
def test_what_is_stored_reads_the_same_again(more):
    stored = plan(built_in(LR, more)).spec.to_json()
    assert plan(stored).spec.to_json() == stored


def test_goals_and_constraints_take_their_trainers_spelling():
    made = plan(built_in(LR, GOALS + "constraints: {VAL_ERROR: {Max: 5}}"))
    assert made.spec.objective.needs == ["val_loss", "model_size", "val_error"]
    assert (made.warnings, made.spec.metric.name, made.spec.stopping.type) == (
        [],
        "val_loss",
        "auto",
    )


@pytest.mark.parametrize(
    ("more", "field", "why"),
    [
        (GOALS + "metric: val_error", "metric", "cannot go with metrics"),
        (GOALS + "seeds: auto", "metrics", "goes by one goal"),
        (GOALS + "constraints: {test_error: {max: 5}}", "constraints.test_error", "test data"),
        (GOALS + "constraints: {size: {max: 5}}", "constraints.size", "there is no size"),
        (GOALS + "constraints: {val_loss: 5}", "constraints.val_loss", "mapping"),
        (GOALS + "constraints: {val_loss: {}}", "constraints.val_loss", "give min or max"),
        (GOALS.replace("Model-Size", "val_loss"), "metrics.1", "twice"),
        (GOALS.replace("Model-Size", "test_error"), "metrics.1.name", "test data"),
        (GOALS + "folds: 3\nseeds: 2", "seeds", "cannot go with folds"),
        (GOALS + "pbt: {every: 1}", "pbt", "goes with method: pbt"),
        (GOALS + "sampler: mine", "sampler", "goes with method: bayes"),
        (GOALS + "confirm: {set: {epochs: 0}}", "confirm.set.epochs", "at least 1"),
        (GOALS + "warm_start: runs.csv", "warm_start", "opens no file"),
        ("method: pbt\nseeds: 2", "seeds", "one run"),
        ("method: pbt\npbt: {every: 10}", "pbt.every", "nothing to fork in 10 epochs"),
        ("method: pbt\npbt: {mutate: [depth]}", "pbt.mutate", "does not vary"),
    ],
)
def test_mistakes(more, field, why):
    found = mistake(built_in(LR, more))
    assert found.field == field and why in found.message and found.line >= 3


def test_auto_takes_a_grid_if_it_has_room_for_one():
    made = plan(built_in("depth: [8, 10, 12]", "method: auto\nrun_cap: 5"))
    assert (made.spec.method, made.spec.search_method) == ("auto", "grid")
    assert (made.trials, made.spec.stopping) == (3, None)
    assert made.warnings == ["method: auto picked grid, since there is room for all 3 trials"]
    made = plan(built_in("depth: [8, 10, 12]", "method: auto\nrun_cap: 2\nauto_picked: grid"))
    assert (made.spec.search_method, made.spec.stopping.type) == ("auto", "auto")


def test_a_grid_that_auto_picked_says_that_all_its_trials_race():
    made = plan(built_in("depth: [8, 10, 12]", "method: auto\nrun_cap: 5\nseeds: {top: 2}"))
    assert "seeds.top: is ignored; every trial of a grid races" in made.warnings


def test_a_baseline_from_outside_is_a_further_trial():
    made = plan(built_in("depth: [8, 10], epochs: 2", "try_first: {arch: resnet, depth: 20}"))
    assert made.trials == 3
    assert [(p["arch"], p["depth"]) for p in made.samples][:2] == [("resnet", 20), ("sresnet", 10)]


SPACE = "lr: {min: 0.0, max: 1.0}, size: [16, 32], bias: [true, false], opt: [sgd, adam]"
CLEAN = "State,Notes,lr,size,bias,opt,loss\nfinished,é,0.5,32,true,sgd,0.25\n" + (
    "crashed,,0.1,16,true,sgd,0.1\nfinished,,0.2,64,true,sgd,0.3\nfinished,,0.1,16,true,sgd,\n"
)


def imported(folder, source):
    raw = anything(SPACE, f"method: auto\nrun_cap: 5\nwarm_start: {json.dumps(source)}").encode()
    spec = (made := plan(raw, *as_overrides(raw, (), [folder]))).spec
    trials = trials_in(Space(spec, spec.make_trainer(), None), spec.warm_start[0].table)
    return [(trial.params, trial.metrics["loss"]) for trial in trials], made.warnings


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode(),
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace(",", ";").replace(".", ",").replace("true", "TRUE").encode("cp1252"),
        CLEAN.replace("lr,", "params.lr,").replace("loss", "metrics.loss").encode(),
        CLEAN.replace("State", "Status").replace("crashed", "FAILED").encode(),
        CLEAN.replace("32", "32.0").replace("\n", "\n\n").encode(),
    ],
)
def test_a_table_as_people_save_it(tmp_path, content):
    (tmp_path / "runs.csv").write_bytes(content)
    trials, warnings = imported(tmp_path, "runs.csv")
    assert trials == [({"lr": 0.5, "size": 32, "bias": True, "opt": "sgd"}, [0.25])]
    assert warnings == ["warm_start: 1 of the 2 runs in runs.csv lie in this space"]


def test_a_long_table_keeps_its_best_runs(tmp_path):
    rows = "".join(f"{k / 5000},{5000 - k}\n" for k in range(5000))
    (tmp_path / "runs.csv").write_text(f"lr,loss\n{rows}")
    losses = [loss for _, (loss,) in imported(tmp_path, "runs.csv")[0]]
    assert (len(losses), losses[:100]) == (400, list(range(1, 101))) and losses[-1] > 4900


@pytest.mark.parametrize(
    ("content", "why"),
    [(None, "is not at"), ("", "is empty"), ("lr,acc\n1,2", "no column loss; it has lr, acc")],
)
def test_a_table_that_cannot_serve(tmp_path, content, why):
    if content is not None:
        (tmp_path / "runs.csv").write_text(content)
    with pytest.raises(BadInput, match=why):
        imported(tmp_path, "runs.csv")


def test_an_optuna_study(tmp_path):
    url = f"sqlite:///{tmp_path}/old.db"
    study = optuna.create_study(storage=url, study_name="first")
    study.optimize(lambda trial: trial.suggest_float("lr", 0, 1) ** 2, n_trials=4)
    study.ask()
    expected = [(t.params, [t.value]) for t in sorted(study.trials[:4], key=lambda t: t.value)]
    assert imported(tmp_path, "old.db")[0] == imported(tmp_path, url)[0] == expected
    optuna.create_study(storage=url, study_name="second", direction="maximize")
    (tmp_path / "junk.db").write_text("no database")
    for source, why in [
        ("old.db", "one of those stored: first, second"),
        ({"optuna": "old.db", "study": "second"}, "was to maximize"),
        ("sqlite:///missing.db", "is not at"),
        ("junk.db", "cannot be read"),
    ]:
        with pytest.raises(BadInput, match=why):
            imported(tmp_path, source)


@pytest.mark.parametrize(
    ("more", "warning"),
    [
        ("seeds: {top: 2}", "seeds.top: is ignored; every trial of a grid races"),
        ("seeds: auto\nconfirm: {top: 2}", "confirm.top: is ignored; the rerun is of a race's"),
        ("versus: {parameter: depth}\nconfirm: {top: 2}", "confirm.top: is ignored; the rerun"),
    ],
)
def test_a_top_that_has_no_effect_is_named(more, warning):
    (said,) = plan(built_in("depth: [8, 10]", f"method: grid\n{more}")).warnings
    assert said.startswith(warning)


def test_a_stored_spec_is_not_warned_of_a_top_that_it_only_spells_out():
    stored = plan(built_in("depth: [8, 10]", "seeds: auto\nconfirm: {seeds: 4}")).spec.to_json()
    assert not plan(json.dumps(stored)).warnings
