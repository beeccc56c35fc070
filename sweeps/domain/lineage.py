"""Population-based training's marks on a trial, and the schedule that they add up to."""

from collections.abc import Iterable
from typing import NamedTuple

from depthsweep.sweeps.domain.records import Trial
from depthsweep.trainers.interface import Params

PARENT, FORKED_AT, PAUSED_AT = "parent", "forked_at", "paused_at"
"""Among its details: the trial and the epoch that it went on from, and where it last paused."""


class Fork(NamedTuple):
    parent: int
    params: Params


class Selection(NamedTuple):
    """What happens between two generations."""

    epoch: int
    stopped: dict[int, str]
    """The reasons, by trial."""
    forks: list[Fork]


class Stage(NamedTuple):
    first_epoch: int
    last_epoch: int
    trial: Trial


def paused_at(trial: Trial) -> int:
    return int(trial.details.get(PAUSED_AT, 0))


def schedule(trial: Trial, trials: Iterable[Trial], epochs: int) -> list[Stage]:
    """Its ancestors and itself, in order, each with the epochs that it trained."""
    by_number, stages = {one.number: one for one in trials}, list[Stage]()
    while True:
        forked_at = trial.details.get(FORKED_AT, 0)
        stages.insert(0, Stage(forked_at + 1, epochs, trial))
        if not forked_at:
            return stages
        trial, epochs = by_number[trial.details[PARENT]], forked_at
