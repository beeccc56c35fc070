"""What is made of a script's printed lines and logged reports, with no process."""

import math
from pathlib import Path

import pytest

from depthsweep import Context, Diverged, Failed
from depthsweep.trainers.metric_reading import MetricReading
from depthsweep.trainers.script.listener import Listener
from depthsweep.trainers.script.logger_runs import result_of
from depthsweep.trainers.script.run import Rules, RunRecord


def heard(*said, goal="val_loss", best=None, pattern=None, status=0, **reading):
    """Text is printed, and a dict is sent on the channel."""
    run, rules = (
        RunRecord(),
        Rules(goal, {"lr": 0.1}, best, MetricReading(pattern=pattern, **reading)),
    )
    context = Context(seeds=(0,), log=lambda _: None)
    listener = Listener(run, rules, context, Path(), [])
    for one in said:
        listener.hear_lines(one.split("\n")) if isinstance(one, str) else listener.hear_message(one)
    listener.conclude(status)
    return run.epochs, result_of(run, rules)


def goals(*said, goal="val_loss", **options):
    epochs, result = heard(*said, goal=goal, **options)
    return [epoch[goal] for epoch in epochs], result[goal]


def logged(source="wandb", step=None, final=False, **values):
    return {"source": source, "values": values, "step": step, "final": final}


@pytest.mark.parametrize(
    ("goal", "line"),
    [
        ("val_loss", "val_loss: 0.25"),
        ("val_loss", "25/25 - 1s - 40ms/step - loss: 0.7000 - val_loss: 0.2500"),
        ("val_loss", "{'val_loss': 0.25, 'epoch': 1.0}"),
        ("val_loss", "INFO {'val_loss': '0.25', 'lr': '1e-05'}"),
        ("val_loss", "{'val_loss': np.float64(0.25), 'loss': tensor(0.5)}"),
        ("val.loss", "{'train': {'loss': 0.5}, 'val': {'loss': 0.25}}"),
        ("val_loss", "  val_loss               =       0.25"),
        ("val_loss", "|    val_loss    | 0.25    |"),
        ("val_loss", "│ val_loss │ 0.25 │"),
        ("val_loss", "step 200: train loss 0.5000, val loss 0.2500"),
        ("val_loss", "Epoch [1/5] Train Loss: 0.5 Acc: 0.8 | Val Loss: 0.25 Acc: 0.9"),
        ("vali_loss", "Epoch: 3, Steps: 30 | Train Loss: 0.5 Vali Loss: 0.25 Test Loss: 0.75"),
        ("dev_acc", "Train Loss: 0.5 Acc: 0.8 Dev Loss: 0.7 Acc: 0.25"),
        ("validation_0-logloss", "[0]\tvalidation_0-logloss:0.25000\tvalidation_1-logloss:0.5"),
        ("valid_0's l2", "[10]\tvalid_0's l2: 0.25"),
        ("Validation Loss", "Validation Loss: 0.25"),
        ("top 1 error (%)", "top 1 error (%) = 0.25"),
        ("metrics/val loss", "metrics/val loss=0.25"),
        ("val_loss", "val_loss=0.25 (best val_loss=0.1)"),
        ("val_loss", "val_loss: 0.25, best val_loss: 0.1"),
        ("val_loss", "best so far: val_loss=0.1 | now val_loss=0.25"),
        ("val_loss", "best val_loss=0.1, current val_loss=0.25"),
        ("val_loss", "val_loss=0.25 [lowest so far val_loss=0.1 at epoch=3]"),
        ("val_loss", "val_loss=0.25 best_val_loss=0.1 best=0.1"),
        ("best_loss", "loss=0.5 best_loss=0.25"),
    ],
)
def test_the_goal_is_found_once(goal, line):
    assert goals(line, goal=goal) == ([0.25], 0.25)


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("val_loss=0,25", "nearest line is 'val_loss=0,25'; write the number with a decimal point"),
        ("9%|# | 2/25 [00:01<00:00, 2it/s, val_loss=0.25]", "val_loss=0.25]'; a progress bar"),
        ("val_los=0.25 acc=1", "it reported acc, val_los; .*did you mean 'val_los'"),
        ("val_loss improved from 0.3 to 0.25", "nearest line is 'val_loss improved"),
        ("val_loss: 0.3 -> 0.25", "set metric.pattern"),
        ("val_loss: 0.3 val_loss: 0.25", "gives val_loss more than one value; set metric.pattern"),
    ],
)
def test_what_cannot_be_read_is_quoted_and_not_guessed(line, reason):
    with pytest.raises(Failed, match=reason):
        heard(line, "done")


