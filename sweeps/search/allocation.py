"""Where further seeds go once the search is over."""

from collections.abc import Sequence
from dataclasses import dataclass

from depthsweep.sweeps.domain.objective import Objective
from depthsweep.sweeps.domain.records import SeedRequest, Trial
from depthsweep.sweeps.domain.replicates import replicate_seeds
from depthsweep.sweeps.domain.states import TrialState
from depthsweep.sweeps.search.protocols import Allocator
from depthsweep.sweeps.spec.model import Spec


def make_allocators(spec: Spec) -> list[Allocator]:
    """Each is asked only when those before it have no more work to give."""
    allocators: list[Allocator] = [EqualSeeds(replicate_seeds(spec.seed, spec.seeds))]
    if spec.confirm:
        fresh = replicate_seeds(spec.seed, spec.confirm.seeds, fresh=True)
        allocators.append(ConfirmLeaders(spec.metric.objective, spec.confirm.top, fresh))
    return allocators


@dataclass(frozen=True)
class EqualSeeds:
    """Every complete trial gets the same seeds."""

    seeds: list[int]

    def allocate(self, trials: Sequence[Trial]) -> list[SeedRequest]:
        complete = (t for t in trials if t.state is TrialState.COMPLETE and t.confirms is None)
        return [
            SeedRequest(t.number, self.seeds) for t in complete if len(t.seeds) < len(self.seeds)
        ]


@dataclass(frozen=True)
class ConfirmLeaders:
    """The best trials are run again, on seeds that did not pick them."""

    objective: Objective
    top: int
    seeds: list[int]

    def allocate(self, trials: Sequence[Trial]) -> list[SeedRequest]:
        leaders = self.objective.best_first(t for t in trials if t.confirms is None)[: self.top]
        confirmed = {trial.confirms for trial in trials}
        waiting = (leader.number for leader in leaders if leader.number not in confirmed)
        return [SeedRequest(number, self.seeds, rerun=True) for number in waiting]
