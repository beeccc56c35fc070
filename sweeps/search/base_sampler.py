"""What our Optuna samplers share: they read a study as outcomes, and suggest places in a cube."""

import math
import random
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypedDict

import optuna
from optuna import Study
from optuna.distributions import BaseDistribution
from optuna.samplers import BaseSampler
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial

from depthsweep.sweeps.domain.states import TrialState
from depthsweep.sweeps.search.distributions import Scale, scale_of_distribution
from depthsweep.sweeps.search.evidence import Outcome, Unit
from depthsweep.sweeps.spec.dimensions import Dimension

NOTE = "depthsweep"
"""The user attribute of a sweep's trial that holds its `Note`."""


class Note(TypedDict, total=False):
    """What a sweep knows of a trial, and Optuna has no field for. See `Outcome`."""

    turn: int
    """The number of trials before it, which a restart does not change."""
    refused: bool
    """It never ran, since it had been tried already or the spec excludes it."""
    state: str
    scores: list[float]
    tie_break: float
    step: int
    seconds: float | None
    source: int
    earlier: bool
    given: bool
    inactive: list[str]


class OutcomeSampler(BaseSampler):
    """It keeps nothing that the study lacks, so one that is made anew suggests the same."""

    def __init__(self, seed: int | None = None) -> None:
        self._seed = random.SystemRandom().getrandbits(63) if seed is None else seed
        self._scales: dict[str, Scale] = {}
        self._allows: Callable[[dict[str, Any]], bool] | None = None
        self._study_name: str | None = None
        self._read: dict[int, tuple[FrozenTrial, Outcome | None]] = {}

    @abstractmethod
    def suggestions(
        self, dimensions: Mapping[str, Dimension], outcomes: Sequence[Outcome], seed: int
    ) -> Iterator[Unit]:
        """Places for the next trial, the most promising first."""

    def confine(self, scales: dict[str, Scale], allows: Callable[[dict[str, Any]], bool]) -> None:
        """Give it a sweep's space, so that it need not learn one from the trials."""
        self._scales, self._allows = scales, allows

    def infer_relative_search_space(
        self, study: Study, trial: FrozenTrial
    ) -> dict[str, BaseDistribution]:
        if self._allows is None:
            if study.study_name != self._study_name:
                self._study_name, self._scales, self._read = study.study_name, {}, {}
            for other in _trials(study):
                if not self._has_read(other):
                    self._widen(other.distributions)
        return {name: scale.distribution for name, scale in self._scales.items()}

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        # Another thread may widen the space meanwhile. Optuna checks each value against its own.
        known = self._scales
        scales = {name: known[name] for name in sorted(search_space) if name in known}
        if not scales:
            return {}
        read = (self._outcome(study, t) for t in _trials(study) if t.number != trial.number)
        outcomes = [outcome for outcome in read if outcome]
        dimensions = {name: scale.dimension for name, scale in scales.items()}
        allows = self._allows or _is_new(dimensions, outcomes)
        for unit in self.suggestions(dimensions, outcomes, self._random(trial).getrandbits(31)):
            values = {name: dimension.at(unit[name]) for name, dimension in dimensions.items()}
            if allows(values):
                return {name: scales[name].to_optuna(value) for name, value in values.items()}
        return {}

    def sample_independent(
        self,
        study: Study,
        trial: FrozenTrial,
        param_name: str,
        param_distribution: BaseDistribution,
    ) -> Any:
        scale = (
            self._scales[param_name] if self._allows else scale_of_distribution(param_distribution)
        )
        return scale.to_optuna(scale.dimension.at(self._random(trial, param_name).random()))

    def _random(self, trial: FrozenTrial, *more: str) -> random.Random:
        """A stream for each trial, so that a restart does not replay earlier draws."""
        turn = trial.user_attrs.get(NOTE, {}).get("turn", trial.number)
        return random.Random(" ".join([str(self._seed), str(turn), *more]))

    def _widen(self, distributions: Mapping[str, BaseDistribution]) -> None:
        """Where a parameter's range differs between trials, the widest stands for all."""
        for name, new in distributions.items():
            old = self._scales.get(name)
            if not new.single() and (old is None or _width(new) > _width(old.distribution)):
                self._scales = self._scales | {name: scale_of_distribution(new)}
                self._read = {}

    def _has_read(self, trial: FrozenTrial) -> bool:
        """Storages hand out the same object again for a finished trial."""
        return self._read.get(trial.number, (None,))[0] is trial

    def _outcome(self, study: Study, trial: FrozenTrial) -> Outcome | None:
        if (known := self._read.get(trial.number)) and known[0] is trial:
            return known[1]
        outcome = _read(trial, self._scales, study.directions)
        if trial.state.is_finished():
            self._read[trial.number] = trial, outcome
        return outcome


def _trials(study: Study) -> list[FrozenTrial]:
    """Through the class, since Hyperband's subclass shows only the trials of one bracket."""
    return Study.get_trials(study, deepcopy=False)


def _width(distribution: Any) -> float:
    return float(distribution.high - distribution.low) if hasattr(distribution, "low") else 0.0


def _is_new(
    dimensions: Mapping[str, Dimension], outcomes: Sequence[Outcome]
) -> Callable[[dict[str, Any]], bool]:
    """Values repeat a trial if they agree in all that it used, whatever the others are."""
    tried = defaultdict(set)
    for outcome in outcomes:
        if outcome.state is not TrialState.FAILED:  # It may have failed before it asked for all.
            tried[tuple(outcome.unit)].add(tuple(outcome.unit.values()))

    def is_new(values: dict[str, Any]) -> bool:
        unit = {name: dimensions[name].position(value) for name, value in values.items()}
        return not any(tuple(map(unit.get, names)) in places for names, places in tried.items())

    return is_new


def _read(
    trial: FrozenTrial, scales: Mapping[str, Scale], directions: Sequence[StudyDirection]
) -> Outcome | None:
    note: Note = trial.user_attrs.get(NOTE, {})
    places = {
        name: scale.dimension.position(scale.from_optuna(value))
        for name, value in trial.params.items()
        if (scale := scales.get(name)) and name not in note.get("inactive", ())
    }
    unit = {name: place for name, place in places.items() if place is not None}
    if not unit or note.get("refused"):
        return None
    step = trial.last_step
    values = trial.values or ([] if step is None else [trial.intermediate_values[step]])
    signs = (-1 if direction is StudyDirection.MAXIMIZE else 1 for direction in directions)
    scores = [sign * value for sign, value in zip(signs, values, strict=False)]
    scores = [] if any(map(math.isnan, scores)) else scores
    return Outcome(
        unit,
        TrialState(note["state"]) if "state" in note else _state(trial, scores),
        tuple(note.get("scores", scores)),
        note.get("step", step or 0),
        trial.constraints,
        note.get("seconds", trial.duration.total_seconds() if trial.duration else None),
        note.get("source", 0),
        note.get("earlier", False),
        note.get("given", False),
        note.get("tie_break", 0.0),
    )


def _state(trial: FrozenTrial, scores: Sequence[float]) -> TrialState:
    """A trial that was pruned with no value, or with NaN, is as bad as a trial can be."""
    states = optuna.trial.TrialState
    return {
        states.COMPLETE: TrialState.COMPLETE,
        states.PRUNED: TrialState.PRUNED if scores else TrialState.DIVERGED,
        states.FAIL: TrialState.FAILED,
    }.get(trial.state, TrialState.RUNNING)
