"""Checks values and ranges against the parameter that a trainer declares."""

from typing import Any

from depthsweep.sweeps.spec.diagnostics import spelling, suggest
from depthsweep.sweeps.spec.dimensions import Continuum, Dimension
from depthsweep.sweeps.spec.parameter import EXPONENTS, ParameterSpec, same
from depthsweep.sweeps.spec.scalars import number, show, whole
from depthsweep.trainers.interface import Parameter

BOOLEAN_WORDS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def coerce_value(value: Any, declared: Parameter) -> Any:
    """Convert a value to its declared type and spelling, or raise `ValueError` if it is invalid."""
    word = value.strip().lower() if isinstance(value, str) else None
    if declared.kind == "choice":
        names = [choice for choice in declared.choices if isinstance(choice, str)]
        name = spelling(value, names) if isinstance(value, str) else None
        for choice in declared.choices:
            if same(choice, name or value):
                return choice
    if declared.nullable and (value is None or word in ("none", "null")):
        return None
    if value is None:
        raise ValueError("needs a value")
    if declared.kind == "choice":
        raise ValueError(
            f"{show(value)} is unknown; {suggest(str(value), list(map(str, declared.choices)))}"
        )
    if declared.kind == "bool":
        if word in BOOLEAN_WORDS or value in (0, 1):
            return BOOLEAN_WORDS[word] if word else bool(value)
        raise ValueError(f"should be true or false, not {show(value)}")
    value = whole(value) if declared.kind == "int" else float(number(value))
    if not _within(value, declared):
        raise ValueError(f"should be {_bounds(declared)}, not {show(value)}")
    return value


def check_range(spec: ParameterSpec, dimension: Dimension, declared: Parameter) -> None:
    """Raise `ValueError` unless the trainer takes every draw."""
    if declared.kind not in ("int", "float"):
        choices = list(declared.choices) if declared.kind == "choice" else [True, False]
        raise ValueError(f"takes a list of values, not a range; choose from {show(choices)}")
    low, high = ends = dimension.ends()
    if isinstance(dimension, Continuum):
        # Draws never equal a range's ends, so the range may touch an exclusive bound.
        low, high = dimension.low, dimension.high
    if all(_within(end, declared) for end in ends):
        return
    message = f"should be {_bounds(declared)}, but this gives {low:g} to {high:g}"
    if spec.family in EXPONENTS:
        message += f", since its bounds are exponents of e; write {spec.distribution}_values"
    elif spec.min is None or spec.max is None:
        message += "; cut it off with min and max"
    elif spec.q:
        message += f" once rounded to multiples of {spec.q:g}"
    raise ValueError(message)


def _within(value: float, declared: Parameter) -> bool:
    low, high = declared.low, declared.high
    above = low is None or value > low or (value == low and not declared.low_open)
    return above and (high is None or value < high or (value == high and not declared.high_open))


def _bounds(declared: Parameter) -> str:
    words = []
    if declared.low is not None:
        words.append(f"{'above' if declared.low_open else 'at least'} {declared.low:g}")
    if declared.high is not None:
        words.append(f"{'below' if declared.high_open else 'at most'} {declared.high:g}")
    return " and ".join(words)
