"""One replicate's best epoch so far, for `metric.summary: best`."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class BestEpoch:
    """Plain JSON values only, since checkpoints hold it."""

    metrics: dict[str, float] = field(default_factory=dict)
    counts: dict[str, int] = field(default_factory=dict)
    """In how many epochs each name was reported."""

    def after(self, epoch: Mapping[str, float], goal: str, direction: str) -> "BestEpoch":
        """The earlier of two equals stays."""
        sign = -1 if direction == "maximize" else 1
        better = goal in epoch and (
            not self.metrics or sign * epoch[goal] < sign * self.metrics[goal]
        )
        counts = self.counts | {name: self.counts.get(name, 0) + 1 for name in epoch}
        return BestEpoch(dict(epoch) if better else self.metrics, counts)

    def laid_over(self, final: Mapping[str, float]) -> dict[str, float]:
        """Of the final values, only those stay that do not change by epoch, such as a test's."""
        return {k: v for k, v in final.items() if self.counts.get(k, 0) <= 1} | self.metrics
