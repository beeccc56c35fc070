"""What the studies that tune several arms equally share: a search for each arm in each repeat."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import replace
from typing import Any, ClassVar

from depthsweep.sweeps.analysis import scope
from depthsweep.sweeps.analysis.parameters import Setting, flatten, pick
from depthsweep.sweeps.domain.actions import Action, Rerun
from depthsweep.sweeps.domain.amendments import stopped_trials
from depthsweep.sweeps.domain.errors import Conflict
from depthsweep.sweeps.domain.records import Epoch, SearchId, Sweep, Trial, by_group
from depthsweep.sweeps.domain.replicates import replicate_seeds
from depthsweep.sweeps.domain.states import TrialState
from depthsweep.sweeps.domain.workload import FurtherRuns, Workload
from depthsweep.sweeps.search.proposer import Search
from depthsweep.sweeps.search.protocols import Proposal, Searcher, Stopper
from depthsweep.sweeps.search.stopping import make_stopper
from depthsweep.sweeps.spec.diagnostics import Diagnostics
from depthsweep.sweeps.spec.limits import MAX_TRIALS
from depthsweep.sweeps.spec.model import Spec
from depthsweep.sweeps.spec.parameter import ParameterSpec
from depthsweep.sweeps.spec.space import Space, make_leaves
from depthsweep.sweeps.studies.reruns import RerunningStudy
from depthsweep.trainers.data.dataset import DataInfo


def seed_of(seed: int, search: SearchId) -> int:
    """The arms share a repeat's draws and seeds, which pairs them. Repeats share nothing."""
    return int.from_bytes(hashlib.sha256(f"{seed}/repeat/{search.repeat}".encode()).digest()[:4])


def with_constants(spec: Spec, values: Mapping[str, Any]) -> Spec:
    """The spec with these values, by dotted name, in place of what it says of those parameters."""
    parameters = {name: entry.model_copy(deep=True) for name, entry in spec.parameters.items()}
    leaves = make_leaves(spec)
    for name, value in values.items():
        *groups, last = leaves[name].path if name in leaves else (name,)
        entries = parameters
        for group in groups:
            entries = entries[group].parameters or {}
        constant = ParameterSpec.model_validate({"value": value})
        constant.when = entries[last].when if last in entries else None
        entries[last] = constant
    return spec.model_copy(update={"parameters": parameters})


def interrupted_searches(sweep: Sweep, trials: Sequence[Trial]) -> set[SearchId]:
    """Those with a trial that was stopped or cancelled by request, which may have been its best."""
    stopped = set(stopped_trials(sweep.amendments))
    lost = (t for t in trials if t.number in stopped or t.state is TrialState.CANCELLED)
    return {trial.group for trial in lost if trial.group is not None}


def tuned_values(sweep: Sweep, trials: Sequence[Trial], numbers: Sequence[int]) -> list[Setting]:
    """What the searches had picked for the reruns with these numbers."""
    reruns = [trial for trial in trials if trial.number in numbers]
    winners = {rerun.parent for rerun in reruns}
    arms = {trial.group.arm for trial in trials if trial.number in winners and trial.group}
    searched = (t for t in scope.searched(trials) if t.group and t.group.arm in arms)
    names = scope.chosen(sweep, scope.differing(searched))
    return [pick(flatten(rerun.params), names) for rerun in reruns]


class EqualSearches:
    """A `Searcher` whose searches take turns. None of them hears of another's results."""

    def __init__(
        self, specs: Mapping[SearchId, Spec], data: DataInfo | None, trials: Sequence[Trial]
    ) -> None:
        known = by_group(trials)
        self._searches = {
            search: Search(spec, data, known.get(search, [])) for search, spec in specs.items()
        }
        self._made = Counter({search: len(members) for search, members in known.items()})
        self._budget = next(iter(specs.values())).run_cap or MAX_TRIALS

    def propose(self) -> Proposal | None:
        for search in sorted(self._searches, key=self._made.__getitem__):
            if self._made[search] < self._budget and (found := self._searches[search].propose()):
                self._made[search] += 1
                return replace(found, group=search)
        return None

    def observe(self, trial: Trial) -> None:
        if trial.group is not None:
            self._searches[trial.group].observe(trial)


