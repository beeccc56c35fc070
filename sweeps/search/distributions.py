"""A parameter in both its forms: our dimension, and Optuna's distribution of real values."""

import math
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property
from typing import Any

from optuna import Trial
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)

from depthsweep.sweeps.spec.dimensions import Choice, Continuum, Dimension, Rounded, Steps
from depthsweep.sweeps.spec.values import identity, is_number

_MOST_STEPS = 1_000_000
"""With more, Optuna's check that a real number lies on a step fails by rounding."""


@dataclass(frozen=True)
class Listed:
    dimension: Choice
    distribution: CategoricalDistribution
    levels: list[Any] = field(repr=False)
    """The dimension's value for each of the distribution's choices."""

    def to_optuna(self, value: Any) -> Any:
        return self._choice_at[self.dimension.position(value)]

    @cached_property
    def _choice_at(self) -> dict[float | None, Any]:
        places = map(self.dimension.position, self.levels)
        return dict(zip(places, self.distribution.choices, strict=True))

    def contains(self, choice: Any) -> bool:
        return choice in self.distribution.choices

    def from_optuna(self, choice: Any) -> Any:
        return self.levels[int(self.distribution.to_internal_repr(choice))]

    def suggest(self, trial: Trial, name: str) -> Any:
        return self.from_optuna(trial.suggest_categorical(name, self.distribution.choices))


@dataclass(frozen=True)
class Ranged:
    dimension: Dimension
    distribution: FloatDistribution | IntDistribution
    steps: Steps | None = None

    def to_optuna(self, value: Any) -> Any:
        return value

    def contains(self, number: Any) -> bool:
        return is_number(number) and self.distribution.low <= number <= self.distribution.high

    def from_optuna(self, number: Any) -> Any:
        """The closest of the dimension's values."""
        if self.steps:
            return self.steps.level(self.steps.nearest(number))
        if self.distribution.low < number < self.distribution.high:
            return float(number)
        return self.dimension.at(float(number > self.distribution.low))

    def suggest(self, trial: Trial, name: str) -> Any:
        shape = self.distribution
        if isinstance(shape, IntDistribution):
            whole = trial.suggest_int(name, shape.low, shape.high, step=shape.step, log=shape.log)
            return self.from_optuna(whole)
        real = trial.suggest_float(name, shape.low, shape.high, step=shape.step, log=shape.log)
        return self.from_optuna(real)


Scale = Listed | Ranged


def scale_of_dimension(dimension: Dimension) -> Scale:
    """Optuna has no normal distribution and no `probabilities`, so it is told only the range."""
    if isinstance(dimension, Choice):
        levels = list(dimension.levels())
        # Optuna takes only scalars, and cannot tell 1 from true. Other lists go as JSON text.
        is_plain = all(isinstance(level, int | float | str | None) for level in levels)
        choices = levels if is_plain and len(set(levels)) == len(levels) else map(identity, levels)
        return Listed(dimension, CategoricalDistribution(list(choices)), levels)
    low, high = (
        (dimension.low, dimension.high) if isinstance(dimension, Continuum) else dimension.ends()
    )
    middle = dimension.at(0.5)
    log = low > 0 and middle < (math.sqrt(low) * math.sqrt(high) + (low + high) / 2) / 2
    if dimension.size is None:
        return Ranged(dimension, FloatDistribution(low, high, log=log))
    log &= isinstance(dimension, Rounded)
    step = (Fraction(str(high)) - Fraction(str(low))) / (dimension.size - 1)
    steps = Steps(Fraction(str(low)), step, dimension.size, isinstance(low, int))
    has_step = not log and dimension.size <= _MOST_STEPS
    if isinstance(low, int):
        return Ranged(
            dimension, IntDistribution(low, int(high), log, int(step) if has_step else 1), steps
        )
    return Ranged(
        dimension, FloatDistribution(low, high, log, float(step) if has_step else None), steps
    )


def scale_of_distribution(distribution: BaseDistribution) -> Scale:
    """Choices that are all numbers are taken to have an order."""
    if isinstance(distribution, CategoricalDistribution):
        choices: list[Any] = list(distribution.choices)
        has_order = all(is_number(choice) and math.isfinite(choice) for choice in choices)
        levels = choices if has_order else [str(k) for k in range(len(choices))]
        return Listed(Choice(levels), distribution, levels)
    assert isinstance(distribution, FloatDistribution | IntDistribution)
    low, high = distribution.low, distribution.high
    if distribution.step is None:
        scale = (math.log, math.exp) if distribution.log else (float, float)
        return Ranged(Continuum(low, high, *scale), distribution)
    start, step = Fraction(str(low)), Fraction(str(distribution.step))
    size = round((Fraction(str(high)) - start) / step) + 1
    steps = Steps(start, step, size, isinstance(distribution, IntDistribution))
    if distribution.log:
        continuum = Continuum(low - 0.5, high + 0.5, math.log, math.exp)
        return Ranged(Rounded(continuum, 1), distribution, steps)
    return Ranged(steps, distribution, steps)
