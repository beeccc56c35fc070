"""What a benchmark is given, what it returns, and how that is printed."""

import statistics
from collections.abc import Sequence
from dataclasses import astuple, dataclass


@dataclass(frozen=True, kw_only=True)
class Options:
    rounds: int
    cores: int
    smoke: bool
    """Run at a tiny size, to see that it works. The figures then mean nothing."""


@dataclass(frozen=True)
class Row:
    measure: str
    ours: str
    baseline: str = ""
    ratio: str = ""
    target: str = ""


def spread(values: Sequence[float], unit: str = "") -> str:
    """The median, then the least and the greatest."""
    median = _digits(statistics.median(values)) + unit
    if len(values) == 1:
        return f"{median} (one run)"
    return f"{median} ({_digits(min(values))} to {_digits(max(values))}, n={len(values)})"


def ratios(above: Sequence[float], below: Sequence[float]) -> str:
    """Taken round by round, so that a slow spell of the machine falls on both sides."""
    return spread([a / b for a, b in zip(above, below, strict=True)], "×")


def table(rows: Sequence[Row]) -> str:
    lines = [("Measure", "Ours", "Baseline", "Ratio", "Target"), ("---",) * 5, *map(astuple, rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _digits(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
