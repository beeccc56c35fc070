"""Progress as a log gets it."""

import pytest

from depthsweep.service.cli.following import follow
from depthsweep.service.presentation import schemas
from tests.sweeps.analysis import made_up


def test_a_long_trial_is_heard_from_once_a_minute_and_a_short_one_at_its_end(capsys):
    sweep = schemas.Sweep.of(made_up.sweep(state="queued", parameters={}), "")

    def event(number, state, epoch, seconds):
        trial = made_up.trial(number, val=[2.5], state=state, epochs_done=epoch, seconds=seconds)
        return schemas.Trial.of(trial)

    long = [event(0, "running", epoch, 40 * epoch) for epoch in (0, 1, 2, 2, 3, 4)]
    short = [event(1, "running", 1, 5), event(1, "complete", 2, 10)]
    follow(sweep, iter(long + short))
    assert capsys.readouterr().err.splitlines() == [
        "trial 0 running  epoch 2  val_error 2.5",
        "trial 0 running  epoch 4  val_error 2.5",
        "trial 1 complete  epoch 2  val_error 2.5",
    ]


def test_a_line_says_how_many_seeds_it_is_of_and_which_trial_is_rerun(capsys):
    sweep = schemas.Sweep.of(made_up.sweep(state="queued", parameters={}), "")
    rerun = made_up.trial(4, val=[2.5, 2.5], epochs_done=2, confirms=1)
    follow(sweep, iter([schemas.Trial.of(rerun)]))
    line = "trial 4 (a rerun of trial 1) complete  epoch 2  val_error 2.5 over 2 seeds\n"
    assert capsys.readouterr().err == line


@pytest.mark.parametrize(
    ("metrics", "end"),
    [
        ({"val_error": [2.5]}, "  val_error 2.5 over 1 of 4 seeds"),
        ({"train_error": [0.1, 0.2]}, " over 2 of 4 seeds"),
        ({}, ""),
    ],
)
def test_a_line_says_when_some_seeds_have_yet_to_reach_its_epoch(capsys, metrics, end):
    sweep = schemas.Sweep.of(made_up.sweep(state="queued", parameters={}), "")
    progress = {"state": "running", "epochs_done": 10, "seconds": 90}
    trial = made_up.trial(0, metrics=metrics, seeds=[1, 2, 3, 4], **progress)
    follow(sweep, iter([schemas.Trial.of(trial)]))
    assert capsys.readouterr().err == f"trial 0 running  epoch 10{end}\n"
