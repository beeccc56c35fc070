"""What a study allows and what it runs, with the behaviour of a plain search.

A study holds nothing but its spec, and knows neither Ray nor SQL. All that it decides is a function
of the trials, so one that is made anew after a crash decides as the old one would have.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar

from depthsweep.sweeps.analysis import (
    scope,
)
from depthsweep.sweeps.analysis.validity import pinned_seed, why_no_winner
from depthsweep.sweeps.domain.actions import Action, AddReplicates, Segment
from depthsweep.sweeps.domain.errors import BadInput, Conflict, Mistake
from depthsweep.sweeps.domain.records import Epoch, SearchId, Sweep, Trial
from depthsweep.sweeps.domain.replicates import replicate_seeds
from depthsweep.sweeps.domain.states import SweepState, TrialState
from depthsweep.sweeps.domain.workload import FurtherRuns, Workload
from depthsweep.sweeps.search.folds import FoldStopper
from depthsweep.sweeps.search.proposer import Search
from depthsweep.sweeps.search.protocols import Searcher, Stopper
from depthsweep.sweeps.search.stopping import make_stopper
from depthsweep.sweeps.spec import checks, methods
from depthsweep.sweeps.spec.baseline import Baseline
from depthsweep.sweeps.spec.diagnostics import Diagnostics
from depthsweep.sweeps.spec.limits import MAX_TRIALS
from depthsweep.sweeps.spec.model import Spec
from depthsweep.sweeps.spec.space import Space
from depthsweep.sweeps.studies import combinations
from depthsweep.sweeps.studies.capabilities import NEEDED_TO_CHANGE, Capability
from depthsweep.sweeps.studies.confirmation_plan import ConfirmationPlan, first_plan
from depthsweep.sweeps.studies.views import StudyView
from depthsweep.trainers.data.dataset import DataInfo
from depthsweep.trainers.interface import Params


class StudyRules:
    """A search in which every trial gets the same seeds."""

    unsupported: Mapping[Capability, str] = {}
    """What this kind of study rules out, each with the reason that users are given."""
    views: ClassVar[Mapping[str, StudyView]] = {}
    """Its own tables and figures, by the names of their files and exports."""
    conclusion_view: ClassVar[str] = "effects"
    """The name of the table that holds its conclusions: the effects, or one of `views`."""
    run_cap_counts: ClassVar[str] = "Trials"
    auto_may_pick_grid: ClassVar[bool] = True

    def __init__(self, spec: Spec) -> None:
        self.spec = spec

    def supports(self, capability: Capability) -> bool:
        return capability not in self.unsupported

    def why_not(self, capability: Capability) -> str | None:
        return self.unsupported.get(capability)

    def may_change(self, key: str) -> bool:
        """Whether a request can set this key of the spec once the sweep has started."""
        is_supported = NEEDED_TO_CHANGE.get(key) not in self.unsupported
        return is_supported and combinations.may_add(self.spec, key)

    # Checking a spec, and a change to it.

    def check(self, diagnostics: Diagnostics) -> None:
        """Check the study's own keys, and fill in their defaults."""

    def size(self, space: Space, diagnostics: Diagnostics) -> int | None:
        """How many trials the search will propose; None if only time limits that."""
        return checks.check_size(space, diagnostics)

    def grid_size(self, space: Space) -> float:
        """How many trials a whole grid would count against `run_cap`."""
        return methods.grid_size(space)

    def derived_trials(
        self, space: Space, searched: Sequence[Params], diagnostics: Diagnostics
    ) -> list[Params]:
        """What else may run because of these points, so that the trainer can check it too."""
        return []

    def check_change(self, sweep: Sweep, changes: Mapping[str, Any]) -> None:
        """Raises `BadInput` or `Conflict`. The changed spec is then checked as a new one is."""
        for key, value in sorted(changes.items()):
            why = self.why_not(NEEDED_TO_CHANGE[key]) if key in NEEDED_TO_CHANGE else None
            if why and (key != "seeds" or value != self.spec.seeds):
                raise BadInput(Mistake(key, why))
        if sweep.state is SweepState.FAILED and not self.supports(Capability.STEERING):
            raise Conflict("the sweep is failed; retry it first")
        if sweep.state is SweepState.CANCELLED and (why := self.why_not(Capability.RESTART)):
            raise Conflict(f"the sweep is cancelled, and {why}")

    def trials_allowed(self, run_cap: int) -> int:
        """How many trials the whole sweep may have under this `run_cap`."""
        return run_cap

    @property
    def most_seeds(self) -> int:
        """What a request for more seeds must exceed."""
        assert isinstance(self.spec.seeds, int)
        return self.spec.seeds

    @property
    def lacks_confirmation(self) -> bool:
        """Whether `confirm` can be added, and the sweep has none yet."""
        return self.may_change("confirm") and not self.spec.confirm

    def with_seeds(self, count: int) -> Any:
        """The spec's `seeds` after a request to raise them to this count."""
        return count

    @property
    def repeats_to_raise(self) -> int | None:
        """How often its searches are repeated, if a request may add repeats."""
        return None

    def with_repeats(self, sweep: Sweep, count: int | None) -> dict[str, Any]:
        """The change to the spec that raises its repeats to this count."""
        raise BadInput(Mistake("repeats", "can be added only to a sweep with versus"))

    @property
    def arms(self) -> list[dict[str, Any]]:
        """The values that each compared alternative holds fixed, by dotted name."""
        return []

    @property
    def kind_in_words(self) -> str:
        """What the sweep is, in words that "to minimize the loss" can follow."""
        return f"{self.spec.method} search"

    def outline(self, trials: str) -> str:
        """What will run, in words. `trials` is their number, in words too."""
        if self.spec.folds:
            return f"Trials: {trials}. Folds in each: {self.spec.folds}."
        return f"Trials: {trials}. Seeds in each: {self.spec.seeds}."

    @property
    def samples_run_first(self) -> bool:
        """Whether a plan's samples are the very first trials, and not just examples."""
        return self.spec.search_method in ("grid", "random")

    # Running it.

    def searcher(
        self,
        data: DataInfo | None,
        searched: Sequence[Trial],
        priors: Sequence[Sequence[Trial]],
    ) -> Searcher:
        return Search(self.spec, data, searched, *priors)

    def stopper(self, epochs: Iterable[Epoch]) -> Stopper | None:
        """For the trials of one group, given the epochs of theirs that have been judged."""
        by_epoch = make_stopper(self.spec, epochs)
        return FoldStopper(self.spec.objective, by_epoch) if self.spec.drops_folds else by_epoch

    def first_seeds(self, group: SearchId | None) -> list[int]:
        """The seeds that a proposed trial starts with."""
        return replicate_seeds(self.spec.seed, self.spec.first_seeds)

    def segment(self, space: Space, trial: Trial) -> Segment:
        """What the trial's next job is to train."""
        return Segment(trial.params)

    def segments(self, space: Space, lineage: Sequence[tuple[int, Params]]) -> list[Segment]:
        """All that one run trained, in order.

        `lineage` has its trial last, after those that it was forked from. Each is given as the
        epoch after which it took over, and its parameters.
        """
        return [Segment(lineage[-1][1])]

    def next(
        self, space: Space, trials: Sequence[Trial], *, closed: bool
    ) -> Iterator[Sequence[Action]]:
        """What to do now that no job runs and the search has no point to propose.

        The driver carries out one batch after another until one gives it a job to start, and ends
        the sweep if none does. `closed` is whether the search's budget or target has stopped it.
        """
        seeds = self.first_seeds(None)
        complete = (t for t in scope.searched(trials) if t.state is TrialState.COMPLETE)
        yield [AddReplicates(t.number, seeds) for t in complete if len(t.seeds) < len(seeds)]

    def further_runs(self, space: Space, workload: Workload, new_trials: int) -> FurtherRuns:
        """A forecast of all that `next` will ask for, if the search makes so many more trials."""
        searched = scope.searched(workload.trials)
        return FurtherRuns(seeds=workload.missing_seeds(searched, self.spec.first_seeds))

    def winner(self, trials: Sequence[Trial]) -> int | None:
        """The trial that the study has picked. With None, the search's leader is the best."""
        return None

    def plan_confirmation(self, sweep: Sweep, trials: Sequence[Trial]) -> ConfirmationPlan | str:
        """What `depthsweep confirm` would run to give the winner a fair score, or why it cannot."""
        if why_not := self.why_not(Capability.ADDED_CONFIRMATION):
            return why_not
        if not self.may_change("confirm"):
            return f"confirm cannot go with method: {self.spec.method}"
        if not sweep.state.ended:
            return first_plan(self.spec, sweep.planned or MAX_TRIALS)
        why_not = self._why_reruns_are_useless(sweep, trials)
        leaders = self.spec.objective.leaders(scope.searched(trials))
        default = self._default_to_rerun(trials)
        place = leaders.index(default) if default else None
        return why_not or first_plan(self.spec, len(leaders), place)

    def _default_to_rerun(self, trials: Sequence[Trial]) -> Trial | None:
        default = Baseline(self.spec).among(trials)
        return default if default and self.spec.objective.rank_key(default) else None

    def _why_reruns_are_useless(self, sweep: Sweep, trials: Sequence[Trial]) -> str | None:
        if not self.spec.objective.best_first(trials) or why_no_winner(sweep, trials):
            return "the sweep has no winner"
        if pinned_seed(trials):
            return "the script pins its seed, so a rerun would be a copy; set `reseed: true`"
        return None
