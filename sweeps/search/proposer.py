"""Chooses a sweep's next trial, from its spec and its trials so far."""

from collections.abc import Sequence
from copy import deepcopy
from functools import cached_property
from typing import TYPE_CHECKING, Any

from depthsweep.sweeps.domain.errors import Conflict
from depthsweep.sweeps.domain.records import Trial
from depthsweep.sweeps.domain.states import TRAINED, TrialState
from depthsweep.sweeps.search.failures import FAILURES_TO_SUSPECT, FailureCoverage
from depthsweep.sweeps.search.protocols import Proposal
from depthsweep.sweeps.spec.draws import Draws
from depthsweep.sweeps.spec.earlier_trials import trials_in
from depthsweep.sweeps.spec.limits import MAX_TRIALS
from depthsweep.sweeps.spec.model import ADAPTIVE, Spec
from depthsweep.sweeps.spec.space import Point, Space
from depthsweep.trainers.data.dataset import DataInfo

if TYPE_CHECKING:
    from depthsweep.sweeps.search.optuna_search import OptunaSearch

DRAW_VERSION = 1
_SOBOL_TRIES = 64


class Search:
    """The `Searcher` for every `method`.

    `trials` are the sweep's own, in any state. Each of `priors` is an earlier sweep's: those that
    lie in this space guide the adaptive methods. Raises `Conflict` for a newer release's trials.
    """

    def __init__(
        self,
        spec: Spec,
        data: DataInfo | None,
        trials: Sequence[Trial],
        *priors: Sequence[Trial],
    ) -> None:
        if any(trial.draw.get("version", 0) > DRAW_VERSION for trial in trials):
            raise Conflict("a newer release began this search; upgrade to go on with it")
        self._spec = spec
        self._space = space = Space(spec, spec.make_trainer(), data)
        self._names = sorted(space.varied)
        taken = [(space.current(t.params), t) for t in sorted(trials, key=lambda t: t.number)]
        self._draws = Draws(space, trials)
        self._trials = {space.key(params): trial for params, trial in taken}
        self._index = max((trial.draw.get("index", -1) + 1 for trial in trials), default=0)
        self._coverage, self._failed, self._has_trained = FailureCoverage(space), set[int](), False
        for trial in trials:
            self._note_outcome(trial)
        self._priors = priors

    def propose(self) -> Proposal | None:
        """The next trial; None when the space is used up, or the sweep has `MAX_TRIALS`."""
        if len(self._trials) >= MAX_TRIALS:
            return None
        point, draw = self._choose()
        if point is None:
            return None
        proposal = Proposal(deepcopy(point.params), {"version": DRAW_VERSION, **draw})
        self._trials[point.key] = Trial(
            number=len(self._trials),
            state=TrialState.PENDING,
            params=point.params,
            draw=proposal.draw,
        )
        return proposal

    def observe(self, trial: Trial) -> None:
        if not trial.is_rerun:
            self._trials[self._space.key(self._space.current(trial.params))] = trial
            self._note_outcome(trial)

    def _note_outcome(self, trial: Trial) -> None:
        if trial.state is TrialState.FAILED:
            self._failed.add(trial.number)
        self._has_trained |= trial.state in TRAINED

    def _choose(self) -> tuple[Point | None, dict[str, Any]]:
        if first := self._draws.take_first():
            return first[1], {"first": first[0]}
        # While everything fails, the quickest way to a point that works is to try unlike ones.
        only_fails = len(self._failed) >= FAILURES_TO_SUSPECT and not self._has_trained
        unlike = self._coverage.most_different(self._trials.values()) if only_fails else None
        if point := self._draws.take(unlike):
            return point, {}
        if self._names and not self._draws.used_up():
            if self._spec.search_method in ADAPTIVE and (
                point := self._optuna.propose(self._trials)
            ):
                return point, {}
            for _ in range(_SOBOL_TRIES if self._spec.method == "qmc" else 0):
                unit = dict(zip(self._names, map(float, self._sobol.random()[0]), strict=True))
                if point := self._draws.take(self._space.point(self._space.values_at(unit))):
                    return point, {"index": self._sobol.num_generated - 1}
        # Also where a sampler keeps suggesting what is taken or excluded.
        return self._draws.take_next(), {}

    @cached_property
    def _optuna(self) -> "OptunaSearch":
        """Made on first use, so that a grid or a random search never imports Optuna."""
        from depthsweep.sweeps.search.optuna_search import OptunaSearch

        files = (source for source in self._spec.warm_starts if not isinstance(source, str))
        tables = [trials_in(self._space, source.table or "") for source in files]
        return OptunaSearch(self._space, self._draws, self._priors, tables)

    @cached_property
    def _sobol(self) -> Any:
        from scipy.stats.qmc import Sobol

        sobol = Sobol(len(self._names), seed=self._spec.seed)
        return sobol.fast_forward(self._index) if self._index else sobol
