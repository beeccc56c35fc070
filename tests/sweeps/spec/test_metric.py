"""The keys of `metric`, and what its name implies."""

import json

import pytest

from depthsweep.sweeps.spec.goal_checks import with_default_summary
from depthsweep.sweeps.spec.model import Spec
from depthsweep.sweeps.studies.plan import make_plan
from tests.sweeps.spec.planning import built_in, mistake, plan

HIGHER = """val_acc reward episode_return charts/episodic_return rollout/ep_rew_mean val_dice mAP
metrics/mAP50-95(B) auroc roc_auc bleu rougeL val/top1 acc@5 valF1 mIoU R2 r2_score nDCG@10 hit@10
success_rate eval_exact_match spearman neg_log_loss log_likelihood tokens_per_second sharpe_ratio
explained_variance pass@1 valAccuracy val_neg_mse neg_root_mean_squared_log_error"""
LOWER = """val/loss RMSE dice_loss loss/iou top1_err logloss neg_log_likelihood wer cross_entropy
val_ppl bits_per_dim fid model_size latency_ms train_time edit_distance negative_reward val_l1"""
NEITHER = """score objective value utility distance entropy accuracy_drop error_reduction reward_std
time_to_accuracy error_detection_accuracy 1-acc negative_recall val_neg_acc pos_neg_loss neg_loss"""


def script(metric, more=""):
    return f"program: train.py\nparameters: {{depth: [1, 2]}}\nmetric: {metric}\n{more}"


def test_a_trainer_that_keeps_its_best_epoch_is_not_said_to_keep_its_last():
    text = "dataset: digits\nparameters: {depth: [8, 10]}\nmetric: {name: val_error, summary: best}"
    assert plan(text).warnings == []


@pytest.mark.parametrize(("names", "goal"), [(HIGHER, "maximize"), (LOWER, "minimize")])
def test_a_name_implies_its_goal(names, goal):
    plans = {name: plan(script(name)) for name in names.split()}
    assert {name: (p.spec.metric.goal, p.warnings) for name, p in plans.items()} == dict.fromkeys(
        plans, (goal, [])
    )


@pytest.mark.parametrize("name", NEITHER.split())
def test_a_name_that_says_neither_is_refused(name):
    found = mistake(script(name))
    assert (found.field, "add goal: minimize or" in found.message) == ("metric.goal", True)


def test_each_of_several_goals_has_its_own_direction():
    spec = plan("program: train.py\nmetrics: [acc, latency]").spec
    assert spec.objective.goals == {"acc": "maximize", "latency": "minimize"}
    assert Spec.from_json(stored := with_default_summary(spec).to_json()).metric.summary == "auto"
    assert plan(json.dumps(stored)).spec.to_json() == stored


def test_a_stored_spec_keeps_its_meaning():
    stored = {"program": "a.py", "metric": {"name": "acc", "goal": "minimize", "target": None}}
    changed = make_plan(json.dumps(stored).encode(), datasets=None, stored=True).spec
    for spec in Spec.from_json(stored), changed:
        assert (spec.metric.goal, spec.metric.reading.averages_if_noisy) == ("minimize", False)


@pytest.mark.parametrize(
    ("metric", "summary"),
    [
        ("loss", "auto"),
        ("val_loss", None),
        ("{name: loss, summary: last}", "last"),
        ("{name: loss, window: 5}", "mean"),
    ],
)
def test_the_default_summary_of_a_script(metric, summary):
    assert with_default_summary(plan(script(metric)).spec).metric.summary == summary


@pytest.mark.parametrize(
    ("keys", "field", "words"),
    [
        ("window: 0.1", "window", "such as 10%"),
        ("window: 120%", "window", "such as 10%"),
        ("window: 3, summary: best", "window", "goes with summary: mean"),
        ("file: /tmp/m.json", "file", "working folder"),
        ("file: ../m.json", "file", "working folder"),
        ("file: data/m.json", "file", "shared folder"),
        ("file: m.json, pattern: '(.)'", "file", "cannot go with pattern"),
        ("step: loss", "step", "the goal itself"),
        ("expression: acc -", "expression", "not arithmetic"),
        ("expression: loss + 1", "expression", "another name"),
        ("expression: 2 * depth", "expression", "no metric"),
        ("expression: 1 - test_acc", "expression", "test data"),
    ],
)
def test_a_mistake_is_named(keys, field, words):
    found = mistake(script(f"{{name: loss, {keys}}}", "shared: [data]"))
    assert (found.field, words in found.message) == (f"metric.{field}", True)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ("name: val_error, file: m.json", "there is no script"),
        ("name: val_error, step: tokens", "there is no tokens"),
        ("name: cost, expression: val_eror + model_size", "did you mean 'val_error'"),
        ("expression: val_loss + 1", "needs a name"),
    ],
)
def test_a_trainer_is_asked_about_the_names(keys, words):
    assert words in mistake(built_in(more=f"metric: {{{keys}}}")).message
