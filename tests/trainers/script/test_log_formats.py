"""Which of a log's numbers is the goal's, among meters, components, folds and units."""

import pytest

from depthsweep import Diverged, Failed
from depthsweep.sweeps.spec.formula import Formula
from tests.trainers.script.test_printed import goals, heard, logged

CURVE = [0.8, 0.4, 0.6]


def rounds(form):
    return "\n".join(form.format(n=n, v=v, w=v + 1) for n, v in enumerate(CURVE, 1))


SB3 = """| eval/     |    |
|    success_rate | {w} |
| rollout/    |   |
|    success_rate | {v} |
| time/   |   |
|    total_timesteps | {n}00 |"""


@pytest.mark.parametrize(
    ("goal", "form"),
    [
        ("val_loss", "Val: [{n}][ 0/10]\tLoss 0.1 (0.1)\nVal: [{n}][ 9/10]\tLoss 0.91 ({v})"),
        ("test_Acc@1", "Test: [ 0/78]  Acc@1:  0.1 ( 0.1)\nTest: [78/78]  Acc@1:  0.9 ( {v})"),
        ("loss", "Epoch: [{n}][0/10]\tLoss 0.1(0.1)\nEpoch: [{n}][5/10]\tLoss 0.1({v})"),
        ("loss", "Epoch: [{n}]  [5/10]  loss: 0.1 (0.2)\nAveraged stats: loss: 0.1 ({v})"),
        ("Acc@1", "Epoch: [{n}][1/100]\tAcc@1  0.1 ( 0.2)\n *   Acc@1 {v} Acc@5 0.9"),
        ("acc", "Mean acc: {v} (0.02)"),
        ("acc", "acc={v} (0.02)"),
        ("acc", "{n}/9 [=>..] acc={v} ETA: 3s"),
        ("acc", " 1/25 ━━━━ 0s 2ms/step - acc: 0.1\n25/25 ━━━━ 1s 4ms/step - acc: {v}"),
        ("loss", "epoch {n} loss: {v}\n   recon loss: 0.21\n   KL loss: 0.01{n}"),
        ("loss", "epoch={n} loss={v}\n   recon loss: 0.21\n   KL loss: 0.01{n}"),
        ("loss", "epoch={n} KL loss=0.0{n}\nepoch={n} loss={v}"),
        ("loss", "recon loss: 0.1\nKL loss: 0.0{n}\nTotal loss: {v}"),
        ("loss", "Epoch {n} recon loss: 0.1{n} KL loss: 0.0{n} loss: {v}"),
        ("acc", "acc: {v}\ndog acc: 0.3\n[cat] acc: 0.2"),
        ("loss", "Epoch {n} took 1{n} seconds loss: {v}"),
        ("test-rmse", "[{n}]\ttrain-rmse:{w}+0.001\ttest-rmse:{v}+0.002"),
        ("valid_loss", "INFO | valid | epoch 00{n} | valid on 'valid' subset | loss {v} | ppl 4.2"),
        ("rollout/success_rate", SB3),
        ("acc", "fold=0 epoch={n} acc={v}"),
    ],
)
def test_each_round_gives_one_value(goal, form):
    assert goals(rounds(form), goal=goal) == (CURVE, 0.6)
    assert goals(rounds(form), goal=goal, best="minimize")[1] == 0.4


@pytest.mark.parametrize(
    ("last", "result"),
    [
        ("Class 0 acc: 0.9\nClass 1 acc: 0.3", 0.6),
        ("dog: acc: 0.9\ncat: acc: 0.3", 0.6),
        ("Time to compute acc: 0.03", 0.6),
        ("Final acc: 60.0%", 0.6),
        ("Epoch 4 finetune acc: 0.7\nEpoch 5 finetune acc: 0.9", 0.9),
        ("After tuning: acc: 0.9", 0.9),
        ("Training complete: acc: 0.9", 0.9),
        ("Reloaded checkpoint acc=0.9", 0.9),
        ("Early stopping, best iteration is:\n[2]\tacc: 0.4", 0.4),
    ],
)
def test_what_follows_the_last_epoch(last, result):
    assert goals(rounds("Epoch {n} acc: {v}"), last, goal="acc")[1] == result


def test_the_mean_of_the_epochs_is_no_result():
    said = [f"epoch={n} val_loss={v}" for n, v in enumerate([0.8, 0.6, 0.55])]
    assert goals(*said, "Average val_loss: 0.65")[1] == 0.55


