"""How far along a sweep is."""

from collections.abc import Mapping

from depthsweep.sweeps.domain.records import Sweep
from depthsweep.sweeps.domain.states import SweepState, TrialState


def trials_done(counts: Mapping[str, int]) -> int:
    """Those that ran to an outcome, which a cancelled one did not."""
    return sum(counts.get(state, 0) for state in ("complete", "pruned", "diverged", "failed"))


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
    ended = trials_done(sweep.counts)
    to_come = (total or 0) - ended - sweep.counts[TrialState.CANCELLED]
    if ended and to_come > 0:
        done = ended + running / 2
        guesses.append(sweep.seconds * (to_come - running / 2) / done)
    if (budget := sweep.spec.get("time_budget")) and budget > sweep.seconds:
        guesses.append(budget - sweep.seconds)
    return min(guesses, default=None)
