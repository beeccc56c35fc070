"""Differences and their intervals, in plain words and rounded to what is known."""

import math
from collections.abc import Sequence
from decimal import Decimal
from typing import Any, Protocol

from depthsweep.sweeps.analysis.compare import rounding
from depthsweep.sweeps.analysis.inference import ALPHA
from depthsweep.sweeps.analysis.parameters import show
from depthsweep.sweeps.domain.records import Sweep
from depthsweep.sweeps.domain.summary import Interval
from depthsweep.sweeps.spec.model import Spec, spec_of


class Contrasted(Protocol):
    """A tested difference between two values of a parameter, a minus b."""

    @property
    def a(self) -> Any: ...
    @property
    def b(self) -> Any: ...
    @property
    def difference(self) -> float: ...
    @property
    def ci95(self) -> Interval | None: ...
    @property
    def p_value(self) -> float | None: ...


def in_percent(sweep: Sweep, metric: str) -> bool:
    return bool(sweep.data) and is_percentage(spec_of(sweep), metric)


def is_percentage(spec: Spec, metric: str) -> bool:
    """Of a sweep on a data set. Only of an image classifier's errors do we know the unit."""
    return not spec.is_script and metric.endswith("_error")


def amount(sweep: Sweep, metric: str, size: float) -> str:
    return rounded(size) + unit(sweep, metric)


def unit(sweep: Sweep, metric: str) -> str:
    return " points" * in_percent(sweep, metric)


def rounded(size: float, like: float | None = None) -> str:
    """To two digits, or to the decimals of another number that has two."""
    like = abs(size if like is None else like)
    if not 0 < like < math.inf:
        return f"{size:.2g}"
    return _to_decimals(size, 1 - math.floor(math.log10(like)))


def _to_decimals(value: float, decimals: int) -> str:
    """With an exponent where it would otherwise begin or end with a long row of zeros."""
    value = round(float(value), decimals) + 0.0
    if decimals <= -5 or (decimals > 6 and abs(value) < 1e-4):
        return f"{value:.{max(0, Decimal(repr(value)).adjusted() + decimals)}e}" if value else "0"
    return f"{value:.{max(0, decimals)}f}"


def _decimals(half: float) -> int:
    """Those that leave an interval's half width one digit, or two if it begins with a 1."""
    return -math.floor(math.log10(half / 2))


def plus_minus(mean: float, ci95: Interval) -> str:
    half = ci95[1] - mean
    if half <= rounding([mean]):
        return f"{mean + 0.0:.4g}"
    if not math.isfinite(half):
        return f"{mean:.4g} ± {half:.1g}"
    decimals = _decimals(half)
    # Rounding must not seem to move an end of the interval onto 0.
    decimals += abs(mean) != half and round(abs(mean), decimals) == round(half, decimals)
    return f"{_to_decimals(mean, decimals)} ± {_to_decimals(half, decimals)}"


def span(interval: Interval) -> str:
    """Both ends, with their signs."""
    half = (interval[1] - interval[0]) / 2
    if not 0 < half < math.inf:
        return "{:+.2g} to {:+.2g}".format(*interval)
    ends = (_to_decimals(end, _decimals(half)) for end in interval)
    return " to ".join(f"+{end}" if float(end) > 0 else end for end in ends)


def listed(words: Sequence[str], conjunction: str = "and") -> str:
    return f"{', '.join(words[:-1])} {conjunction} {words[-1]}" if words[1:] else words[0]


def is_real(one: Contrasted) -> bool:
    return one.p_value is not None and one.p_value < ALPHA and one.ci95 is not None


def gap(sweep: Sweep, metric: str, name: str, one: Contrasted) -> str:
    lower, higher = (one.a, one.b) if one.difference < 0 else (one.b, one.a)
    size = abs(one.difference)
    half = one.ci95[1] - one.difference if one.ci95 else 0.0
    estimate = plus_minus(size, (size - half, size + half)) if half else rounded(size)
    return (
        f"{metric} is {estimate}{unit(sweep, metric)} lower with {name}={show(lower)} "
        f"than with {name}={show(higher)}"
    )