class EqualSearchesStudy(RerunningStudy):
    """Each search has the same budget, and its winner is rerun on fresh seeds."""

    key: ClassVar[str]
    """The key of the spec that asks for this study."""
    run_cap_counts = "Trials in each search"
    auto_may_pick_grid = False  # Its repeats must differ in their draws.

    @property
    def repeats(self) -> int:
        raise NotImplementedError

    def _search_spec(self, search: SearchId) -> Spec:
        spec = with_constants(self.spec, self.arms[search.arm])
        return spec.model_copy(update={"seed": seed_of(spec.seed, search)})

    def _space_of(self, arm: int, space: Space) -> Space:
        return Space(self._search_spec(SearchId(arm, 0)), space.trainer, space.data)

    def grid_size(self, space: Space) -> float:
        spaces = (self._space_of(arm, space) for arm in range(len(self.arms)))
        return max(map(super().grid_size, spaces))

    def size(self, space: Space, diagnostics: Diagnostics) -> int | None:
        """The number of trials in all the searches."""
        spec, sizes = self.spec, []
        if diagnostics.mistakes:
            return None
        for arm in range(len(self.arms)):
            points = self._space_of(arm, space).points
            if points is None and spec.search_method == "grid":
                message = "a grid cannot cover this space; use random or bayes"
                diagnostics.refuse(("method",), message)
            elif points is None and not spec.run_cap:
                diagnostics.refuse(("run_cap",), "is needed: it is the budget of each search")
            sizes.append(self._search_size(points))
        if diagnostics.mistakes:
            return None
        if not all(sizes):
            diagnostics.refuse(("exclude",), f"leaves no trial for {self._an_arm}")
        elif len(set(sizes)) > 1:
            message = f"its searches have unequal numbers of trials: {sizes}"
            diagnostics.warn((self.key,), message)
        if (trials := sum(sizes) * self.repeats) > MAX_TRIALS:
            message = f"makes {trials:,} trials, and a sweep may have {MAX_TRIALS:,}"
            diagnostics.refuse((self.key,), message)
        return trials

    def _search_size(self, points: Sized | None) -> int:
        return min(MAX_TRIALS if points is None else len(points), self.spec.run_cap or MAX_TRIALS)

    @property
    def _an_arm(self) -> str:
        """Any one of the arms, in the user's words."""
        raise NotImplementedError

    def check_change(self, sweep: Sweep, changes: Mapping[str, Any]) -> None:
        super().check_change(sweep, changes)
        if changes.keys() & {"run_cap", "continue_search"} and sweep.state.active:
            raise Conflict(
                f"under {self.key}, run_cap can be raised once the sweep has ended or is paused"
            )

    def trials_allowed(self, run_cap: int) -> int:
        return run_cap * len(self.arms) * self.repeats

    @property
    def samples_run_first(self) -> bool:
        return False

    def searcher(
        self,
        data: DataInfo | None,
        searched: Sequence[Trial],
        priors: Sequence[Sequence[Trial]],
    ) -> Searcher:
        searches = (SearchId(a, r) for r in range(self.repeats) for a in range(len(self.arms)))
        return EqualSearches({one: self._search_spec(one) for one in searches}, data, searched)

    def stopper(self, epochs: Iterable[Epoch]) -> Stopper | None:
        """Every trial keeps all of its folds."""
        return make_stopper(self.spec, epochs)

    def first_seeds(self, group: SearchId | None) -> list[int]:
        assert group is not None
        return replicate_seeds(seed_of(self.spec.seed, group), self.spec.first_seeds)

    def next(
        self, space: Space, trials: Sequence[Trial], *, closed: bool
    ) -> Iterator[Sequence[Action]]:
        yield self._reruns_of_winners(space, trials, self._fresh_seed_count)

    def further_runs(self, space: Space, workload: Workload, new_trials: int) -> FurtherRuns:
        return self._reruns_to_come(space, workload.trials, self._fresh_seed_count)

    def _reruns_to_come(self, space: Space, trials: Sequence[Trial], seeds: int) -> FurtherRuns:
        """A search that gets more trials needs another rerun only if its winner changes."""
        arms = range(len(self.arms))
        sizes = [self._search_size(self._space_of(arm, space).points) for arm in arms]
        have_one = {trial.parent for trial in trials if trial.is_rerun}
        is_over = [
            len(members) >= sizes[search.arm] and not any(trial.open_jobs for trial in members)
            for search, members in by_group(scope.searched(trials)).items()
            if any(trial.number in have_one for trial in members)
        ]
        searches = len(arms) * self.repeats - sum(is_over)
        return FurtherRuns(reruns=searches * seeds, at_most=not all(is_over))

    def _fresh_seeds(self, search: SearchId, count: int) -> list[int]:
        return replicate_seeds(seed_of(self.spec.seed, search), count, fresh=True)

    def _reruns_of_winners(self, space: Space, trials: Sequence[Trial], seeds: int) -> list[Rerun]:
        spaces = [self._space_of(arm, space) for arm in range(len(self.arms))]
        return [
            rerun
            for search, members in by_group(trials).items()
            for winner in self.spec.objective.best_first(members)[:1]
            for rerun in self._reruns(
                spaces[search.arm], trials, {winner.number: self._fresh_seeds(search, seeds)}
            )
        ]
