import json
import math
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import depthsweep
from depthsweep.trainers.script import command
from depthsweep.trainers.script.printed import Reader
from depthsweep.trainers.script.reports import PAIRS as PRINTED_PAIRS
from depthsweep.trainers.script.run import MAX_METRICS, Rules, RunRecord

PARAMS = {"lr": 1e-05, "fast": True, "slow": False, "note": "a b; ${program} $(id)"}
PAIRS = ["lr=1e-05", "fast=True", "slow=False", "note=a b; ${program} $(id)"]
HYDRAS = [*PAIRS[:3], "note='a b; ${program} $(id)'"]


def read_report(line):
    reports = [one for one in Reader(None).read(line) if one.source == PRINTED_PAIRS]
    return reports[0].values if reports else {}


@pytest.mark.parametrize(
    ("macro", "words"),
    [
        ("${args}", [f"--{pair}" for pair in PAIRS]),
        ("${args_no_hyphens}", PAIRS),
        ("${args_append_hydra}", [f"+{pair}" for pair in HYDRAS]),
        ("${args_override_hydra}", [f"++{pair}" for pair in HYDRAS]),
        ("${args_no_boolean_flags}", ["--lr=1e-05", "--fast", f"--{PAIRS[3]}"]),
        ("${args_negated_flags}", ["--lr=1e-05", "--fast", "--no-slow", f"--{PAIRS[3]}"]),
        ("${args_no_equals}", [part for pair in PAIRS for part in f"--{pair}".split("=")]),
        ("${args_json}", [json.dumps(PARAMS)]),
        ("--in=${envvar:DATA}/${program}", ["--in=/data/train.py"]),
        ("dir=${now:%H}/${model}", ["dir=${now:%H}/${model}"]),
    ],
)
def test_macros_expand_once(macro, words):
    command.check(["run", macro], "train.py")
    texts = {"program": "train.py", "envvar:DATA": "/data"}
    assert command.expand([macro], PARAMS, texts) == words


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("python train.py ${args}", "an item alone"),
        ("${program}", "has no program"),
        ("a\0", "NUL"),
        ("${args_no_boolean_flags}", "starts no program"),
    ],
)
def test_a_wrong_command_is_named(word, message):
    with pytest.raises(ValueError, match=message):
        command.check([word], None)


@pytest.mark.parametrize(
    ("line", "values"),
    [
        ("loss=0.5 val/acc=-1e-3", {"loss": 0.5, "val/acc": -0.001}),
        ("Epoch 3/9: loss = .5, acc=93.5% | top-1=7.", {"loss": 0.5, "acc": 93.5, "top-1": 7}),
        ("INFO:root:loss=2 (best=1)", {"loss": 2, "best": 1}),
        ("\x1b[32mloss=2\x1b[0m", {"loss": 2}),
        ('{"a": 1, "b": {"c": 2.5}, "d": true, "e": "1", "f": null}', {"a": 1, "b.c": 2.5}),
        ('12:00 INFO {"a": -Infinity}', {"a": -math.inf}),
        ('{"a": 1' + "0" * 400 + "}", {"a": math.inf}),
        ("version=1.2.3 mode=info size=3x3 loss=0,5 --lr=1 time=1:30", {}),
        ("Conv2d(1, 4, kernel_size=(3, 3), groups=2)", {}),
        (" 50%|#####     | 5/10 [00:01<00:01, loss=0.3]", {}),
        ("Epoch 0: 100%|##| 2/2 [00:01<00:00, 2it/s, loss=9, v_num=0]a=0.5", {"a": 0.5}),
        ("Epoch 0: 100%|##| … v_num=0]val_loss=0.5", {"val_loss": 0.5}),
        ("test: 100%|##| 2/2 [00:01<00:00, b=[1], loss=9]  a=1 [b=2]", {"a": 1, "b": 2}),
        ('test: 100%|##| 2/2 [00:01<00:00, loss=9]{"a": 1}', {"a": 1}),
        ("7it [00:01,  6.50it/s, loss=9]a=1", {"a": 1}),
        ("50%|# | 1/2 [00:01<00:01], loss=9", {}),
        ("50%|# | 1/2 [00:01<00:01, b=[1], loss=9", {}),
        ("a=0.5. Saving b=1... c=2! d=3: done", {"a": 0.5, "b": 1, "c": 2, "d": 3}),
        ("a=tensor(0.5) b=np.float64(1e-05) c=array([2.])", {"a": 0.5, "b": 1e-5, "c": 2}),
        ("a=tensor(0.5, device='cuda:0', grad_fn=<MeanBackward0>), b=1", {"a": 0.5, "b": 1}),
        ("a=tensor([1., 2.]) b=Dropout(0.5) Norm(eps=np.float64(1))", {}),
        ("epoch=1/10 a=2 right=93/100", {"epoch": 1, "a": 2}),
        ("Epoch=np.int64(1)/10: a=2", {"epoch": 1, "a": 2}),
        ("train loss=0.9, Val loss=0.5", {"train_loss": 0.9, "val_loss": 0.5}),
        ("Test set: Average loss=0.7, acc=9", {"test_loss": 0.7, "test_acc": 9}),
        ("[eval] epoch=1 loss=2", {"epoch": 1, "eval_loss": 2}),
        ("split=valid loss=2", {"valid_loss": 2}),
        ('Validation: {"loss": 2, "epoch": 1}', {"validation_loss": 2, "epoch": 1}),
        ("train loss=1 val/loss=2", {"train_loss": 1, "val/loss": 2}),
        ("latest a=1 data/test b=2 Training done, c=3", {"a": 1, "b": 2, "c": 3}),
        ('{"a": ' * 5000 + "}", {}),
        ('{"\\ud800": 1, "": 2}', {}),
    ],
    ids=lambda value: str(value)[:30],
)
def test_what_a_line_reports(line, values):
    assert read_report(line) == values


