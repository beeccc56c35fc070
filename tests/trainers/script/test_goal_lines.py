"""A line with the goal's name and a number is read, or fails the run; and what else is a metric."""

import random

import pytest

from depthsweep import Diverged, Failed
from depthsweep.sweeps.spec.formula import Formula
from depthsweep.trainers.metric_reading import MetricReading, Window
from depthsweep.trainers.recent_reports import LAST_TENTH, RecentReports
from tests.trainers.script.test_printed import goals, heard, logged


@pytest.mark.parametrize(
    "line",
    [
        "val_loss=0.25<-saved",
        "val_loss=0.25*",
        "*val_loss=0.25",
        "val_loss=**0.25**",
        "**val_loss**: 0.25",
        "val_loss=0.25✓",
        "val_loss=0.25±0.01",
        "val_loss=0.25+/-0.01",
        "val_loss=0.25[best]",
        "val_loss: 0.25 -> saved",
        "val_loss=[0.25]",
        "val_loss is 0.25",
        "val_loss ≈ 0.25",
        "val_loss (avg): 0.25",
        "Done, with a val_loss of 0.25.",
        "Final val_loss: 0.25",
        '{"val_loss": "0.25"}',
        '{"Val Loss": 0.25}',
    ],
)
@pytest.mark.parametrize("first", ["val_loss=0.9", "val_loss: 0.9"])
def test_a_value_in_another_form_is_read(first, line):
    assert goals(first, line) == ([0.9, 0.25], 0.25)
    assert goals(first, first.replace("9", "8"), line)[1] == 0.25


@pytest.mark.parametrize(
    "line",
    [
        "val_loss=0,25",
        "val_loss=0.25/0.3",
        "val_loss=0.25k",
        "val_loss=0.9 -> 0.25",
        "val_loss=[0.25, 0.3]",
        "val_loss=Decimal('0.25')",
        "Result(val_loss=0.25)",
        "val_loss improved from 0.9 to 0.25, saving model to a.keras",
        "val_loss decreased (0.900 --> 0.250)",
        "val_loss after 3 epochs: 0.25",
        "val_loss for this epoch: 0.25",
        "got 0.25 val_loss",
        "val_loss (3 epochs): 0.25",
    ],
)
def test_a_value_that_cannot_be_read_fails_the_run_with_its_line(line):
    for said in (["val_loss=0.9", line], ["val_loss=0.9", line, "val_loss=0.1"]):
        with pytest.raises(Failed, match="cannot be read") as failure:
            heard(*said)
        assert repr(line) in str(failure.value)
    assert goals(logged(val_loss=0.9), line)[1] == 0.9
    assert goals("val_loss=0.9;", line, pattern=r"loss=(\S+);")[1] == 0.9


@pytest.mark.parametrize(
    "line",
    [
        "monitor: val_loss, patience: 3",
        "monitor: val_loss factor: 0.5",
        "monitor=val_loss min_delta=0.001",
        "{'metric': 'val_loss', 'lr': 0.01}",
        "python train.py --monitor val_loss --tolerance 0.02",
        "EarlyStopping(monitor='val_loss', min_delta=0.01)",
        "saved val_loss=0.41.ckpt",
        "Saving to runs/epoch=2-val_loss=0.41.ckpt.",
        "wrote runs/val_loss=0.41/model",
        "wrote val_loss_0.41",
        "Epoch 3: val_loss did not improve from 0.41000",
        "val_loss improved by 0.013 >= min_delta = 0.0",
        "val_loss has not improved for 3 epochs, so reducing lr to 0.001",
        "No gain in val_loss 3 times in a row",
        "'val_loss' was not in top 1",
        "Early stopping on val_loss with patience 3",
        "Stopping once val_loss is below 0.01",
        "Stop if val_loss < 0.01",
        "Computing val_loss on 10% of the data took 3.2 s",
        "val_loss: n/a lr: 0.3",
        "val_loss is nan, so skipping",
        "Stop if val_loss is nan",
        "No improvement in val_loss (2/5)",
        "No improvement in val_loss - 2/5",
        "Epochs without improvement in val_loss: 2",
        "Plotting val_loss (3 epochs)",
        "Plotting val_loss (1.5 s)",
        "Class 3 val_loss: 0.25",
        "class dog: val_loss=0.25",
        " 1/25 [>....] - ETA: 0s - val_loss: 0.25",
        "12/25 ━━━━ 0s 2ms/step - val_loss: 0.25",
        "25/25 ━━━━ 0s 2ms/step - val_loss: 0.25\b\b\b",
        "val_loss weight: 0.7",
        "Baseline val_loss: 0.7",
        "Smoothed val_loss: 0.7",
        "Δ val_loss = -0.4",
        "val_loss dropped 20.0% since the start",
        "Mean val_loss over the last 2 epochs: 0.7",
        "Best val_loss was 0.5123",
        "9%|# | 2/25 [00:01<00:00, 2it/s, val_loss=0.41]",
        "a.py:3: UserWarning: do not\n  val_loss = 0.3 * torch.tensor(x)",
        "Epoch 1: val_loss improved from inf to 0.91235, saving model to best.keras",
        "val_loss decreased (0.912346 --> 0.512346).  Saving model ...",
        "{'val_loss': [0.9123456, 0.5123456]}",
    ],
)
def test_other_lines_with_the_goals_name_do_no_harm(line):
    first, second = "epoch=1 val_loss=0.9123", "epoch=2 val_loss=0.5123"
    for said in ([first, line, second], [first, second, line]):
        assert goals(*said) == ([0.9123, 0.5123], 0.5123)


