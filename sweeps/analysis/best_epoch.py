"""Under `summary: best`, which parts of a trial's result are not of its best epoch."""

from collections.abc import Sequence

from depthsweep.sweeps.analysis import scope
from depthsweep.sweeps.domain.records import Sweep, Trial
from depthsweep.sweeps.domain.states import TrialState
from depthsweep.sweeps.spec.model import spec_of
from depthsweep.trainers.interface import AFTER_BEST_EPOCH, AT_BEST_EPOCH


def metrics_of_other_epochs(sweep: Sweep, trials: Sequence[Trial]) -> dict[int, list[str]]:
    """By complete trial. One with an empty list has only its model from another epoch."""
    spec, found = spec_of(sweep), {}
    for trial in trials if spec.metric.summary == "best" else ():
        # A trainer's trial with neither detail was stored before best models were kept.
        is_of_best = spec.is_script or AT_BEST_EPOCH in trial.details
        if trial.state is TrialState.COMPLETE and (
            AFTER_BEST_EPOCH in trial.details or not is_of_best
        ):
            names = trial.details.get(AFTER_BEST_EPOCH, [scope.TEST_ERROR])
            found[trial.number] = [name for name in names if name in trial.metrics]
    return found
