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
    unlabelled: bool = False
    """Whether the last epoch ended without one."""
    resuming: bool = False
    done: bool = False

    def add(self, reported: Values, goal: str | None, params: Mapping[str, Any]) -> None:
        """A report that holds the goal ends an epoch. Parameters that are echoed are no results."""
        label = reported.get("epoch")
        echo = goal is not None and self._echoes(reported.get(goal), self.latest.get(goal), label)
        values = {}
        for name, value in reported.items():
            if name != goal and (name == "epoch" or params.get(name) == value or math.isinf(value)):
                continue
            if name == goal and echo:
                continue
            if not math.isfinite(value):
                raise Diverged(f"the script reported {name}={value}")
            if name == goal or name in self.latest or len(self.latest) < MAX_METRICS:
                values[name] = self.latest[name] = value
        if self._has_ended(label, goal in values):
            return
        if echo:
            self._note(label)
            return
        self.pending |= values
        if goal in values or (goal is None and values):
            self._end_epoch(label)

    def _echoes(self, value: float | None, last: float | None, label: float | None) -> bool:
        """Whether this is the last epoch's goal again, as in `New best! val_loss=0.5`."""
        if value is None or last is None or not _alike(value, last):
            return False
        if label is None:
            return bool(self.labels) and not self.unlabelled
        return self.unlabelled or label in self.labels[-1:]

    def _has_ended(self, label: float | None, holds_goal: bool) -> bool:
        """Whether a report is of an epoch that is in the history already."""
        if not self.labels:
            return False
        if label is None:
            return self.resuming and holds_goal and not self.unlabelled
        late = label == self.labels[-1] and not holds_goal
        return late or (self.resuming and label <= self.labels[-1])

    def _note(self, label: float | None) -> None:
        if label is not None and math.isfinite(label):
            self.labels, self.unlabelled = [*self.labels[-1:], label], False

    def _end_epoch(self, label: float | None) -> None:
        if label is not None:
            stride = self.labels[1] - self.labels[0] if len(self.labels) == 2 else 1
            if self.resuming and self.labels and label == self.labels[-1] + 2 * stride:
                self.epochs.append({})  # It had saved that epoch, and not yet reported it.
        self.unlabelled = True
        self._note(label)
        self.epochs.append(self.pending)
        self.pending, self.resuming = {}, False
        self.count += 1
        if self.count > MAX_EPOCHS:
            self.epochs.clear()
            raise Failed(
                f"the script flooded its output, reporting the metric more than {MAX_EPOCHS:,} "
                "times; report it once an epoch"
            )


def _alike(one: float, other: float) -> bool:
    """Equal, or printed with fewer decimals."""
    return one == other or any(
        round(one, places) == other or round(other, places) == one for places in range(3, 9)
    )