def test_a_variant_of_the_goal_is_the_goal_only_if_that_is_how_it_came_first():
    said = ["Top-1 accuracy: 0.8123", "Top-5 accuracy: 0.9", f"    accuracy{'0.81':>31}   150"]
    assert goals(*said, goal="accuracy") == ([0.8123], 0.8123)


def test_a_line_in_the_preferred_form_hides_no_later_epoch():
    said = ["Val loss: 0.9", "saved, val_loss=0.9", "Val loss: 0.5", "saved, val_loss=0.5"]
    assert goals(*said, "Val loss: 0.6", "Val loss: 0.7") == ([0.9, 0.5, 0.6, 0.7], 0.7)


@pytest.mark.parametrize("line", ["n_params=1,600,000", "N Params: 1,600,000", "n_params 1600000"])
def test_a_constrained_metric_is_read_in_any_form(line):
    assert heard(line, "val_loss=1", needed=("n_params",))[1]["n_params"] == 1_600_000


@pytest.mark.parametrize(
    "echo",
    [
        "batch_size = 64\nlayers = 6\nloss_weight = 0.5\nmax_grad_norm = 1.0\nprecision = 32",
        "epoch=10 batch=32 batch_size=64 ema_decay=0.9999 lr=0.001",
        '{"batch_size": 64, "val_split": 0.1, "optimizer": {"lr": 0.001}}',
    ],
)
def test_echoed_settings_are_no_metrics(echo):
    said = [echo, "n_params=50", "loss=2", "val_loss=1 spread: 3", "hours=4", echo]
    assert heard(*said)[1] == {"n_params": 50, "loss": 2, "val_loss": 1, "spread": 3, "hours": 4}


def test_other_results_on_the_goals_line_are_metrics():
    line = "step 10: train loss 1.5000, val loss 2.5000, val ppl 12.18, lr 1e-3, in 3.2 s"
    assert heard(line)[1].keys() >= {"train_loss", "val_loss", "val_ppl"}
    assert not [name for name in heard(line)[1] if name.endswith("in")]
    epochs, _ = heard("Accuracy: 97/100 spread: 3", pattern=r"Accuracy: (\d+)")
    assert epochs == [{"val_loss": 97, "spread": 3}]


@pytest.mark.parametrize(
    ("window", "mean"), [(Window(), 50.5), (Window(3), 99), (Window(share=0.1), 95.5)]
)
def test_the_mean_of_a_window(window, mean):
    assert goals(*(f"val_loss={n}" for n in range(1, 101)), mean_of=window)[1] == mean


def test_a_noisy_goal_that_still_rises_is_averaged_too():
    recent = RecentReports()
    for value in [*range(90), *[300, 340] * 4, 320, 240]:
        recent.add(value, MetricReading())
    assert (recent.is_better_averaged(), recent.mean(LAST_TENTH)) == (True, 312)


