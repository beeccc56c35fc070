"""A metric's steps include those that the script reported together with its goal."""

from pathlib import Path

import pytest

from depthsweep.trainers.interface import Context
from depthsweep.trainers.script.listener import Listener
from depthsweep.trainers.script.run import Rules, RunRecord


def steps_of_loss(*said):
    """Text is printed. Anything else is logged: a step, a loss, and perhaps the goal."""
    steps = []
    context = Context(seeds=(0,), log=lambda _: None, log_step=lambda *step: steps.append(step))
    listener = Listener(RunRecord(), Rules("val_loss"), context, Path(), [])
    for report in said:
        if isinstance(report, str):
            listener.hear_lines([report])
        else:
            step, *numbers = report
            values = dict(zip(("loss", "val_loss"), numbers, strict=False))
            message = {"source": "wandb", "values": values, "step": step, "final": False}
            listener.hear_message(message)
    return [(step, values["loss"]) for step, values in steps if "loss" in values]


@pytest.mark.parametrize("is_numbered", [True, False])
def test_no_batch_is_lacking_where_the_script_validated(is_numbered):
    reports = [(0, 9, 0.5), (1, 8), (2, 7, 0.4), (3, 6), (4, 5, 0.3)]
    said = [(step if is_numbered else None, *values) for step, *values in reports]
    assert steps_of_loss(*said) == [report[:2] for report in reports]


@pytest.mark.parametrize(
    "epoch", [(1, 7.5, 0.5), (2, 7.5, 0.5), (None, 7.5, 0.5), "loss=7.5 val_loss=0.5"]
)
def test_an_epochs_mean_is_not_taken_for_a_batch(epoch):
    assert steps_of_loss((1, 8), (2, 7), epoch, (3, 6)) == [(1, 8), (2, 7), (3, 6)]


def test_a_printed_mean_is_not_counted_as_a_step():
    assert steps_of_loss("loss=8", "loss=7", "loss=7.5 val_loss=0.5") == [(1, 8), (2, 7)]


def test_what_only_comes_with_the_goal_is_left_to_the_epochs():
    assert steps_of_loss((1, 8, 0.5), (2, 7, 0.4)) == []
