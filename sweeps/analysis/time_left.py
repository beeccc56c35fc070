"""A guess at how long a running sweep will take, from its pace so far and its time budget."""

from depthsweep.sweeps.domain.pace import total_trials, trials_done
from depthsweep.sweeps.domain.records import Sweep
from depthsweep.sweeps.domain.states import SweepState, TrialState
from depthsweep.sweeps.spec.model import spec_of


def seconds_left(sweep: Sweep) -> float | None:
    if sweep.state is not SweepState.RUNNING:
        return None
    guesses = []
    total, running = total_trials(sweep), sweep.counts[TrialState.RUNNING]
    ended = trials_done(sweep.counts)
    to_come = (total or 0) - ended - sweep.counts[TrialState.CANCELLED]
    if ended and to_come > 0:
        done = ended + running / 2
        guesses.append(sweep.seconds * (to_come - running / 2) / done)
    if (budget := spec_of(sweep).time_budget) and budget > sweep.seconds:
        guesses.append(budget - sweep.seconds)
    return min(guesses, default=None)
