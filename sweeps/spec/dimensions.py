"""The values that one parameter can take.

Every dimension maps the unit interval onto its values, so that a uniform draw has the
distribution that the spec asks for. All search methods work on that interval.
"""

import math
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from itertools import accumulate
from statistics import NormalDist
from typing import Any

from depthsweep.sweeps.spec.parameter import EXPONENTS, ParameterSpec
from depthsweep.sweeps.spec.scalars import LARGEST
from depthsweep.sweeps.spec.values import identity as identity
from depthsweep.sweeps.spec.values import is_number

SIGMAS = 5
"""Normal distributions are cut off this many deviations out, so their extremes can be checked."""
_EDGE = 1e-9

Function = Callable[[float], float]


class Dimension(ABC):
    size: int | None
    """The number of values, or None for a continuous range."""
    ordered: bool = True
    uniform: bool = True
    """Whether draws are uniform on a linear or log scale, unlike `probabilities` or `normal`."""

    @abstractmethod
    def at(self, unit: float) -> Any:
        """Return the value at a position between 0 and 1."""

    @abstractmethod
    def position(self, value: Any) -> float | None:
        """Return a position at which `at` gives this value, or None if there is none."""

    @abstractmethod
    def levels(self) -> Iterator[Any]:
        """Yield all the values of a finite dimension, in the order written."""

    def ends(self) -> list[Any]:
        """Return the lowest and the highest value, or all the values if they have no order."""
        return [self.at(0), self.at(1)] if self.ordered else list(self.levels())


class Choice(Dimension):
    size: int

    def __init__(self, values: Sequence[Any], probabilities: Sequence[float] | None = None) -> None:
        weights: dict[str, float] = {}
        self._written = []
        for value, probability in zip(values, probabilities or [1] * len(values), strict=True):
            if probability > 0:
                if (key := identity(value)) not in weights:
                    self._written.append(value)
                weights[key] = weights.get(key, 0) + probability
        self.size = len(self._written)
        self.ordered = all(map(is_number, self._written))
        self.uniform = not probabilities and len(set(weights.values())) == 1
        self._values = sorted(self._written) if self.ordered else self._written
        self._indices = {identity(value): index for index, value in enumerate(self._values)}
        total = sum(weights.values())
        self._edges = [0.0, *accumulate(weights[key] / total for key in self._indices)]

    def index(self, unit: float) -> int:
        return min(bisect_right(self._edges, unit), self.size) - 1

    def start(self, index: int) -> float:
        return self._edges[index]

    def centre(self, index: int) -> float:
        return (self._edges[index] + self._edges[index + 1]) / 2

    def at(self, unit: float) -> Any:
        return self._values[self.index(unit)]

    def position(self, value: Any) -> float | None:
        index = self._indices.get(identity(value))
        if index is None and is_number(value) and value == int(value):
            index = self._indices.get(identity(int(value)), self._indices.get(f"{value:.1f}"))
        return None if index is None else self.centre(index)

    def levels(self) -> Iterator[Any]:
        return iter(self._written)


def _exact(value: float) -> Fraction:
    # Reading the decimal text makes three steps of 0.1 come to exactly 0.3.
    return Fraction(str(value))


class Steps(Dimension):
    size: int

    def __init__(self, start: Fraction, step: Fraction, size: int, integers: bool) -> None:
        if size > 2**64:
            raise ValueError("the steps are too fine for the range; widen them or leave them out")
        self.size, self._integers = size, integers
        self._scale = math.lcm(start.denominator, step.denominator)
        self._start, self._step = int(start * self._scale), int(step * self._scale)

    def level(self, index: int) -> float:
        scaled = self._start + index * self._step
        return scaled if self._integers else scaled / self._scale

    def nearest(self, value: float) -> int:
        index = round((Fraction(value) * self._scale - self._start) / self._step)
        return min(max(index, 0), self.size - 1)

    def index(self, unit: float) -> int:
        return self.size - 1 if unit >= 1 else min(int(unit * self.size), self.size - 1)

    def start(self, index: int) -> float:
        return index / self.size

    def centre(self, index: int) -> float:
        return (index + 0.5) / self.size

    def at(self, unit: float) -> Any:
        return self.level(self.index(unit))

    def position(self, value: Any) -> float | None:
        if is_number(value) and self.level(index := self.nearest(value)) == value:
            return self.centre(index)
        return None

    def levels(self) -> Iterator[Any]:
        return map(self.level, range(self.size))


