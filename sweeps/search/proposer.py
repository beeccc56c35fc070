"""Chooses a sweep's next trial, from its spec and its trials so far."""

import random
from collections.abc import Iterator, Sequence
from copy import deepcopy
from functools import cached_property
from typing import Any

from depthsweep.sweeps.domain.errors import Conflict
from depthsweep.sweeps.domain.records import Trial
from depthsweep.sweeps.domain.states import TrialState
from depthsweep.sweeps.search.evidence import Evidence, Unit, locate, weigh
from depthsweep.sweeps.search.protocols import Proposal
from depthsweep.sweeps.spec.draws import Draws
from depthsweep.sweeps.spec.limits import MAX_TRIALS
from depthsweep.sweeps.spec.model import ADAPTIVE, Spec
from depthsweep.sweeps.spec.space import ABSENT, Point, Space
from depthsweep.trainers.data.dataset import DataInfo

DRAW_VERSION = 1
_SOBOL_TRIES = 64


class Search:
    """The `Searcher` for every `method`.

    `trials` are the sweep's own, in any state. `prior` are an earlier sweep's: those that lie in
    this space guide the adaptive methods. Raises `Conflict` for a newer release's trials.
    """

    def __init__(
        self,
        spec: Spec,
        data: DataInfo | None,
        trials: Sequence[Trial],
        prior: Sequence[Trial] = (),
    ) -> None:
        if any(trial.draw.get("version", 0) > DRAW_VERSION for trial in trials):
            raise Conflict("a newer release began this search; upgrade to go on with it")
        self._spec, self._objective = spec, spec.metric.objective
        self._space = space = Space(spec, spec.make_trainer(), data)
        self._names = sorted(space.varied)
        taken = [(space.current(t.params), t) for t in sorted(trials, key=lambda t: t.number)]
        self._draws = Draws(space, (params for params, _ in taken))
        self._trials = {space.key(params): trial for params, trial in taken}
        self._index = max((trial.draw.get("index", -1) + 1 for trial in trials), default=0)
        self._places: dict[bytes, Unit | None] = {}
        self._alike: list[tuple[Trial, Unit]] = []
        self._unlike: list[tuple[Trial, Unit]] = []
        for trial in prior if spec.method in ADAPTIVE else ():
            self._admit(trial)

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
        if point := self._draws.take_first():
            return point, {}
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
            yield from evolution.suggestions(self._names, offspring, self._evidence([]), seed)
            return
        evidence = self._evidence(own)
        # A short search cannot spare ten trials for looking around.
        startup = min(10, max(4, (spec.run_cap or 30) // 3))
        if sum(item.score is not None for item in evidence) >= startup:
            from depthsweep.sweeps.search import studies

            yield from studies.suggestions(spec.method, self._space.varied, evidence, seed)

    def _placed(self) -> list[tuple[Trial, Unit]]:
        for key in self._trials.keys() - self._places.keys():
            trial = self._trials[key]
            self._places[key] = trial.draw.get("unit") or locate(self._space.axes, trial.params)
        return [(t, unit) for key, t in self._trials.items() if (unit := self._places[key])]

    def _evidence(self, own: list[tuple[Trial, Unit]]) -> list[Evidence]:
        return weigh(self._unlike, self._objective) + weigh(self._alike + own, self._objective)

    def _admit(self, trial: Trial) -> None:
        """Results under other fixed settings, such as fewer epochs, are ranked among themselves."""
        space = self._space
        unit = locate(space.axes, trial.params)
        if unit and trial.confirms is None and self._objective.standing(trial):
            given = {name: space.read(trial.params, name) for name in self._names}
            values = space.values_at(unit) | {n: v for n, v in given.items() if v is not ABSENT}
            alike = space.resolve(values) == space.current(trial.params)
            (self._alike if alike else self._unlike).append((trial, unit))
