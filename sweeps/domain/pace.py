"""How far along a sweep is."""

from collections.abc import Mapping

from depthsweep.sweeps.domain.records import Sweep
from depthsweep.sweeps.domain.states import SweepState


def trials_done(counts: Mapping[str, int]) -> int:
    """Those that ran to an outcome, which a cancelled one did not."""
    return sum(counts.get(state, 0) for state in ("complete", "pruned", "diverged", "failed"))


def total_trials(sweep: Sweep) -> int | None:
    """How many trials there will be, as far as is known."""
    made = sum(sweep.counts.values())
    if sweep.closed or sweep.state is SweepState.FINISHED:
        return made
    return None if sweep.planned is None else made + max(0, sweep.planned - sweep.searched)
