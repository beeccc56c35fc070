import json
import math
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import depthsweep
from depthsweep.trainers.script import command
from depthsweep.trainers.script.reports import read_report
from depthsweep.trainers.script.run import MAX_METRICS, Run

PARAMS = {"lr": 1e-05, "fast": True, "slow": False, "note": "a b; ${program} $(id)"}
PAIRS = ["lr=1e-05", "fast=True", "slow=False", "note=a b; ${program} $(id)"]


@pytest.mark.parametrize(
    ("macro", "words"),
    [
        ("${args}", [f"--{pair}" for pair in PAIRS]),
        ("${args_no_hyphens}", PAIRS),
        ("${args_append_hydra}", [f"+{pair}" for pair in PAIRS]),
        ("${args_override_hydra}", [f"++{pair}" for pair in PAIRS]),
        ("${args_no_boolean_flags}", ["--lr=1e-05", "--fast", f"--{PAIRS[3]}"]),
        ("${args_no_equals}", [part for pair in PAIRS for part in f"--{pair}".split("=")]),
        ("${args_json}", [json.dumps(PARAMS)]),
        ("--in=${envvar:DATA}/${program}", ["--in=/data/train.py"]),
        ("dir=${now:%H}/${model}", ["dir=${now:%H}/${model}"]),
    ],
)
def test_macros_expand_once(macro, words):
    command.check([macro], "train.py")
    texts = {"program": "train.py", "envvar:DATA": "/data"}
    assert command.expand([macro], PARAMS, texts) == words


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("${arg}", r"did you mean \$\{args\}"),
        ("${HOME}", "envvar:NAME"),
        ("python train.py ${args}", "an item alone"),
        ("${program}", "has no program"),
        ("a\0", "NUL"),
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
        run.add(read_report(line), "goal", {"lr": 3, "loss": "mse"})
    return run


def test_the_goal_ends_an_epoch_and_other_values_go_with_it():
    lines = ["lr=3 best=inf", "loss=9", "epoch=0 goal=1", "epoch=0 late=4", "goal=2", "test=7"]
    run = fed(Run(), *lines)
    assert run.epochs == [{"loss": 9, "goal": 1}, {"goal": 2}]
    assert run.latest == {"loss": 9, "goal": 2, "late": 4, "test": 7}


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ([0, 1], [0, 1, 2], [0, 1, 2]),
        ([1, 2], [2, 3, 3], [1, 2, 3, 3]),
        ([1, 2], [4, 5], [1, 2, None, 4, 5]),
        ([5, 10], [15], [5, 10, 15]),
    ],
)
def test_a_resumed_script_is_lined_up_by_its_epoch(before, after, expected):
    run = fed(Run(), *(f"epoch={n} goal={n}" for n in before))
    run.resuming = True
    fed(run, *(f"epoch={n} goal={n}" for n in after))
    assert [epoch.get("goal") for epoch in run.epochs] == expected


def test_too_many_names_do_not_crowd_out_the_goal():
    run = fed(Run(), *(f"m{n}=1" for n in range(500)), "goal=2")
    assert len(run.epochs[0]) == MAX_METRICS + 1
    assert run.epochs[0]["goal"] == 2
