"""What was changed in a sweep by request, in words."""

import json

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
    old, new = (json.dumps(value, ensure_ascii=False) for value in (change.old, change.new))
    return f"{change.key} went from {old} to {new}."