def test_only_a_noisy_goal_of_batches_is_averaged_unasked():
    rng = random.Random(0)
    noisy = [round(rng.gauss(1, 0.2), 4) for _ in range(200)]

    def result(form, values, *more):
        lines = [form.format(n, value) for n, value in enumerate(values, 1)]
        return goals(*lines, *more, goal="loss", averages_if_noisy=True)[1]

    assert result("step={} loss={}", noisy) == pytest.approx(sum(noisy[-20:]) / 20)
    assert result("epoch={} loss={}", noisy) == result("Epoch {}\nloss={}", noisy) == noisy[-1]
    by_batch = [logged(epoch=n // 100, loss=value) for n, value in enumerate(noisy)]
    curve, mean = goals(*by_batch, goal="loss", averages_if_noisy=True)
    expected = [sum(noisy[:100]) / 100, sum(noisy[100:]) / 100, sum(noisy[-20:]) / 20]
    assert [*curve, mean] == pytest.approx(expected)
    assert result("step={} loss={}", noisy[:30]) == noisy[29]
    assert result("step={} loss={}", noisy, "Final loss=0.97") == 0.97
    assert result("step={} loss={}", [1 / n for n in range(1, 201)]) == 1 / 200


@pytest.mark.parametrize(
    ("step", "said"),
    [
        ("tokens", ["tokens=30 val_loss=2", "tokens=70 val_loss=1"]),
        ("tokens", ["tokens: 30", "val_loss=2", "tokens: 70", "val_loss=1"]),
        ("step", ["step 30: val loss 2.0", "step 70: val loss 1.0"]),
        ("epoch", ["epoch=30 val_loss=2", "epoch=70 val_loss=1"]),
        ("global_step", [logged(step=30, val_loss=2), logged(step=70, val_loss=1)]),
    ],
)
def test_each_epoch_has_its_step(step, said):
    assert [epoch[step] for epoch in heard(*said, step=step)[0]] == [30, 70]
    with pytest.raises(Failed, match=r"never reported 'seen', which metric\.step names"):
        heard(*said, step="seen")


@pytest.mark.parametrize(
    ("said", "expected"),
    [
        (["val_acc=5 ms=10", "val_acc=7 ms=20"], [4, 5]),
        (["val_acc=5", "ms: 10", "val_acc=7", "ms: 20"], [4, 5]),
        (["ms=10", "Val acc: 5", "Val acc: 7"], [4, 6]),
        (["val_acc=5", "val_acc=7", "ms=10"], [6]),
        (["epoch=1 val_acc=5", "ms=10", "epoch=2 val_acc=6", "epoch=3 val_acc=7"], [4, 6]),
        (
            [logged(**{"val/acc": 5}), logged(ms=10), logged(**{"val/acc": 7}), logged(ms=20)],
            [4, 5],
        ),
    ],
)
def test_an_expression_has_one_value_for_each_round_of_its_inputs(said, expected):
    formula = Formula("val_acc - lr * ms")
    assert goals(*said, goal="utility", expression=formula) == (expected, expected[-1])


@pytest.mark.parametrize(
    ("line", "error", "reason"),
    [
        ("acc=1", Failed, "never reported ms, which metric.expression needs; it reported acc"),
        ("acc=1 ms=0", Failed, "has no value at acc=1.0, ms=0.0"),
        ("acc=nan ms=1", Diverged, "acc, which metric.expression needs, is nan"),
    ],
)
def test_an_expression_with_no_value_says_why(line, error, reason):
    with pytest.raises(error, match=reason):
        heard(line, goal="utility", expression=Formula("acc / ms"))


def run_named(name, job_type=""):
    labels = {"name": name, "group": "", "job_type": job_type, "config": ""}
    return {"logger_run": name + job_type, "of": "wandb", **labels}


def test_several_runs_are_averaged_only_if_they_are_known_to_be_repeats():
    def said(first, second):
        return [first, logged(val_loss=1), logged(val_loss=2), second, logged(val_loss=6)]

    folds, others = said(*map(run_named, ["fold0", "fold1"])), said(*map(run_named, "ab"))
    assert goals(*folds)[1] == goals(*others, runs="mean")[1] == 4
    assert goals(*folds, best="minimize")[1] == 3.5
    assert goals(*folds, runs="last")[1] == 6
    assert goals(*said(run_named("a", "pretrain"), run_named("a", "tune")))[1] == 6
    assert goals(*others[:-1], logged(val_loss=6, final=True))[1] == 6
    with pytest.raises(Failed, match=r"in 2 runs of its logger; set metric\.runs: mean"):
        heard(*others)


def test_a_failed_run_is_forgiven_if_it_is_tried_again_but_not_if_it_is_a_fold():
    failed = {"marked_as_failed": "wandb.finish(exit_code=1)"}
    assert goals(run_named("a"), failed, run_named("b"), logged(val_loss=1))[1] == 1
    with pytest.raises(Failed, match="exit_code=1"):
        heard(run_named("fold0"), failed, run_named("fold1"), logged(val_loss=1))


@pytest.mark.parametrize(
    ("output", "cause"),
    [
        (
            "Usage: a.py\n╭─ Error ──╮\n│ No such option: │\n│ --depth │\n╰──────────╯",
            "No such option: --depth",
        ),
        (
            "\x1b[31m╭─ Unrecognized options ─╮\x1b[0m\n│ Unrecognized options: --x │\n│ ──── │\n"
            "│ For full helptext, run a.py --help │\n╰────╯",
            "Unrecognized options: --x",
        ),
        ("+- Error ----+\n| Bad value |\n+------------+", "Bad value"),
        (
            "╭── Traceback (most recent call last) ──╮\n│ a.py:3 in f │\n│ ╭─ locals ─╮ │\n╰────╯\n"
            "KeyError: 'x'\nbye",
            "KeyError: 'x'",
        ),
        ("=======\nno data\n=======", "no data"),
        (
            "ERROR: Could not consume arg: --x\nUsage: a.py\n\nFor details, run:\n  a.py --help",
            "ERROR: Could not consume arg: --x",
        ),
        ("ERROR: no cache\nno data", "no data"),
    ],
)
def test_a_failures_reason_is_the_message_and_not_its_frame(output, cause):
    with pytest.raises(Failed, match=f"status 2: {cause}$"):
        heard(output, status=2)
