"""The records from which to tell what a sweep has yet to run."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from depthsweep.sweeps.domain.records import Sweep, Trial
from depthsweep.sweeps.domain.states import TrialState


@dataclass(frozen=True)
class Workload:
    sweep: Sweep
    trials: Sequence[Trial]
    replicates: Mapping[int, int]
    """How many each trial has, in any state."""
    unfinished: Mapping[int, int]
    """How many of those are pending or running."""

    def missing_seeds(self, trials: Iterable[Trial], total: int) -> dict[int, int]:
        """How many each of these trials lacks of that total, unless it has ended with no result."""
        alive = (t.number for t in trials if t.state is TrialState.COMPLETE or not t.state.ended)
        return {n: total - self.replicates[n] for n in alive if self.replicates[n] < total}


@dataclass(frozen=True, kw_only=True)
class FurtherRuns:
    """What a study will ask for, beyond the runs that exist and those that trials start with."""

    seeds: Mapping[int, int] = field(default_factory=dict)
    """The seeds that it will add, by trial."""
    seeds_of_new_trials: int = 0
    reruns: int = 0
    """The runs of all the reruns that it will make."""
    at_most: bool = False
    """Whether results that are not known yet may make them fewer."""