def test_a_pattern_alone_decides_the_goal():
    lines = ["val_loss=9 acc=1", "Epoch 1 Accuracy: 97/100", "Epoch 2 Accuracy: 98/100"]
    assert goals(*lines, pattern=r"Accuracy: (\d+)") == ([97, 98], 98)
    with pytest.raises(Failed, match="not a number in the line 'Epoch 1 Accuracy: 97/100'"):
        heard(*lines, pattern=r"Accuracy: (\S+)")
    with pytest.raises(Failed, match="matched no line"):
        heard(*lines, pattern=r"Error (\d+)")


def test_a_best_value_is_the_result_only_if_there_is_no_other():
    assert goals("Best val_loss=0.4") == ([], 0.4)
    assert heard("val_loss=0.8", "best model test_acc=0.9")[1] == {"val_loss": 0.8, "test_acc": 0.9}


def test_stray_numbers_with_a_colon_are_no_metrics():
    _, result = heard("Device: 0\nval_loss=1\nIn train mode: 12\nTest accuracy: 0.9\nlr=0.1")
    assert result == {"val_loss": 1, "test_accuracy": 0.9}


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ("0 2.3; 0 .9; 1 .5; 2 .3", [0.9, 0.5, 0.3]),  # a check before training
        ("0 .9; 0 .9; 1 .5; 1 .5; 2 .3; 2 .3", [0.9, 0.5, 0.3]),  # two ranks in step
        ("0 .9; 1 .5; 2 .3; 0 .9; 1 .5; 2 .3", [0.9, 0.5, 0.3]),  # one after the other
        ("0 .9; 0 .8; 1 .6; 1 .5; 2 .4; 2 .3", [0.8, 0.5, 0.3]),  # with values of their own
        ("0 .9; 1 .5; 0 .8; 1 .3", [0.9, 0.5, 0.8, 0.3]),  # folds of two epochs
        ("1 .9; 2 .5; 3 .4; 1 .8; 2 .6; 3 .3", [0.9, 0.5, 0.4, 0.8, 0.6, 0.3]),  # a second fold
    ],
)
@pytest.mark.parametrize("form", ["epoch={} val_loss={}", "Epoch {}/3: val_loss: {}"])
def test_an_epoch_counts_once(form, lines, expected):
    assert goals(*(form.format(*line.split()) for line in lines.split(";"))) == (expected, 0.3)


CURVE = [0.5, 0.2, 0.4, 0.3]


@pytest.mark.parametrize(
    "form",
    [
        "[12:30:01] val_loss={v}",
        "[12/29 03:00] val_loss={v}",
        "[4711] val_loss={v}",
        "batch=32 val_loss={v}",
        "step=0.1 val_loss={v}",
        "Epoch 1 [{n}00/400] val_loss={v}",
        "Epoch {n} (best epoch 1) val_loss={v}",
        "after 5 min val_loss={v}",
        "Epoch {n} val_loss: {v}\nMin val_loss: {best}",
        "val_loss: {v}\nval_loss: {best} (best so far)",
        "Epoch {n} val_loss: {v}\nEpoch {n} val_loss: {best} (best so far)",
        "epoch={n} best val_loss={best}\nepoch={n} val_loss={v}",
        "epoch={n} val_loss={v}\nBest epoch 2, val_loss={best}",
        "epoch={n} val_loss={v}\nepoch={n} best val_loss={best}",
    ],
)
def test_what_else_a_line_holds_neither_merges_epochs_nor_adds_any(form):
    lines = [form.format(n=n, v=v, best=min(CURVE[:n])) for n, v in enumerate(CURVE, 1)]
    assert goals(*lines) == (CURVE, 0.3)
    assert goals(*lines, best="minimize")[1] == 0.2


