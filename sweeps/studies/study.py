"""The base of every kind of study: its rules, and how it draws its conclusion."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Literal

from depthsweep.sweeps.analysis import (
    caveats,
    coverage,
    curve_checks,
    edges,
    effect_claims,
    fairness,
    feasibility,
    gain,
    lead,
    levelling,
    next_step,
    scope,
    shape,
    winner,
)
from depthsweep.sweeps.analysis.confirmation import confirmation, first_reruns
from depthsweep.sweeps.analysis.effects import Effects, effects
from depthsweep.sweeps.analysis.failures import Losses
from depthsweep.sweeps.analysis.finding import Caveat, Claim, Finding, NextStep, largest_first
from depthsweep.sweeps.analysis.model.claims import of_model
from depthsweep.sweeps.analysis.model.effects import modelled_effects
from depthsweep.sweeps.analysis.model.fit import model_of
from depthsweep.sweeps.analysis.ranking import Ranked, rank
from depthsweep.sweeps.analysis.validity import pinned_seed, why_no_winner
from depthsweep.sweeps.domain.records import Epoch, Sweep, Trial
from depthsweep.sweeps.domain.states import SweepState
from depthsweep.sweeps.studies.capabilities import Capability
from depthsweep.sweeps.studies.rules import StudyRules

_IDLE_SHARE = 0.01
"""Of the variation in a search's results."""


