"""Where further seeds go once the search is over."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from depthsweep.sweeps.domain import race
from depthsweep.sweeps.domain.objective import Objective
from depthsweep.sweeps.domain.records import SeedRequest, Trial
from depthsweep.sweeps.domain.replicates import replicate_seeds
from depthsweep.sweeps.domain.states import TrialState
from depthsweep.sweeps.domain.versus import by_search, seed_of
from depthsweep.sweeps.search.protocols import Allocator
from depthsweep.sweeps.spec.model import AutoSeeds, Spec
from depthsweep.sweeps.spec.space import Space
from depthsweep.sweeps.spec.values import identity

FRESH_SEEDS = 5
"""For the winner of a race, or of a search under `versus`, unless `confirm.seeds` is given."""


def make_allocators(spec: Spec, space: Space | None = None) -> list[Allocator]:
    """Each is asked only when those before it have no more work to give."""
    reruns = spec.folds or (spec.confirm.seeds if spec.confirm else FRESH_SEEDS)
    if spec.versus:
        return [RerunWinners(spec.objective, spec.seed, reruns)]
    if isinstance(spec.seeds, AutoSeeds):
        stored, counts = spec.to_json(), race.rounds(spec.seeds.min, spec.seeds.max)
        return [*(RaceRound(stored, count) for count in counts), RerunRaceWinner(stored, reruns)]
    allocators: list[Allocator] = [EqualSeeds(replicate_seeds(spec.seed, spec.seeds))]
    if spec.confirm:
        fresh = replicate_seeds(spec.seed, spec.confirm.seeds, fresh=True)
        allocators.append(ConfirmLeaders(spec.objective, spec.confirm.top, fresh, space))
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
    space: Space | None = None

    def allocate(self, trials: Sequence[Trial]) -> list[SeedRequest]:
        numbers: dict[str, int] = {}  # `confirm.set` may make several leaders the same.
        for leader in self.objective.leaders(t for t in trials if t.confirms is None):
            rerun = self.space.rerun_of(leader.params) if self.space else leader.number
            if rerun is not None:
                numbers.setdefault(identity(rerun), leader.number)
            if len(numbers) == self.top:
                break
        return _reruns(trials, dict.fromkeys(numbers.values(), self.seeds))


@dataclass(frozen=True)
class RaceRound:
    """Those that are still in the race get this many seeds."""

    spec: Mapping[str, Any]
    count: int

    def allocate(self, trials: Sequence[Trial]) -> list[SeedRequest]:
        found = race.of_sweep(self.spec, trials, until=self.count)
        seeds = replicate_seeds(self.spec["seed"], race.exploring_seeds(self.spec) + self.count)
        live = set(() if found.ending or len(found.live) < 2 else found.live)
        short = (t for t in trials if t.number in live and len(t.seeds) < len(seeds))
        return [SeedRequest(trial.number, seeds) for trial in short]


@dataclass(frozen=True)
class RerunRaceWinner:
    spec: Mapping[str, Any]
    count: int

    def allocate(self, trials: Sequence[Trial]) -> list[SeedRequest]:
        seeds = replicate_seeds(self.spec["seed"], self.count, fresh=True)
        return _reruns(trials, dict.fromkeys(race.of_sweep(self.spec, trials).live[:1], seeds))


@dataclass(frozen=True)
class RerunWinners:
    """Of each search under `versus`."""

    objective: Objective
    seed: int
    count: int

    def allocate(self, trials: Sequence[Trial]) -> list[SeedRequest]:
        wanted = {
            winner.number: replicate_seeds(seed_of(self.seed, search), self.count, fresh=True)
            for search, own in by_search(trials).items()
            for winner in self.objective.best_first(own)[:1]
        }
        return _reruns(trials, wanted)


def with_changes(
    space: Space, trials: Sequence[Trial], requests: Iterable[SeedRequest]
) -> Iterator[SeedRequest]:
    """A rerun takes the values of `confirm.set`, and is left out if the spec rules those out."""
    for request in requests:
        if not request.rerun:
            yield request
        elif (params := space.rerun_of(trials[request.trial].params)) is not None:
            yield request._replace(params=params)


def _reruns(trials: Sequence[Trial], wanted: Mapping[int, list[int]]) -> list[SeedRequest]:
    confirmed = {trial.confirms for trial in trials}
    return [SeedRequest(n, seeds, rerun=True) for n, seeds in wanted.items() if n not in confirmed]
