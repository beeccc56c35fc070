"""Chooses a sweep's next trial, from its spec and its trials so far."""

import random
from collections.abc import Iterator, Sequence
from copy import deepcopy
from functools import cached_property
from typing import Any

from depthsweep.sweeps.domain.errors import Conflict
from depthsweep.sweeps.domain.records import Trial
from depthsweep.sweeps.domain.states import TrialState
from depthsweep.sweeps.search import central
from depthsweep.sweeps.search.evidence import Evidence, Unit, locate, weigh, with_survivors
from depthsweep.sweeps.search.protocols import Proposal
from depthsweep.sweeps.spec.draws import Draws
from depthsweep.sweeps.spec.earlier_trials import trials_in
from depthsweep.sweeps.spec.limits import MAX_TRIALS
from depthsweep.sweeps.spec.methods import startup_results
from depthsweep.sweeps.spec.model import ADAPTIVE, Spec
from depthsweep.sweeps.spec.space import ABSENT, Point, Space
from depthsweep.trainers.data.dataset import DataInfo

DRAW_VERSION = 1
_SOBOL_TRIES = 64


class Search:
    """The `Searcher` for every `method`.

    `trials` are the sweep's own, in any state. Each of `priors` is an earlier sweep's: those that
    lie in this space guide the adaptive methods. `steered` is whether the ranges have changed since
    the first trial. Raises `Conflict` for a newer release's trials.
    """

    def __init__(
        self,
        spec: Spec,
        data: DataInfo | None,
        trials: Sequence[Trial],
        *priors: Sequence[Trial],
        steered: bool = False,
    ) -> None:
        if any(trial.draw.get("version", 0) > DRAW_VERSION for trial in trials):
            raise Conflict("a newer release began this search; upgrade to go on with it")
        self._spec, self._objective, self._steered = spec, spec.objective, steered
        self._space = space = Space(spec, spec.make_trainer(), data)
        self._names = sorted(space.varied)
        taken = [(space.current(t.params), t) for t in sorted(trials, key=lambda t: t.number)]
        self._draws = Draws(space, trials)
        self._trials = {space.key(params): trial for params, trial in taken}
        self._index = max((trial.draw.get("index", -1) + 1 for trial in trials), default=0)
        self._places: dict[bytes, Unit | None] = {}
        self._alike: list[tuple[Trial, Unit]] = []
        self._unlike: list[list[tuple[Trial, Unit]]] = []
        if spec.method in ADAPTIVE:
            for prior in priors:
                self._admit(prior)
            for table in (one.table for one in spec.warm_starts if not isinstance(one, str)):
                self._admit(trials_in(space, table or ""), may_be_alike=False)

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
        if trial.confirms is None:
            self._trials[self._space.key(self._space.current(trial.params))] = trial

    def _choose(self) -> tuple[Point | None, dict[str, Any]]:
        if first := self._draws.take_first():
            return first[1], {"first": first[0]}
        if self._names and not self._draws.used_up():
            for draw in self._candidates():
                values = self._space.values_at(draw["unit"])
                if point := self._draws.take(self._space.point(values)):
                    return point, draw
        # Also where a sampler keeps suggesting what is taken or excluded.
        return self._draws.take_next(), {}

    def _candidates(self) -> Iterator[dict[str, Any]]:
        if self._spec.method == "qmc":
            for _ in range(_SOBOL_TRIES):
                place = map(float, self._sobol.random()[0])
                unit = dict(zip(self._names, place, strict=True))
                yield {"unit": unit, "index": self._sobol.num_generated - 1}
        elif self._spec.method in ADAPTIVE:
            yield from ({"unit": unit} for unit in self._suggestions())

    @cached_property
    def _sobol(self) -> Any:
        from scipy.stats.qmc import Sobol

        sobol = Sobol(len(self._names), seed=self._spec.seed)
        return sobol.fast_forward(self._index) if self._index else sobol

    def _suggestions(self) -> Iterator[Unit]:
        spec = self._spec
        # A seed for each proposal, so that a restart does not replay earlier draws.
        seed = random.Random(f"{spec.seed} {len(self._trials)}").getrandbits(31)
        own = self._placed()
        if spec.method == "cmaes":
            from depthsweep.sweeps.search import evolution

            offspring = weigh([(t, unit) for t, unit in own if "unit" in t.draw], self._objective)
            yield from evolution.suggestions(self._names, offspring, self._evidence([], seed), seed)
            return
        rungs = spec.stopping.rungs() if spec.method == "auto" and spec.stopping else []
        by_epochs = rungs and not spec.metric.step
        evidence = self._evidence(with_survivors(own, rungs[0]) if by_epochs else own, seed)
        results, varied = sum(item.score is not None for item in evidence), self._space.varied
        has_started = results >= startup_results(spec)
        if spec.method == "auto":
            if has_started:
                from depthsweep.sweeps.search import improvement

                pruning = any(trial.state is TrialState.PRUNED for trial, _ in own)
                yield from improvement.suggestions(varied, evidence, seed, pruning)
            yield from central.draws(varied, seed)
        elif has_started:
            from depthsweep.sweeps.search import studies

            yield from studies.suggestions(spec.method, varied, evidence, seed, spec.sampler)

    def _placed(self) -> list[tuple[Trial, Unit]]:
        for key in self._trials.keys() - self._places.keys():
            trial = self._trials[key]
            self._places[key] = self._drawn_place(trial) or locate(self._space.axes, trial.params)
        return [(t, unit) for key, t in self._trials.items() if (unit := self._places[key])]

    def _drawn_place(self, trial: Trial) -> Unit | None:
        """None if the ranges have been changed since, so that it stands for other values."""
        unit: Unit | None = trial.draw.get("unit")
        if not unit or not self._steered:
            return unit
        if unit.keys() != self._space.varied.keys():
            return None
        drawn = self._space.values_at(unit).items()
        same = all(self._space.read(trial.params, n) in (value, ABSENT) for n, value in drawn)
        return unit if same else None

    def _evidence(self, own: list[tuple[Trial, Unit]], seed: int) -> list[Evidence]:
        groups, apart = (*self._unlike, self._alike + own), self._spec.method == "auto"
        return [item for one in groups for item in weigh(one, self._objective, seed, apart=apart)]

    def _admit(self, trials: Sequence[Trial], may_be_alike: bool = True) -> None:
        """Results under other fixed settings, such as fewer epochs, are ranked among themselves."""
        space, unlike = self._space, list[tuple[Trial, Unit]]()
        for trial in trials:
            unit = locate(space.axes, trial.params)
            if unit and trial.confirms is None and self._objective.standing(trial):
                values = space.values_at(unit) | space.values_of(trial.params, self._names)
                alike = may_be_alike and space.resolve(values) == space.current(trial.params)
                (self._alike if alike else unlike).append((trial, unit))
        self._unlike.append(unlike)