class Study(StudyRules):
    """A plain search. Other kinds override what differs, here and in `StudyRules`."""

    def score_picked_winner(self, sweep: Sweep, trials: Sequence[Trial]) -> bool:
        """Whether `sweep.best` won by its own score, which is then optimistic."""
        if (best := sweep.best) is None:
            return False
        rivals = first_reruns(trials) if best.is_rerun else scope.searched(trials)
        return len(rivals) > 1 and any(rival.number == best.number for rival in rivals)

    def ranking(self, sweep: Sweep, trials: Sequence[Trial]) -> list[Ranked]:
        """The search's complete trials, best first."""
        return rank(sweep, trials, scope.searched(trials))

    def effects(
        self,
        sweep: Sweep,
        trials: Sequence[Trial],
        metric: str | None = None,
        epochs: Sequence[Epoch] = (),
    ) -> Effects:
        """Raises `BadInput` for a metric that the sweep does not have."""
        if why := self.why_not(Capability.EFFECTS):
            metric = scope.choose_metric(sweep, scope.searched(trials), metric)
            return Effects(metric=metric, effects=[], note=why)
        if why := self._why_a_model(sweep, trials):
            # Stopped trials have only the goal, so that is the default here.
            metric = metric and scope.choose_metric(sweep, scope.searched(trials), metric)
            return modelled_effects(model_of(sweep, trials, epochs, metric), why)
        return effects(sweep, trials, metric)

    def _why_a_model(self, sweep: Sweep, trials: Sequence[Trial]) -> str | None:
        """None if the effects do not come from the model, which waits for the sweep's end."""
        is_asked = sweep.state.ended and self.supports(Capability.EFFECTS)
        if not (is_asked and fairness.fair_sample(sweep, trials)[1]):
            return None
        return fairness.why_not_by_design(sweep, trials)

    def edge_warnings(
        self, sweep: Sweep, trials: Sequence[Trial], epochs: Sequence[Epoch] = ()
    ) -> list[str]:
        if not self.supports(Capability.STEERING) or not any(edges.warnings(sweep, trials)):
            return []
        idle = []
        if self._why_a_model(sweep, trials):
            shares = model_of(sweep, trials, epochs).importance
            idle = [name for name, share in shares.items() if share < _IDLE_SHARE]
        return list(edges.warnings(sweep, trials, idle))

    def conclude(
        self, sweep: Sweep, trials: Sequence[Trial], epochs: Sequence[Epoch] = ()
    ) -> Finding:
        """`epochs` are the trials' histories, without which it says nothing of their curves."""
        on_test_data = list(map(Caveat, caveats.of_test_data(sweep)))
        if why_not := why_no_winner(sweep, trials):
            return Finding(headline=why_not, caveats=on_test_data)
        pinned = pinned_seed(trials)
        # A running sweep's trials are not yet a fair sample, and each look would be another test.
        is_judged = sweep.state.ended and not pinned
        claims = [*self._claims(sweep, trials, epochs)] if is_judged else []
        claims += Losses(sweep, trials).claims()
        doubts = [*filter(None, [pinned]), *self._caveats(sweep, trials, epochs)]
        step = self._next_step(sweep, trials, epochs) if is_judged else None
        is_settled = step == "settled" and not self._may_do_better(sweep, trials, epochs)
        if is_settled and self._may_add_seeds:
            doubts += next_step.why_no_more_seeds(sweep, trials)
        headline, *particulars = self._opening(sweep, trials)
        gains = self._gain(sweep, trials) if is_judged else []
        return Finding(
            headline=headline,
            claims=[*map(Claim, particulars), *gains, *largest_first(claims)],
            caveats=[*on_test_data, *map(Caveat, doubts)],
            next=step if isinstance(step, NextStep) else None,
            settled=is_settled,
        )

    def _gain(self, sweep: Sweep, trials: Sequence[Trial]) -> list[Claim]:
        """Over the defaults. It takes one search, in which each trial keeps its values."""
        if not self.supports(Capability.STEERING):
            return []
        ranking, is_picked = partial(self.ranking, sweep), self.score_picked_winner(sweep, trials)
        return list(map(Claim, gain.over_defaults(sweep, trials, ranking, is_picked=is_picked)))

    @property
    def _may_add_seeds(self) -> bool:
        """To settle an effect."""
        return self.may_change("seeds") and self.supports(Capability.EFFECTS)

    def _may_do_better(
        self, sweep: Sweep, trials: Sequence[Trial], epochs: Sequence[Epoch]
    ) -> bool:
        """With more trials, a wider range or another length of training, as a caveat then says."""
        if self.supports(Capability.STEERING):
            headroom = levelling.headroom(sweep, trials)
            if (headroom and not headroom.has_levelled_off) or any(coverage.of_grid(sweep, trials)):
                return True
        of_length = curve_checks.of_training_length(sweep, trials, epochs)
        return bool(self.edge_warnings(sweep, trials, epochs)) or any(of_length)

    def _opening(self, sweep: Sweep, trials: Sequence[Trial]) -> list[str]:
        """The headline, and then any claims that must follow it directly."""
        of_best = feasibility.none_feasible(sweep, trials) or self._of_winner(sweep, trials)
        if front := list(feasibility.of_front(sweep, trials)):
            return [*front, f"By {self.spec.metric.name} alone, {of_best[0].lower()}{of_best[1:]}"]
        return [of_best]

    def _claims(
        self, sweep: Sweep, trials: Sequence[Trial], epochs: Sequence[Epoch]
    ) -> Iterator[Claim]:
        """Of a sweep that has ended."""
        if not (scope.best_first(sweep, trials) or scope.has_only_test_results(sweep, trials)):
            return
        found = self.effects(sweep, trials, epochs=epochs)
        if found.effects and self._why_a_model(sweep, trials):
            if self.supports(Capability.IMPORTANCE):
                yield from of_model(sweep, model_of(sweep, trials, epochs))
                return
        elif (goal := scope.training_goal(sweep)) and goal != found.metric:
            yield from effect_claims.of_effects(sweep, self.effects(sweep, trials, goal, epochs))
        yield from (of_ranges := self._claims_of_ranges(sweep, trials, epochs, found))
        yield from effect_claims.of_effects(sweep, found, [c.parameter or "" for c in of_ranges])
        if found.note:
            yield Claim(found.note)

    def _claims_of_ranges(
        self, sweep: Sweep, trials: Sequence[Trial], epochs: Sequence[Epoch], found: Effects
    ) -> list[Claim]:
        """A random search's comparison of thirds blurs a range, so the model speaks if it can."""
        ranges = {*found.parameters} - {*found.compared_in_full, *found.negligible}
        if scope.is_grid(sweep) or not (ranges and self.supports(Capability.IMPORTANCE)):
            return []
        return list(of_model(sweep, model_of(sweep, trials, epochs, found.metric), ranges))

    def _caveats(
        self, sweep: Sweep, trials: Sequence[Trial], epochs: Sequence[Epoch]
    ) -> Iterator[str]:
        at_edges = self.edge_warnings(sweep, trials, epochs)
        yield from caveats.of_trials(sweep, trials, epochs, at_edges)
        if sweep.state.ended:
            yield from shape.of_results(sweep, trials)
        if self.supports(Capability.STEERING):
            yield from coverage.of_grid(sweep, trials)
            yield from levelling.of_search(sweep, trials)

    def _next_step(
        self, sweep: Sweep, trials: Sequence[Trial], epochs: Sequence[Epoch]
    ) -> NextStep | Literal["settled"] | None:
        """Of a sweep that has ended. None if there is no telling what to do."""
        if sweep.state is not SweepState.FINISHED or lead.of_copies(self.ranking(sweep, trials)):
            return None
        if self._may_add_seeds and (step := next_step.more_seeds(sweep, trials)):
            return step
        if sweep.best is None:
            return None
        if not self.score_picked_winner(sweep, trials):
            return "settled" if len(sweep.best.seeds) > 1 else None
        if isinstance(plan := self.plan_confirmation(sweep, trials), str):
            return None
        picks_again = plan.confirm.get("top", 1) > 1
        return next_step.step(
            sweep,
            trials,
            promise=f"{'recheck the leaders and ' * picks_again}give the winner an honest score",
            command=f"depthsweep confirm {sweep.id}",
            change=plan.change,
            runs=plan.runs,
        )

    def _ranks_reruns(self, sweep: Sweep) -> bool:
        """Whether the winner was picked among the reruns, and not among the search's trials."""
        return sweep.best is not None and sweep.best.is_rerun

    def _of_winner(self, sweep: Sweep, trials: Sequence[Trial]) -> str:
        ranked = self.ranking(sweep, trials)
        if self._ranks_reruns(sweep) and (reruns := confirmation(sweep, trials)):
            # A lone rerun gives the leader its score, but the search shows who its rivals are.
            is_of_leader = not reruns[1:] and ranked and ranked[0].trial == reruns[0].confirms
            ranked = ranked if is_of_leader else reruns
        text = winner.in_words(sweep, trials, ranked)
        if len(ranked) < 2 or pinned_seed(trials):
            return text
        return f"{text} {lead.in_words(ranked)}"