@pytest.mark.parametrize(
    "improved",
    [
        "Epoch {}: saved best model, val_loss={}",
        "epoch={} best val_loss={}",
        "Epoch {}: val_loss={} (best)",
    ],
)
def test_an_epoch_that_is_marked_as_the_best_is_kept(improved):
    forms = [improved, improved, "Epoch {}: val_loss={}", improved]
    values = [0.5, 0.2, 0.6, 0.1]
    lines = [form.format(n, v) for n, (form, v) in enumerate(zip(forms, values, strict=True), 1)]
    assert goals(*lines) == (values, 0.1)


def test_reports_within_an_epoch_count_if_their_steps_differ():
    assert goals("epoch=1 step=5 val_loss=2", "epoch=1 step=10 val_loss=1")[0] == [2, 1]


VALUES = [0.912345, 0.512345, 0.312345]


@pytest.mark.parametrize("form", ["val_loss={:.2f}", "Val loss: {:.2f}"])
@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("announced", [[], [{"logger": "wandb"}]])
def test_a_value_that_is_printed_and_logged_counts_once_in_full(form, order, announced):
    said = [one for v in VALUES for one in [form.format(v), logged(val_loss=v)][::order]]
    assert goals(*announced, *said) == (VALUES, VALUES[-1])


def test_two_loggers_and_two_printed_forms_count_once():
    both = [logged(source, val_loss=v) for v in VALUES for source in ("wandb", "mlflow")]
    forms = [line for v in VALUES for line in (f"val_loss: {v:.1f}", f"val_loss={v}")]
    assert goals(*both) == goals(*forms) == (VALUES, VALUES[-1])


def test_a_history_that_is_logged_after_it_was_printed_adds_no_epochs():
    said = [*(f"val_loss={v:.1f}" for v in VALUES), *(logged(val_loss=v) for v in VALUES)]
    assert goals(*said) == ([0.9, 0.5, 0.3], VALUES[-1])


def test_a_sanity_check_is_nothing_and_an_evaluation_outside_training_is_no_epoch():
    def during(phase, *said):
        return {"phase": phase}, *said, {"phase": None}

    before = during("sanity_check", "val_loss=nan", logged(val_loss=9))
    after = during("outside_training", logged(val_loss=1))
    assert goals(*before, logged(val_loss=3), logged(val_loss=2), *after) == ([3, 2], 1)


@pytest.mark.parametrize("with_steps", [True, False])
@pytest.mark.parametrize("order", [1, -1])
def test_the_best_epoch_has_its_own_other_metrics(with_steps, order):
    said = ["n_params=50"]
    for epoch, (loss, accuracy) in enumerate([(0.9, 10), (0.4, 70), (0.6, 80)], 1):
        pair = {"val_loss": loss}, {"accuracy": accuracy}
        said += [logged(step=epoch if with_steps else None, **one) for one in pair[::order]]
    expected = {"val_loss": 0.4, "accuracy": 70, "n_params": 50, "test_accuracy": 75}
    assert heard(*said, "test_accuracy=75", best="minimize")[1] == expected
    assert heard(*said, best="maximize")[1]["accuracy"] == 10


def test_only_the_goal_diverges_and_another_metric_keeps_no_stale_value():
    assert heard("norm=1 val_loss=2", "norm=nan val_loss=1")[1] == {"val_loss": 1}
    with pytest.raises(Diverged, match="val_loss=nan"):
        heard(logged(val_loss=math.nan))


TRACEBACK = 'Traceback (most recent call last):\n  File "a.py", line 1\n    f()\n'


@pytest.mark.parametrize(
    ("output", "cause"),
    [
        (f"{TRACEBACK}KeyError: 'x'\n\nSet HYDRA_FULL_ERROR=1 for more.", "KeyError: 'x'"),
        (f"{TRACEBACK}OSError: a\n\nDuring handling:\n{TRACEBACK}ValueError: b", "ValueError: b"),
        (
            f"[rank0]: {TRACEBACK}[rank0]: OSError: a\n{TRACEBACK}x.ChildFailedError: \n==",
            "OSError: a",
        ),
        (f"[rank0]: {TRACEBACK}[rank0]: \n[rank0]: OSError: a", "OSError: a"),
        (f"{TRACEBACK}OSError: handled\n" + "at work\n" * 40 + "no data", "no data"),
    ],
)
def test_the_reason_of_a_failure_is_its_exception(output, cause):
    with pytest.raises(Failed, match=f"status 1: {cause}$"):
        heard(output, status=1)
