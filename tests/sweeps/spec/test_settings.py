import subprocess
import sys

import pytest

from depthsweep.sweeps.domain.errors import BadInput
from depthsweep.sweeps.spec.model import Spec
from depthsweep.trainers.interface import Parameter
from tests.sweeps.spec.planning import Anything, anything, built_in, install, mistake, plan


def test_defaults():
    spec = plan("dataset: digits").spec
    assert (spec.trainer, spec.method, spec.seeds, spec.seed) == ("sresnet", "grid", 1, 0)
    assert (spec.metric.name, spec.metric.goal) == ("val_error", "minimize")
    assert (spec.resources.cpus, spec.resources.gpus) == (1, "auto")
    assert (spec.validation, spec.priority, spec.keep_models) == (0.1, 1, 3)


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("2h", 7200), ("90 min", 5400), ("1H 30m", 5400), ("1.5d", 129600), ("1:30:00", 5400)],
)
def test_durations(text, seconds):
    spec = plan(built_in(more=f"time_budget: {text}\ntrial_timeout: {seconds}")).spec
    assert spec.time_budget == spec.trial_timeout == seconds


@pytest.mark.parametrize(
    ("text", "field", "words"),
    [
        ("metric: {goal: maximum}", "metric.goal", "maximize"),
        ("metric: val_eror", "metric.name", "did you mean 'val_error'?"),
        ("time_budget: 1:30", "time_budget", "1h30m"),
        ("time_budget: 2 months", "time_budget", "not a duration"),
        ("time_budget: 500ms", "time_budget", "not a duration"),
        ("seeds: true", "seeds", "not a number"),
        ("seeds: 2.5", "seeds", "whole"),
        ("priority: 0", "priority", "greater than 0"),
        ("validation: 10", "validation", "less than 1"),
        ("validation: 0\nmethod: random", "validation", "no validation data"),
        ("validation: 0\nconfirm: {top: 2}", "validation", "confirm"),
        ("validation: 0\nearly_terminate: median", "validation", "early_terminate"),
        ("resources: {gpus: 1.5}", "resources.gpus", "whole GPUs"),
        ("resources: {gpu: 1}", "resources.gpu", "did you mean 'gpus'?"),
        ("resources: 2", "resources", "mapping"),
        ("early_terminate: {min_iter: 2}", "early_terminate.type", "needed"),
        ("early_terminate: {type: hyperband, eta: 1}", "early_terminate.eta", "1.1"),
        ("early_terminate: {type: hyperband, s: 2}", "early_terminate", "max_iter"),
        ("webhook: ftp://example.org", "webhook", "http"),
        ("webhook: https://me:secret@example.org", "webhook", "password"),
        ("trainer: sresnt", "trainer", "did you mean 'sresnet'?"),
    ],
)
def test_refusals(text, field, words):
    found = mistake(built_in(more=text))
    assert (found.field, found.line) == (field, 3)
    assert words in found.message


@pytest.mark.parametrize("name", ["test_error", "Test/Acc", "testAcc", "acc.test", "testloss"])
@pytest.mark.parametrize("trainer", ["sresnet", "anything"])
def test_selection_on_test_data_is_refused(trainer, name):
    found = mistake(built_in(more=f"trainer: {trainer}\nmetric: {{name: {name}}}"))
    assert found.field == "metric.name"
    assert "test data" in found.message


def test_a_name_that_only_contains_test_is_accepted():
    assert plan(anything(), "metric=latest_loss").spec.metric.name == "latest_loss"


@pytest.mark.parametrize(
    ("override", "words"),
    [
        ("entity=lab", "entity: has no meaning"),
        ("project=p", "project: has no meaning"),
        ("early_terminate={type: hyperband, min_iter: 2, eta: 3}", "gaps"),
        ("time_budget=30", "for minutes write 30m"),
        ("warm_start=abc", "learns nothing"),
        ("metric={name: val/acc, goal: minimize}", "its name suggests maximize"),
        ("metric=null", "must report val_error"),
        ("run_cap=1", "it is auto, since the grid has 2 trials, and run_cap is 1"),
        ("parameters.x=[yes]", "for a boolean write true"),
    ],
)
def test_warnings(override, words):
    assert plan(anything("x: [1, 2]")).warnings == []
    (warning,) = plan(anything("x: [1, 2]"), override).warnings
    assert words in warning


