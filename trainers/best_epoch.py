"""One replicate's best epoch so far, for `metric.summary: best`."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from depthsweep.trainers.metric_words import is_held_out


@dataclass(frozen=True)
class BestEpoch:
    """Plain JSON values only, since checkpoints hold it."""

    metrics: dict[str, float] = field(default_factory=dict)
    counts: dict[str, int] = field(default_factory=dict)
    """In how many epochs each name was reported."""

    def is_beaten_by(self, epoch: Mapping[str, float], goal: str, direction: str) -> bool:
        """The earlier of two equals stays."""
        sign = -1 if direction == "maximize" else 1
        return goal in epoch and (
            not self.metrics or sign * epoch[goal] < sign * self.metrics[goal]
        )

    def after(self, epoch: Mapping[str, float], goal: str, direction: str) -> "BestEpoch":
        better = self.is_beaten_by(epoch, goal, direction)
        counts = self.counts | {name: self.counts.get(name, 0) + 1 for name in epoch}
        return BestEpoch(dict(epoch) if better else self.metrics, counts)

    def laid_over(self, final: Mapping[str, float]) -> dict[str, float]:
        """Of the final values, only those stay that do not change by epoch, such as a test's."""
        return {k: v for k, v in final.items() if self.counts.get(k, 0) <= 1} | self.metrics

    def of_other_epochs(self, result: Mapping[str, float], last: Mapping[str, float]) -> list[str]:
        """The result's held-out metrics that this epoch did not measure, unless it is the last."""
        if not self.metrics or self.metrics == last:
            return []
        return [name for name in result if name not in self.metrics and is_held_out(name)]
