"""What `warm_start` takes from tables, studies and sweeps, and what it says of the rest."""

import json

import optuna
import pytest

from depthsweep.service.submission import submission
from depthsweep.service.submission.warm_start_files import as_overrides
from depthsweep.sweeps.domain.errors import BadInput
from depthsweep.sweeps.driver.warm_start import priors
from depthsweep.sweeps.spec.earlier_trials import trials_in
from depthsweep.sweeps.spec.space import Space
from depthsweep.sweeps.studies.plan import make_plan
from tests.support.stack import toy_spec
from tests.sweeps.spec.planning import Anything, anything, install, plan

LR = "lr: {min: 0.0, max: 1.0}"
SEARCH = {"method": "bayes", "run_cap": 3}


@pytest.fixture(autouse=True)
def _trainer_of_anything(toy, monkeypatch):
    install(monkeypatch, anything=Anything())


def imported(folder, source, parameters=LR, goals=""):
    more = f"method: auto\nrun_cap: 5\nwarm_start: {json.dumps(source)}\n"
    raw = anything(parameters, more).encode()
    changes = ["metric=null", f"metrics={goals}"] if goals else []
    spec = (made := plan(raw, *changes, *as_overrides(raw, changes, [folder]))).spec
    trials = trials_in(Space(spec, spec.make_trainer(), None), spec.warm_start[0].table)
    return [{name: value for name, (value,) in t.metrics.items()} for t in trials], made.warnings


def from_csv(folder, text, *args):
    (folder / "runs.csv").write_text(text)
    return imported(folder, "runs.csv", *args)


@pytest.mark.parametrize(
    "text",
    [
        "sep=;\nlr;loss\n0,5;0,25\n",
        "\ufeffsep=|\r\nlr|loss\r\n0.5|0.25\r\n",
        "Runs of May, by loss\nExported: today\n\nlr,loss\n0.5,0.25\n",
        "Loss;\nA, B, C, and others;\nlr;loss\n0,5;0,25\n",
        'lr, note, loss\n0.5, "a, b", 0.25\n',
        "number,value_loss,params_lr,state\n0,0.25,0.5,COMPLETE\n",
    ],
)
def test_a_table_with_titles_or_a_declared_delimiter(tmp_path, text):
    assert from_csv(tmp_path, text) == ([{"lr": 0.5, "loss": 0.25}], [])


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("My runs\nlr,value_loss\n0.5,0.25\n", "has no column loss; it has lr, value_loss"),
        ('lr,loss\n0.1,900\n0.5,"1,234"\n', 'has "1,234" as a value of loss'),
        ("sep=;\n", "is empty"),
    ],
)
def test_a_table_whose_goal_would_be_a_guess_is_refused(tmp_path, text, why):
    with pytest.raises(BadInput, match=why):
        from_csv(tmp_path, text)


def test_a_parameter_that_is_no_plain_number_is_named(tmp_path):
    trials, warnings = from_csv(tmp_path, 'n,loss\n8,1\n"2,048",2\n', "n: [8, 2048]")
    assert len(trials) == 1 and 'has "2,048" as a value of n' in warnings[-1]


@pytest.mark.parametrize("each", [3, 500])
def test_rows_that_contradict_a_fixed_parameter_are_left_out_and_counted(tmp_path, each):
    rows = [f"easy,{k / each},0.1\nhard,{k / each},0.9\n" for k in range(each)]
    trials, warnings = from_csv(tmp_path, f"task,lr,loss\n{''.join(rows)}", f"{LR}, task: hard")
    assert [trial["loss"] for trial in trials] == [0.9] * min(each, 400)
    (warning,) = warnings
    assert warning.startswith(f"warm_start: {each} of the ")
    assert warning.endswith('runs in runs.csv are left out, because task was not "hard" there')