def test_report_prints_what_is_read(capsys):
    depthsweep.report({"val/loss": np.float32(0.5)}, epoch=np.int64(2), odd=math.nan)
    values = read_report(capsys.readouterr().out)
    assert math.isnan(values.pop("odd"))
    assert values == {"val/loss": 0.5, "epoch": 2}


def test_importing_the_package_needs_only_the_standard_library():
    source = Path(depthsweep.__file__).parents[1]
    code = f"import sys; sys.path.append({str(source)!r}); from depthsweep import *; report(a=1)"
    assert subprocess.check_output([sys.executable, "-IS", "-c", code]) == b'{"a": 1}\n'


def fed(run, *lines):
    for line in lines:
        for report in Reader("goal").read(line):
            run.add(report, Rules("goal", {"lr": 3, "loss": "mse"}))
    return run


def test_the_goal_ends_an_epoch_and_other_values_go_with_it():
    lines = ["lr=3 best=inf", "loss=9", "epoch=0 goal=1", "epoch=0 late=4", "goal=2", "test=7"]
    run = fed(RunRecord(), *lines)
    assert run.epochs == [{"loss": 9, "goal": 1, "late": 4}, {"goal": 2}]
    assert run.latest == {"loss": 9, "goal": 2, "late": 4, "test": 7}


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ([0, 1], [0, 1, 2], [0, 1, 2]),
        ([1, 2], [2, 3, 3], [1, 2, 3]),
        ([1, 2], [4, 5], [1, 2, None, 4, 5]),
        ([5, 10], [15], [5, 10, 15]),
    ],
)
def test_a_resumed_script_is_lined_up_by_its_epoch(before, after, expected):
    run = fed(RunRecord(), *(f"epoch={n} goal={n}" for n in before))
    run.resuming = True
    fed(run, *(f"epoch={n} goal={n}" for n in after))
    assert [epoch.get("goal") for epoch in run.epochs] == expected


def test_a_test_result_never_stands_for_the_goal():
    run = fed(RunRecord(), "train goal=0.9", "goal=0.5", "Test goal=0.7")
    assert run.epochs == [{"train_goal": 0.9, "goal": 0.5}]
    assert run.latest == {"train_goal": 0.9, "goal": 0.5, "test_goal": 0.7}


@pytest.mark.parametrize(
    ("lines", "goals"),
    [
        ("epoch=1 goal=5; epoch=1 saved best, goal=5; epoch=2 goal=4", [5, 4]),
        ("epoch=1 goal=5; New best! goal=5; Saved, goal=5; epoch=2 goal=5", [5, 5]),
        ("epoch=1 goal=0.51236; New best! goal=0.5124", [0.51236]),
        ("Best! goal=5; epoch=1 goal=5; Best! goal=4; epoch=2 goal=4; epoch=3 goal=4", [5, 4, 4]),
        ("epoch=1 goal=5; epoch=1 goal=4", [4]),
        ("goal=5; goal=5", [5, 5]),
    ],
)
def test_an_echo_of_the_goal_ends_no_epoch(lines, goals):
    run = fed(RunRecord(), *lines.split(";"))
    assert [epoch["goal"] for epoch in run.epochs] == goals
    assert run.latest["goal"] == goals[-1]


@pytest.mark.parametrize("order", [1, -1])
def test_echoes_double_no_epoch_of_a_script_that_starts_over(order):
    lines = [line for n in "123" for line in [f"epoch={n} goal={n}", f"Best! goal={n}"][::order]]
    run = fed(RunRecord(), *lines[:4])
    run.resuming = True
    assert fed(run, *lines).epochs == [{"goal": 1}, {"goal": 2}, {"goal": 3}]


def test_a_late_value_goes_with_its_own_epoch():
    run = fed(RunRecord(), "epoch=1 goal=5", "epoch=1 acc=7", "epoch=2 goal=4", "epoch=2 acc=8")
    assert run.epochs == [{"goal": 5, "acc": 7}, {"goal": 4, "acc": 8}]


def test_too_many_names_do_not_crowd_out_the_goal():
    run = fed(RunRecord(), *(f"m{n}=1" for n in range(500)), "goal=2")
    assert len(run.epochs[0]) == MAX_METRICS + 1
    assert run.epochs[0]["goal"] == 2
