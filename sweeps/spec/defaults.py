"""The values that a search's parameters would have had without it."""

from collections.abc import Iterator, Mapping
from typing import Any

from depthsweep.sweeps.spec.dimensions import Dimension, make_dimension
from depthsweep.sweeps.spec.parameter import ParameterSpec
from depthsweep.sweeps.spec.values import is_number

DEFAULTS_INDEX = -1
"""Stands for the defaults where a trial's draw has an index into `try_first`."""


def varied(
    parameters: Mapping[str, ParameterSpec], prefix: str = ""
) -> Iterator[tuple[str, ParameterSpec, Dimension]]:
    """Yield each parameter that takes several values, counting its default, by its dotted name."""
    for name, entry in parameters.items():
        if entry.parameters is not None:
            yield from varied(entry.parameters, f"{prefix}{name}.")
        elif entry.expression is None:
            dimension = make_dimension(entry)
            if dimension.size != 1 or (
                entry.has_default and dimension.position(entry.default) is None
            ):
                yield prefix + name, entry, dimension


def known(
    parameters: Mapping[str, ParameterSpec], found: Mapping[str, Any], *, in_range: bool
) -> dict[str, Any]:
    """A written default wins over a found one, and only a written one may lie outside its range."""
    defaults = {}
    for name, entry, dimension in varied(parameters):
        if entry.has_default or name in found:
            value = entry.default if entry.has_default else found[name]
            if dimension.position(value) is not None or (entry.has_default and not in_range):
                defaults[name] = value
    return defaults


def as_drawn(value: Any, dimension: Dimension) -> Any:
    """Return one of a dimension's values as a draw would give it, such as 1.0 for 1."""
    if (position := dimension.position(value)) is None or not is_number(value):
        return value
    if dimension.size is None:
        return float(value)
    return drawn if (drawn := dimension.at(position)) == value else value
