"""How far along a sweep is."""

from depthsweep.sweeps.domain.records import Sweep
from depthsweep.sweeps.domain.states import SweepState, TrialState


def total_trials(sweep: Sweep) -> int | None:
    """How many trials there will be, as far as is known."""
    made = sum(sweep.counts.values())
    if sweep.closed or sweep.state is SweepState.FINISHED:
        return made
    return None if sweep.planned is None else made + max(0, sweep.planned - sweep.searched)


def seconds_left(sweep: Sweep) -> float | None:
    if sweep.state is not SweepState.RUNNING:
        return None
    guesses = []
    total, running = total_trials(sweep), sweep.counts[TrialState.RUNNING]
    ended = sum(count for state, count in sweep.counts.items() if TrialState(state).ended)
    if total and ended:
        done = ended + running / 2
        guesses.append(sweep.seconds * (total - done) / done)
    if (budget := sweep.spec.get("time_budget")) and budget > sweep.seconds:
        guesses.append(budget - sweep.seconds)
    return min(guesses, default=None)
