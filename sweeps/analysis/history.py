"""What was changed in a sweep by request, in words."""

import json
from typing import Any

from depthsweep.sweeps.analysis.parameters import describe
from depthsweep.sweeps.domain import amendments
from depthsweep.sweeps.domain.amendments import Amendment


def in_words(change: Amendment) -> str:
    if change.key == amendments.STOPPED:
        return f"Trial {change.new} was stopped."
    if change.key == "try_first":
        return f"Added to try_first: {'; '.join(describe(point, 12) for point in change.new)}."
    if change.key == "auto_picked":
        return "auto went from a grid to an adaptive search."
    return _difference(change.key, change.old, change.new)


def _difference(key: str, old: Any, new: Any) -> str:
    """Of a section that has kept its keys, such as a range, only those whose values changed."""
    if isinstance(old, dict) and isinstance(new, dict) and old.keys() == new.keys():
        changed = (name for name in old if old[name] != new[name])
        return " ".join(_difference(f"{key}.{name}", old[name], new[name]) for name in changed)
    old, new = (json.dumps(value, ensure_ascii=False) for value in (old, new))
    return f"{key} went from {old} to {new}."