def test_stopping_that_can_never_act_draws_a_warning():
    spec = built_in("epochs: 3", "method: bayes\nearly_terminate: {type: hyperband, min_iter: 3}")
    assert "no trial can be stopped" in plan(spec).warnings[0]
    assert plan(spec, "parameters.epochs=4").warnings == []


def test_a_trainer_that_needs_data_needs_a_dataset():
    assert mistake("seeds: 2").field == "dataset"
    assert plan(anything()).data is None


def test_a_trainer_without_the_default_metric_needs_one_named(monkeypatch):
    class Scorer(Anything):
        parameters = (Parameter(name="c", kind="float", default=1.0),)
        metrics = ("score",)

    install(monkeypatch, scorer=Scorer())
    assert "choose from score" in mistake("trainer: scorer").message
    assert (
        plan("trainer: scorer\nmetric: {name: Score, goal: maximize}").spec.metric.name == "score"
    )


def test_a_trainer_that_raises_is_a_mistake(monkeypatch):
    class Broken(Anything):
        def objections(self, params, data):
            raise KeyError("size")

    install(monkeypatch, broken=Broken())
    assert "KeyError('size')" in mistake("trainer: broken").message


def test_a_wandb_file_carries_over(monkeypatch):
    monkeypatch.setattr(Spec, "make_trainer", lambda self: Anything())
    text = """
        program: train.py
        method: bayes
        project: demo
        run_cap: 10
        metric: {name: val/acc, goal: maximize, target: 0.99}
        early_terminate: {type: hyperband, max_iter: 27, s: 2, strict: true}
        parameters:
          lr: {min: 1e-4, max: 0.1}
          layers: {min: 1, max: 4}
        command:
          - ${env}
          - ${program}
          - --scale
          - 1.50
          - ${args}
    """
    result = plan(text)
    assert result.spec.command == ["${env}", "${program}", "--scale", "1.50", "${args}"]
    assert result.spec.early_terminate.rungs() == [3, 9]
    assert [type(value) for value in result.samples[0].values()] == [float, int]
    assert plan(result.spec.to_json()).spec == result.spec
    assert "cannot go with command" in mistake(text, "trainer=sresnet").message


def test_a_newer_stored_spec_is_refused():
    with pytest.raises(BadInput, match="upgrade"):
        Spec.from_json({"version": 2})


def test_checking_a_spec_and_listing_a_grid_import_nothing_heavy():
    code = """if True:
        import sys
        from depthsweep.sweeps.search import proposer, stopping
        from depthsweep.sweeps.studies.plan import make_plan
        from depthsweep.trainers.data.dataset import DataInfo
        data = DataInfo(
            name="d", shape=[1, 8, 8], classes=["a", "b"], sizes={"train": 99, "test": 9},
            fingerprint=None,
        )
        plan = make_plan(b"{dataset: d, parameters: {depth: [8, 10]}}", datasets=lambda _: data)
        assert proposer.Search(plan.spec, data, []).propose()
        assert not {"optuna", "torch", "scipy", "ray"} & set(sys.modules)
    """
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_stated_goal_is_trusted_when_the_name_says_nothing():
    assert plan(anything(), "metric={name: score, goal: minimize}").warnings == []


@pytest.mark.parametrize(
    "name", ["neg_log_loss", "neg_mean_squared_error", "neg_brier_score", "neg_mean_gamma_deviance"]
)
def test_negated_scores_are_to_be_maximized(name):
    assert plan(anything(), f"metric={{name: {name}, goal: maximize}}").warnings == []
    (warning,) = plan(anything(), f"metric={{name: {name}, goal: minimize}}").warnings
    assert "its name suggests maximize" in warning
