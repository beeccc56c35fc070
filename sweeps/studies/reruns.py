"""What the studies that rerun trials on fresh seeds share. The spec's `confirm` sets it up."""

from collections.abc import Mapping, Sequence

from depthsweep.sweeps.domain.actions import Rerun
from depthsweep.sweeps.domain.records import Trial
from depthsweep.sweeps.spec.diagnostics import Diagnostics
from depthsweep.sweeps.spec.model import Confirm
from depthsweep.sweeps.spec.scalars import show
from depthsweep.sweeps.spec.space import Space
from depthsweep.sweeps.studies.capabilities import Capability
from depthsweep.sweeps.studies.study import Study
from depthsweep.trainers.interface import Params

FRESH_SEEDS = 5
"""For each rerun, if the spec has no `confirm`."""


class RerunningStudy(Study):
    """The seeds that picked a trial flatter it, so its result is measured on others."""

    unsupported = {Capability.ADDED_CONFIRMATION: "the sweep reruns its leaders already"}  # noqa: RUF012

    def check(self, diagnostics: Diagnostics) -> None:
        confirm, folds = self.spec.confirm, self.spec.folds
        if confirm and folds:
            if "seeds" in confirm.model_fields_set and confirm.seeds != folds:
                message = "is ignored; a rerun has one seed for each fold"
                diagnostics.warn(("confirm", "seeds"), message)
            confirm.seeds = folds

    def derived_trials(
        self, space: Space, searched: Sequence[Params], diagnostics: Diagnostics
    ) -> list[Params]:
        if not (changes := self.spec.rerun_values):
            return []
        deciding = {name for leaf in space.leaves.values() for name, _ in leaf.when}
        for name in sorted(deciding & changes.keys()):
            message = "decides which other parameters a trial has, so a rerun cannot change it"
            diagnostics.refuse(("confirm", "set", name), message)
        reruns = [self._rerun_params(space, params) for params in searched]
        if None in reruns and not space.undefined:
            ruled_out = show(space.values_of(searched[reruns.index(None)], space.varied))
            message = f"exclude or require would rule out the rerun of {ruled_out}"
            diagnostics.refuse(("confirm", "set"), message)
        return [params for params in reruns if params is not None]

    def winner(self, trials: Sequence[Trial]) -> int | None:
        """The best rerun, once all have ended. The first ones to end need not be the best."""
        reruns, objective = [trial for trial in trials if trial.is_rerun], self.spec.objective
        if not all(rerun.state.ended for rerun in reruns):
            return None
        # An added seed may have made the original diverge, or break a constraint.
        sound = {trial.number for trial in trials if objective.rank_key(trial)}
        ranked = objective.best_first(rerun for rerun in reruns if rerun.parent in sound)
        return ranked[0].number if ranked else None

    @property
    def _fresh_seed_count(self) -> int:
        return self.spec.folds or (self.spec.confirm.seeds if self.spec.confirm else FRESH_SEEDS)

    def _warn_that_top_is_ignored(self, diagnostics: Diagnostics, rerun_is_of: str) -> None:
        # A stored spec spells out the default, so only another number shows that it was meant.
        confirm, default = self.spec.confirm or Confirm(), Confirm()
        if confirm.top != default.top:
            diagnostics.warn(("confirm", "top"), f"is ignored; the rerun is of {rerun_is_of}")
        if confirm.winner_seeds not in (0, default.winner_seeds):
            message = "is ignored; a winner has one rerun here, on confirm.seeds"
            diagnostics.warn(("confirm", "winner_seeds"), message)

    def _rerun_params(self, space: Space, params: Params) -> Params | None:
        """With the values of `confirm.set`; None if the spec rules that out."""
        if not (changes := self.spec.rerun_values):
            return params
        point = space.point(space.values_behind(params) | changes)
        return point.params if point else None

    def _reruns(
        self, space: Space, trials: Sequence[Trial], seeds: Mapping[int, list[int]]
    ) -> list[Rerun]:
        """For those of the trials in `seeds` that have none yet."""
        have_one = {trial.parent for trial in trials if trial.is_rerun}
        return [
            Rerun(number, params, seeds[number])
            for number in seeds
            if number not in have_one
            and (params := self._rerun_params(space, trials[number].params)) is not None
        ]