def test_a_fixed_value_that_is_spelled_otherwise_blank_or_unused_contradicts_nothing(tmp_path):
    fixed = "size: 8, names: {value: [a]}, opt: [sgd, adam], m: {value: 0.9, when: {opt: sgd}}"
    text = "lr,size,names,opt,m,loss\n0.1,8.0,['a'],adam,0,1\n0.2,,,sgd,9e-1,2\n0.3,8,,sgd,0,3\n"
    trials, warnings = from_csv(tmp_path, text, f"{LR}, {fixed}")
    assert [trial["loss"] for trial in trials] == [1, 2]
    assert warnings == [
        "warm_start: 1 of the 3 runs in runs.csv is left out, because m was not 0.9 there"
    ]


@pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")
def test_the_named_goals_of_a_study_are_found_by_name(tmp_path):
    url = f"sqlite:///{tmp_path}/old.db"
    study = optuna.create_study(storage=url, directions=["maximize", "minimize"])
    study.set_metric_names(["Accuracy", "loss"])
    study.enqueue_trial({"lr": 0.5})
    study.optimize(lambda trial: (90, trial.suggest_float("lr", 0, 1) / 2), n_trials=1)
    study.ask()
    both = [{"lr": 0.5, "loss": 0.25, "accuracy": 90}]
    for goals in ("[loss, accuracy]", "[accuracy, loss]"):
        assert imported(tmp_path, "old.db", goals=goals)[0] == both
    assert imported(tmp_path, "old.db")[0] == [{"lr": 0.5, "loss": 0.25}]
    with pytest.raises(BadInput, match="has the goals Accuracy, loss, and this has loss, latency"):
        imported(tmp_path, "old.db", goals="[loss, latency]")


def warm_started(rig, source, **parameters):
    """The new sweep's warnings, and the parameters of the trials that guide it."""
    spec = toy_spec(x={"min": 0, "max": 1}, **parameters, top=SEARCH | {"warm_start": source})
    made = make_plan(json.dumps(spec).encode(), datasets=None)
    (guides,) = priors(rig.db, Space(made.spec, made.spec.make_trainer(), None))
    return submission.submit(rig.db, made).warnings, [trial.params for trial in guides]


def test_a_sweep_that_never_measured_the_goal_is_refused(rig):
    earlier = rig.run(rig.submit(toy_spec(x=[0.1, 0.2]))).id
    raw = anything("x: {min: 0.0, max: 1.0}", f"method: bayes\nrun_cap: 3\nwarm_start: '{earlier}'")
    with pytest.raises(BadInput, match="never measured loss; it has val_error"):
        submission.submit(rig.db, plan(raw))


def test_a_sweep_with_no_result_is_named(rig):
    earlier = rig.submit(toy_spec())
    notice = f"warm_start: sweep {earlier} is queued, and has no result to start from"
    assert warm_started(rig, earlier) == ([notice], [])


def test_the_last_values_of_pbt_are_not_taken_for_trials(rig):
    pbt = {"method": "pbt", "pbt": {"population": 2, "every": 1}}
    earlier = rig.run(rig.submit(toy_spec(x={"min": 0, "max": 1}, top=pbt)))
    assert earlier.counts["complete"] == 2
    (warning,), guides = warm_started(rig, earlier.id)
    assert guides == [] and "changed their parameters as they trained" in warning


def test_of_a_sweep_that_varied_what_is_now_fixed_only_matching_trials_count(rig):
    earlier = rig.run(rig.submit(toy_spec(x=[0.1, 0.2], epochs=[1, 2]))).id
    (warning,), guides = warm_started(rig, earlier, epochs=2)
    assert [params["epochs"] for params in guides] == [2, 2]
    assert f"2 of the 4 runs in sweep {earlier} are left out, because epochs was not 2" in warning


def test_a_sweep_of_shorter_runs_guides_the_search_and_is_named(rig):
    earlier = rig.run(rig.submit(toy_spec(x=[0.1, 0.2], epochs=1))).id
    (warning,), guides = warm_started(rig, earlier, epochs=2)
    assert len(guides) == 2 and "had other values of epochs" in warning