@pytest.mark.parametrize(
    ("goal", "said", "quoted"),
    [
        ("acc", "acc: 0.91 (0.02)", "acc: 0.91 (0.02)"),
        ("acc", "acc=0.7\nEpoch [3/9] acc: 0.91 (0.02)", "Epoch [3/9] acc: 0.91 (0.02)"),
        ("loss", rounds("recon loss: {v}\nKL loss: 0.0{n}"), "KL loss: 0.03"),
        ("acc", "dog acc: 0.3\ncat acc: 0.2\nbird acc: 0.1", "bird acc: 0.1"),
        ("acc", "acc: 0.1\n" + rounds("Lap {n} acc: {v}"), "Lap 3 acc: 0.6"),
        ("acc", "Validation results\n  acc: 0.7\nTraining results\n  acc: 0.9", "acc: 0.9"),
        ("loss", "loss: 0.7 (val)\nloss: 0.5 (train)", "loss: 0.5 (train)"),
        ("success_rate", rounds(SB3), "|    success_rate | 0.6 |"),
    ],
    ids=range(8),
)
def test_a_value_that_may_be_of_something_else_fails_with_its_line(goal, said, quoted):
    with pytest.raises(Failed, match=r"metric\.pattern") as failure:
        heard(said, goal=goal)
    assert repr(quoted) in str(failure.value)
    assert goals(said, logged(**{goal: 2}), goal=goal)[1] == 2


@pytest.mark.parametrize(
    ("line", "value"),
    [
        ("n_params: 1.2 M", 1_200_000),
        ("n_params=850.5K", 850_500),
        ("n_params: 7 billion", 7e9),
        ("flops: 1.8 GFLOPs", 1.8e9),
        ("n_params=5 K=3", 5),
        ("params_m: 1.2 M", 1.2),
        ("model_size: 4.5 MB", 4.5),
        ("model_size: 512 B", 512),
        ("steps: 3 ms", 3),
        ("time: 3 m", 3),
    ],
)
def test_only_a_counts_suffix_is_multiplied_out(line, value):
    name = line.replace("=", ":").partition(":")[0]
    assert heard(line, "val_loss=1", needed=(name,))[1][name] == value


@pytest.mark.parametrize(
    "said",
    [
        [rounds("fold={n} acc={w}")],
        [rounds("Fold {n} best acc: {w}")],
        [rounds("=== Fold {n}/3 ===\nEpoch 1 acc: 0.1\nEpoch 2 acc: {w}")],
        [rounds("epoch=1 acc=0.{n}\nepoch=2 acc={w}\nFold {n} acc: {w}")],
        [logged(fold=n, acc=v + 1) for n, v in enumerate([0.9, 0.6, 0.3])],
    ],
)
def test_folds_are_averaged(said):
    assert heard(*said, goal="acc")[1] == {"acc": pytest.approx(1.6)}
    assert heard(*said, goal="acc", best="maximize")[1] == {"acc": pytest.approx(1.6)}


def test_the_scripts_own_mean_of_its_folds_is_kept():
    folds = [logged(fold=n, val_loss=v, f1=n) for n, v in enumerate([1, 2, 6])]
    assert heard(*folds)[1] == {"val_loss": 3, "f1": 1}
    assert goals(*folds, logged(val_loss=3.5))[1] == 3.5
    assert goals(*folds, logged(val_loss=6, final=True))[1] == 3
    assert goals(*folds, runs="last")[1] == 6
    printed = "fold=1 val_loss=0.9\nfold=2 val_loss=0.8\nfold=3 val_loss=0.7"
    assert goals(printed, "mean val_loss: 0.8000")[1] == pytest.approx(0.8)
    assert goals(rounds("Fold {n}\nval_loss: {v}"), "Mean val_loss: 0.61")[1] == 0.61
    formula = Formula("a + b")
    assert goals(rounds("fold={n} a={n} b=1"), goal="sum", expression=formula)[1] == 3


@pytest.mark.parametrize("status", [0, 1])
@pytest.mark.parametrize(
    "line", ["val_loss is nan, stopping", "NaN val_loss detected", "val_loss became inf at epoch 3"]
)
def test_a_goal_that_is_said_to_be_no_number_diverges_unless_it_recovers(line, status):
    with pytest.raises(Diverged, match=line):
        heard("val_loss=0.3", line, status=status)
    assert goals("val_loss=0.3", line, "val_loss=0.2")[1] == 0.2


@pytest.mark.parametrize(
    ("goal", "step", "form", "expected"),
    [
        ("rollout/success_rate", "time/total_timesteps", SB3, [100, 200, 300]),
        ("val_loss", "tokens", "val_loss={v}\ntokens={n}k", [1000, 2000, 3000]),
        ("val_loss", "epoch", "Epoch {n}/3\n25/25 - 1s - val_loss: {v}", [1, 2, 3]),
        ("val_loss", "epoch", "    epoch          : {n}\n    val_loss       : {v}", [1, 2, 3]),
    ],
)
def test_a_step_on_a_line_of_its_own_goes_with_its_epoch(goal, step, form, expected):
    assert [epoch[step] for epoch in heard(rounds(form), goal=goal, step=step)[0]] == expected
