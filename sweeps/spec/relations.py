"""Finds the parameters of a stored spec that depend on each other through formulas or rules."""

from collections.abc import Iterator, Mapping
from typing import Any

from depthsweep.sweeps.spec.formula import Formula
from depthsweep.sweeps.spec.model import Spec
from depthsweep.sweeps.spec.parameter import ParameterSpec


def leaves(group: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each parameter's dotted name and its entry as JSON, for editing a spec's text."""
    for name, entry in (group.get("parameters") or {}).items():
        if isinstance(entry, dict) and "parameters" in entry:
            yield from leaves(entry, f"{prefix}{name}.")
        else:
            yield prefix + name, entry


def expressions(spec: Spec) -> dict[str, str]:
    """Return the formula of each derived parameter, by the parameter's dotted name."""
    return dict(_expressions(spec.parameters))


def _expressions(group: Mapping[str, ParameterSpec], prefix: str = "") -> Iterator[tuple[str, str]]:
    for name, entry in group.items():
        if entry.expression:
            yield prefix + name, entry.expression
        yield from _expressions(entry.parameters or {}, f"{prefix}{name}.")


def conditional_constants(group: Mapping[str, ParameterSpec], prefix: str = "") -> Iterator[str]:
    """Yield the dotted names of those with one value, which they take only under a condition."""
    for name, entry in group.items():
        if entry.when and entry.value is not None:
            yield prefix + name
        yield from conditional_constants(entry.parameters or {}, f"{prefix}{name}.")


def ruled_together(spec: Spec) -> list[set[str]]:
    """Return the parameters that each entry of `exclude` and of `require` depends on."""
    derived = {name: Formula(text).names for name, text in expressions(spec).items()}
    rules = [set(rule) for rule in spec.exclude]
    rules += [Formula(text).names for text in spec.require]
    for names in rules:
        while found := names & derived.keys():
            names -= found
            names.update(*(derived[name] for name in found))
    return rules
