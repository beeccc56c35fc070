"""What can be done with a sweep, or learnt from it, unless its kind of study rules that out."""

from enum import StrEnum


class Capability(StrEnum):
    TRAINING = "training"
    """Running anything: a retry, a replay, or a copy of the sweep."""
    STEERING = "steering"
    """New ranges and added points, and so the advice to widen a range."""
    ADDED_SEEDS = "added seeds"
    ADDED_CONFIRMATION = "added confirmation"
    RESTART = "restart"
    """Going on after the sweep was cancelled."""
    RANKING = "ranking"
    """All trials compete with each other, so that each can be tested against the best."""
    EFFECTS = "effects"
    IMPORTANCE = "importance"
    CURVES = "curves"
    """Plots of results against the values of parameters."""
    WARM_START = "warm start"
    """Its trials can guide another sweep's search."""


NEEDED_TO_CHANGE = {
    "parameters": Capability.STEERING,
    "try_first": Capability.STEERING,
    "seeds": Capability.ADDED_SEEDS,
    "confirm": Capability.ADDED_CONFIRMATION,
}
"""By the key of the spec that a request changes."""
