"""Which of a stored spec's parameters are worked out from others, or are not drawn apart."""

from collections.abc import Iterator, Mapping
from typing import Any

from depthsweep.sweeps.spec.formula import Formula


def leaves(group: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, entry in (group.get("parameters") or {}).items():
        if isinstance(entry, dict) and "parameters" in entry:
            yield from leaves(entry, f"{prefix}{name}.")
        else:
            yield prefix + name, entry


def expressions(spec: Mapping[str, Any]) -> dict[str, str]:
    """By dotted name."""
    found = leaves(spec)
    return {n: e["expression"] for n, e in found if isinstance(e, dict) and "expression" in e}


def ruled_together(spec: Mapping[str, Any]) -> list[set[str]]:
    """The parameters behind each entry of `exclude` and of `require`."""
    derived = {name: Formula(text).names for name, text in expressions(spec).items()}
    rules = [set(rule) for rule in spec.get("exclude") or ()]
    rules += [Formula(text).names for text in spec.get("require") or ()]
    for names in rules:
        while found := names & derived.keys():
            names -= found
            names.update(*(derived[name] for name in found))
    return rules