class Continuum(Dimension):
    """A distribution cut to the range from `low` to `high`. Draws lie strictly inside."""

    size = None

    def __init__(self, low: float, high: float, cdf: Function, quantile: Function) -> None:
        self.low, self.high, self._cdf, self._quantile = low, high, cdf, quantile
        self._first, self._mass = cdf(low), cdf(high) - cdf(low)
        if not self._mass > 0:
            raise ValueError("the range is too narrow to draw from; widen it")

    def at(self, unit: float) -> Any:
        value = self._quantile(self._first + min(max(unit, _EDGE), 1 - _EDGE) * self._mass)
        inner = math.nextafter(self.low, self.high), math.nextafter(self.high, self.low)
        return min(max(inner[0], value), inner[1])

    def position(self, value: Any) -> float | None:
        return self.share(value) if is_number(value) and self.low <= value <= self.high else None

    def share(self, value: float) -> float:
        """The share of draws that fall below the value."""
        below = self._cdf(min(max(value, self.low), self.high)) - self._first
        return min(max(below / self._mass, 0.0), 1.0)

    def levels(self) -> Iterator[Any]:
        raise TypeError("a continuum cannot be listed")


class Rounded(Dimension):
    """A continuum's draws, rounded to multiples of `q`."""

    def __init__(self, source: Continuum, q: float) -> None:
        step, half = _exact(q), Fraction(1, 2)
        first = math.floor(_exact(source.low) / step + half)
        last = math.ceil(_exact(source.high) / step - half)
        self._source, self._q = source, q
        self._steps = Steps(first * step, step, last - first + 1, isinstance(q, int))
        self.size = self._steps.size

    def at(self, unit: float) -> Any:
        return self._steps.level(self._steps.nearest(self._source.at(unit)))

    def position(self, value: Any) -> float | None:
        if self._steps.position(value) is None:
            return None
        share = self._source.share
        return (share(value - self._q / 2) + share(value + self._q / 2)) / 2

    def levels(self) -> Iterator[Any]:
        return self._steps.levels()

    def ends(self) -> list[Any]:
        return self._steps.ends()


def make_dimension(spec: ParameterSpec) -> Dimension:
    """Build a parameter's dimension. Raises `ValueError` if nothing can be drawn from its range."""
    if spec.family == "constant":
        return Choice([spec.value])
    if spec.values is not None:
        return Choice(spec.values, spec.probabilities)
    low, high, cdf, quantile = _distribution(spec)
    if low > high:
        raise ValueError(f"min and max leave out nearly all of this {spec.family} distribution")
    if spec.step or spec.family == "int_uniform":
        start, step = _exact(low), _exact(spec.step or 1)
        return Steps(start, step, (_exact(high) - start) // step + 1, spec.family == "int_uniform")
    if low == high:
        value = round(_exact(low) / _exact(spec.q)) * _exact(spec.q) if spec.q else low
        return Choice([int(value) if isinstance(spec.q, int) else float(value)])
    continuum = Continuum(float(low), float(high), cdf, quantile)
    dimension = Rounded(continuum, spec.q) if spec.q else continuum
    dimension.uniform = "uniform" in spec.family
    return dimension


def _distribution(spec: ParameterSpec) -> tuple[float, float, Function, Function]:
    family = spec.family
    low = -LARGEST if spec.min is None else spec.min
    high = LARGEST if spec.max is None else spec.max
    if family in EXPONENTS:
        low, high = (-high, -low) if family.startswith("inv_") else (low, high)
        return math.exp(low), math.exp(high), math.log, math.exp
    if family.endswith("_values"):  # if 1/x is log-uniform, so is x
        return low, high, math.log, math.exp
    if family == "beta":
        from scipy.special import betainc, betaincinv

        a, b = float(spec.a or 1), float(spec.b or 1)
        return (
            max(low, 0.0),
            min(high, 1.0),
            lambda x: float(betainc(a, b, x)),
            lambda p: float(betaincinv(a, b, p)),
        )
    if "normal" not in family:
        return low, high, float, float
    normal = NormalDist(spec.mu or 0, spec.sigma or 1)
    first, last = normal.mean - SIGMAS * normal.stdev, normal.mean + SIGMAS * normal.stdev
    if family == "normal":
        return max(low, first), min(high, last), normal.cdf, normal.inv_cdf
    if max(-first, last) > 200:
        raise ValueError("mu and sigma describe the value's logarithm, and these are too large")
    return (
        max(low, math.exp(first)),
        min(high, math.exp(last)),
        lambda x: normal.cdf(math.log(x)),
        lambda p: math.exp(normal.inv_cdf(p)),
    )
