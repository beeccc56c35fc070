"""What a table of trials must say besides their numbers, so that it agrees with the finding."""

from collections.abc import Sequence
from dataclasses import dataclass

from depthsweep.sweeps.analysis import scope
from depthsweep.sweeps.analysis.best_epoch import metrics_of_other_epochs
from depthsweep.sweeps.domain.records import Sweep, Trial
from depthsweep.sweeps.studies.kinds import study_of

MAY_BE_BEST = "may still be the best"
PICKED = "optimistic, and with no interval, because this score picked the winner"
OTHER_EPOCH = "not from the epoch at which the goal was best"


@dataclass(frozen=True, kw_only=True)
class Marks:
    held_out: str
    """The name of the metric that a ranking's `test_error` holds."""
    picked: int | None
    """The winner, if its own score of the goal picked it from several."""
    other_epoch: dict[int, list[str]]
    """Under `summary: best`, each trial's metrics that are not of its best epoch."""


def marks_of(sweep: Sweep, trials: Sequence[Trial]) -> Marks:
    is_picked = study_of(sweep).score_picked_winner(sweep, trials)
    later = metrics_of_other_epochs(sweep, trials)
    return Marks(
        held_out=scope.held_out_metric(sweep),
        picked=sweep.best.number if sweep.best and is_picked else None,
        other_epoch={number: names for number, names in later.items() if names},
    )
