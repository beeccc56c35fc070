"""`confirm`: the leaders are rerun on fresh seeds, and then the best of them on yet other seeds."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from depthsweep.sweeps.analysis import scope
from depthsweep.sweeps.analysis.confirmation import first_reruns, refuted
from depthsweep.sweeps.analysis.validity import pinned_seed
from depthsweep.sweeps.domain.actions import Action, Rerun
from depthsweep.sweeps.domain.errors import BadInput, Mistake
from depthsweep.sweeps.domain.records import Epoch, Sweep, Trial
from depthsweep.sweeps.domain.replicates import replicate_seeds, winner_seeds
from depthsweep.sweeps.domain.states import TrialState
from depthsweep.sweeps.domain.workload import FurtherRuns, Workload
from depthsweep.sweeps.spec.model import Spec
from depthsweep.sweeps.spec.space import Space
from depthsweep.sweeps.spec.values import identity
from depthsweep.sweeps.studies.confirmation_plan import LEADERS, WINNER_SEEDS, ConfirmationPlan
from depthsweep.sweeps.studies.reruns import RerunningStudy

_FIXED_KEYS = ("seeds", "set")


class ConfirmStudy(RerunningStudy):
    unsupported = {}  # noqa: RUF012

    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        assert spec.confirm
        self._rule = spec.confirm

    def check_change(self, sweep: Sweep, changes: Mapping[str, Any]) -> None:
        super().check_change(sweep, changes)
        if "confirm" not in changes:
            return
        if (wanted := changes["confirm"]) is None:
            raise BadInput(Mistake("confirm", "cannot be taken back"))
        for key in _FIXED_KEYS:
            if key in wanted and wanted[key] != getattr(self._rule, key):
                message = "cannot be changed, because the leaders' reruns must be alike"
                raise BadInput(Mistake(f"confirm.{key}", message))

    def next(
        self, space: Space, trials: Sequence[Trial], *, closed: bool
    ) -> Iterator[Sequence[Action]]:
        yield from super().next(space, trials, closed=closed)
        seeds = replicate_seeds(self.spec.seed, self._fresh_seed_count, fresh=True)
        yield self._reruns(space, trials, dict.fromkeys(self._leaders(space, trials), seeds))
        if self._rule.winner_seeds and (best := self._awaiting_its_score(trials)):
            assert best.parent is not None
            count = self.spec.folds or self._rule.winner_seeds
            yield [Rerun(best.parent, best.params, winner_seeds(self.spec.seed, count))]

    def further_runs(self, space: Space, workload: Workload, new_trials: int) -> FurtherRuns:
        trials, rule = workload.trials, self._rule
        seeds = super().further_runs(space, workload, new_trials).seeds
        searched, reruns = scope.searched(trials), first_reruns(trials)
        leaders_may_change = bool(new_trials or seeds or any(t.open_jobs for t in searched))
        if leaders_may_change:
            leaders = min(rule.top + rule.defaults, len(searched) + new_trials)
        else:
            leaders = len({*self._leaders(space, trials)} - {rerun.parent for rerun in reruns})
        runs = leaders * self._fresh_seed_count
        is_open = leaders or any(r.open_jobs for r in reruns) or self._awaiting_its_score(trials)
        if rule.winner_seeds and is_open and len(reruns) + leaders > 1:
            runs += self.spec.folds or rule.winner_seeds
        return FurtherRuns(seeds=seeds, reruns=runs, at_most=leaders_may_change or bool(reruns))

    def winner(self, trials: Sequence[Trial]) -> int | None:
        """The latest result of the leader whose first rerun is the best, once all have ended."""
        if not (reruns := first_reruns(trials)) or not all(one.state.ended for one in reruns):
            return None
        if (best := self._best_first_rerun(trials)) and best.parent is not None:
            return scope.reruns(trials)[best.parent].number
        return next((trial.number for trial in self._unrefuted(trials)), None)

    def plan_confirmation(self, sweep: Sweep, trials: Sequence[Trial]) -> ConfirmationPlan | str:
        folds, seeds = self.spec.folds, self._rule.winner_seeds or WINNER_SEEDS
        reruns = [trial for trial in trials if trial.is_rerun]
        if not sweep.state.ended:
            if self._rule.winner_seeds:
                return "the sweep will confirm its winner when its search ends"
            return ConfirmationPlan({"winner_seeds": seeds}, folds or seeds)
        if why_not := self._why_reruns_are_useless(sweep, trials):
            return why_not
        if not reruns or any(rerun.state is TrialState.CANCELLED for rerun in reruns):
            done = sum(rerun.state is TrialState.COMPLETE for rerun in first_reruns(trials))
            left = max(0, self._rule.top - done) * self._fresh_seed_count
            return ConfirmationPlan({"winner_seeds": seeds}, left + (folds or seeds))
        if self._awaiting_its_score(trials):
            return ConfirmationPlan({"winner_seeds": seeds}, folds or seeds)
        if not self.score_picked_winner(sweep, trials):
            return "its winner has been scored on fresh seeds already"
        if any(rerun.state is TrialState.FAILED for rerun in reruns):
            return f"a rerun failed; `depthsweep retry {sweep.id}` trains it again"
        rerun_already = {rerun.parent for rerun in reruns}
        others = [trial for trial in self._unrefuted(trials) if trial.number not in rerun_already]
        if self._best_first_rerun(trials) or not others:
            return "no leader is left to rerun"
        added = min(LEADERS, len(others))
        change = {"top": self._rule.top + added, "winner_seeds": seeds}
        return ConfirmationPlan(change, added * self._fresh_seed_count + (folds or seeds))

    def _opening(self, sweep: Sweep, trials: Sequence[Trial]) -> list[str]:
        reruns, ruled_out = first_reruns(trials), refuted(self.spec.objective, trials)
        if not (sweep.state.ended and reruns and all(one.parent in ruled_out for one in reruns)):
            return super()._opening(sweep, trials)
        fate = "broke a constraint or diverged" if self.spec.constraints else "diverged"
        return [f"No winner is confirmed: on further seeds, every leader {fate}."]

    def _caveats(
        self, sweep: Sweep, trials: Sequence[Trial], epochs: Sequence[Epoch]
    ) -> Iterator[str]:
        yield from super()._caveats(sweep, trials, epochs)
        if self.spec.folds and sweep.best and sweep.best.is_rerun:
            yield "The winner was rerun on the folds that picked it, whose luck still flatters it."

    def _unrefuted(self, trials: Sequence[Trial]) -> list[Trial]:
        ruled_out = refuted(self.spec.objective, trials)
        ranked = self.spec.objective.best_first(scope.searched(trials))
        return [trial for trial in ranked if trial.number not in ruled_out]

    def _best_first_rerun(self, trials: Sequence[Trial]) -> Trial | None:
        sound = {trial.number for trial in self._unrefuted(trials)}
        reruns = (rerun for rerun in first_reruns(trials) if rerun.parent in sound)
        return next(iter(self.spec.objective.best_first(reruns)), None)

    def _awaiting_its_score(self, trials: Sequence[Trial]) -> Trial | None:
        """The best first rerun, if it was picked from several and has no second rerun yet."""
        best = self._best_first_rerun(trials)
        if best is None or len(first_reruns(trials)) == 1 or pinned_seed(trials):
            return None
        return None if any(t.confirms == best.parent for t in trials[best.number + 1 :]) else best

    def _leaders(self, space: Space, trials: Sequence[Trial]) -> list[int]:
        """`confirm.set` may make several leaders the same, and those count as one."""
        by_rerun: dict[str, int] = {}
        for leader in self.spec.objective.leaders(scope.searched(trials)):
            if (params := self._rerun_params(space, leader.params)) is not None:
                by_rerun.setdefault(identity(params), leader.number)
            if len(by_rerun) == self._rule.top:
                break
        default = self._default_to_rerun(trials) if self._rule.defaults else None
        if default and (params := self._rerun_params(space, default.params)) is not None:
            by_rerun.setdefault(identity(params), default.number)
        return list(by_rerun.values())
