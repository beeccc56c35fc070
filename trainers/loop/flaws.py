"""Tells a classifier that has learnt nothing, though all its numbers are finite."""

import math
from collections.abc import Mapping

from torch import Tensor

_NEAR_CHANCE = 0.95
_EXPLODED = 20
"""Times the loss of an even guess."""


def flaw(results: Mapping[str, float], labels: Tensor, classes: int) -> str | None:
    """From one replicate's results on the training set, whose `labels` these are."""
    error, loss = results["train_error"], results["train_loss"]
    chance = 100 * (1 - int(labels.bincount().max()) / len(labels))
    signs = {
        "learnt nothing": error >= _NEAR_CHANCE * chance > 0,
        "exploded": loss > _EXPLODED * math.log(max(2, classes)),
    }
    if not (what := " and ".join(sign for sign, seen in signs.items() if seen)):
        return None
    return (
        f"it {what}: train_loss is {loss:.3g}, and train_error {error:.3g} (chance is {chance:.3g})"
    )
