"""Shortens a stored spec, which spells out every key, to the keys that a reader needs."""

from collections.abc import Mapping
from typing import Any

_SECTIONS = (
    "metric", "resources", "early_terminate", "confirm", "seeds", "versus", "pbt", "environment",
)  # fmt: skip
_SECTIONS_BY_NAME = ("variants",)


def without_unused_keys(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Leave out the settings that are null, false or empty, and those that the service sets."""
    spec = _used(stored)
    for key in ("auto_picked", "found_defaults", "find_defaults"):
        spec.pop(key, None)
    if stored.get("find_defaults") is False:  # Only its unusual value is worth showing.
        spec["find_defaults"] = False
    for key in _SECTIONS:
        if isinstance(spec.get(key), dict):
            spec[key] = _used(spec[key])
    if "metrics" in spec:
        spec["metrics"] = list(map(_used, spec["metrics"]))
    for key in spec.keys() & _SECTIONS_BY_NAME:
        spec[key] = {name: _used(section) for name, section in spec[key].items()}
    return spec


def _used(section: Mapping[str, Any]) -> dict[str, Any]:
    """A zero is a setting like any other, so it stays."""
    return {key: value for key, value in section.items() if value or type(value) in (int, float)}
