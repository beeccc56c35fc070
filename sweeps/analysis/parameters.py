"""Trials' parameters as flat, comparable, printable settings."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from depthsweep.sweeps.spec.values import identity
from depthsweep.sweeps.spec.values import is_number as is_number

Setting = dict[str, Any]
"""Dotted parameter names and their JSON values."""

SortKey = tuple[int, Any, str]


def flatten(params: Mapping[str, Any], prefix: str = "") -> Setting:
    flat: Setting = {}
    for name, value in params.items():
        if isinstance(value, dict) and value:
            flat |= flatten(value, f"{prefix}{name}.")
        else:
            flat[f"{prefix}{name}"] = value
    return flat


def fits_axis(value: Any) -> bool:
    """Whether this is a number that an axis's arithmetic can take without overflow."""
    return is_number(value) and abs(value) < 1e100


def is_logarithmic(ordered: Sequence[float]) -> bool:
    """Values drawn evenly can span decades too, but their median is not near the low end."""
    low, middle, high = ordered[0], ordered[len(ordered) // 2], ordered[-1]
    return 1e-100 < 10 * low <= high and middle <= 0.34 * high


def sort_key(value: Any) -> SortKey:
    """Orders numbers, then text, then other JSON values. Equal only where `identity` is."""
    if is_number(value):
        return 0, value, identity(value)
    return (1, value, "") if isinstance(value, str) else (2, None, identity(value))


def distinct(values: Iterable[Any]) -> list[Any]:
    """The different values, in order."""
    return sorted({identity(value): value for value in values}.values(), key=sort_key)


def values_of(settings: Iterable[Setting], name: str) -> list[Any]:
    return distinct(setting[name] for setting in settings if name in setting)


def signature(setting: Setting, names: Iterable[str]) -> tuple[SortKey, ...]:
    """A key for part of a setting. An absent parameter sorts last."""
    return tuple(sort_key(setting[name]) if name in setting else (3, None, "") for name in names)


def names_in(settings: Iterable[Setting]) -> list[str]:
    return list(dict.fromkeys(name for setting in settings for name in setting))


def varied(settings: Sequence[Setting]) -> list[str]:
    """The parameters that tell these settings apart."""
    everything = names_in(settings)

    def differs(name: str) -> bool:
        values = (identity(setting[name]) for setting in settings if name in setting)
        first = next(values)
        return any(value != first for value in values)

    names = list(filter(differs, everything))

    def count(by: list[str]) -> int:
        return len({signature(setting, by) for setting in settings})

    # Mere presence usually follows from another parameter, as p_s does from arch. Not always.
    for name in everything:
        partial = name not in names and any(name not in setting for setting in settings)
        if partial and count([*names, name]) > count(names):
            names.append(name)
    return [name for name in everything if name in names]


def controlling_parameters(settings: Sequence[Setting], name: str) -> list[str]:
    """The choices whose value decides whether a setting has `name`, as arch does for p_s."""
    having = [setting for setting in settings if name in setting]
    lacking = [setting for setting in settings if name not in setting]
    found = []
    for other in names_in(lacking):
        on, off = values_of(having, other), values_of(lacking, other)
        if on and len(distinct(on + off)) == len(on + off) and not any(map(is_number, off)):
            found.append(other)
    return found


def pick(setting: Setting, names: Iterable[str]) -> Setting:
    return {name: setting[name] for name in names if name in setting}


def show(value: Any, digits: int = 4) -> str:
    if isinstance(value, float):
        return f"{value:.0f}" if 10**digits <= abs(value) < 1e7 else f"{value:.{digits}g}"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def show_each(values: Sequence[Any], digits: int = 4) -> list[str]:
    """Labels for different values, written in full if two would look alike, as 1 and 1.0 do."""
    labels = [show(value, digits) for value in values]
    if len(set(labels)) < len(labels):
        return [json.dumps(value, ensure_ascii=False) for value in values]
    return labels


def describe(setting: Setting, digits: int = 4) -> str:
    return ", ".join(f"{name}={show(value, digits)}" for name, value in setting.items())
