"""What one seed's run of a script has reported, sorted into epochs."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from depthsweep.trainers.interface import Diverged, Failed

MAX_EPOCHS = 100_000
MAX_METRICS = 100

Values = dict[str, float]


@dataclass
class Run:
    """Plain JSON values only, since checkpoints hold it as it stands."""

    epochs: list[Values] = field(default_factory=list)
    """Those that have ended and have not been taken yet."""
    count: int = 0
    pending: Values = field(default_factory=dict)
    latest: Values = field(default_factory=dict)
    labels: list[float] = field(default_factory=list)
    """The last two values of the script's own `epoch`."""
    resuming: bool = False
    done: bool = False

    def add(self, reported: Values, goal: str | None, params: Mapping[str, Any]) -> None:
        """A report that holds the goal ends an epoch. Parameters that are echoed are no results."""
        label = reported.get("epoch")
        values = {}
        for name, value in reported.items():
            if name != goal and (name == "epoch" or params.get(name) == value or math.isinf(value)):
                continue
            if not math.isfinite(value):
                raise Diverged(f"the script reported {name}={value}")
            if name == goal or name in self.latest or len(self.latest) < MAX_METRICS:
                values[name] = self.latest[name] = value
        if label is not None and self.labels:
            late = label == self.labels[-1] and goal not in values
            if late or (self.resuming and label <= self.labels[-1]):
                return
        self.pending |= values
        if goal in values or (goal is None and values):
            self._end_epoch(label)

    def _end_epoch(self, label: float | None) -> None:
        if label is not None and math.isfinite(label):
            stride = self.labels[1] - self.labels[0] if len(self.labels) == 2 else 1
            if self.resuming and self.labels and label == self.labels[-1] + 2 * stride:
                self.epochs.append({})  # It had saved that epoch, and not yet reported it.
            self.labels = [*self.labels[-1:], label]
        self.epochs.append(self.pending)
        self.pending, self.resuming = {}, False
        self.count += 1
        if self.count > MAX_EPOCHS:
            self.epochs.clear()
            raise Failed(
                f"the script flooded its output, reporting the metric more than {MAX_EPOCHS:,} "
                "times; report it once an epoch"
            )
