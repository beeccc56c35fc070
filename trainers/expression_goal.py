"""Works a goal out from a run's other metrics, for `metric.expression`."""

import math
from collections.abc import Mapping
from typing import Any

from depthsweep.trainers.interface import Diverged, Failed, Metrics
from depthsweep.trainers.metric_reading import Expression
from depthsweep.trainers.metric_words import normalize_metric_name


def _numbers(params: Mapping[str, Any], prefix: str = "") -> dict[str, float]:
    found: dict[str, float] = {}
    for name, value in params.items():
        if isinstance(value, Mapping):
            found |= _numbers(value, f"{prefix}{name}.")
        elif isinstance(value, int | float):
            found[prefix + name] = value
    return found


class ExpressionGoal:
    """`val_acc` in the expression stands for `val/acc` too, which a formula could not hold."""

    def __init__(self, expression: Expression, params: Mapping[str, Any]) -> None:
        self._expression = expression
        self._constants = {k: v for k, v in _numbers(params).items() if k in expression.names}
        self.inputs = sorted(expression.names - self._constants.keys())
        """The metrics that it needs."""

    def inputs_in(self, values: Mapping[str, float]) -> dict[str, float]:
        normalized = {normalize_metric_name(name): value for name, value in values.items()}
        found = {
            name: values.get(name, normalized.get(normalize_metric_name(name)))
            for name in self.inputs
        }
        return {name: value for name, value in found.items() if value is not None}

    def value(self, values: Mapping[str, float]) -> float | None:
        """None while an input is missing."""
        inputs = self.inputs_in(values)
        for name, value in inputs.items():
            if not math.isfinite(value):
                raise Diverged(f"{name}, which metric.expression needs, is {value}")
        if len(inputs) < len(self.inputs):
            return None
        try:
            return float(self._expression.value(self._constants | inputs))
        except (ValueError, TypeError) as error:
            raise Failed(f"metric.expression {error}") from None

    def added_to(self, metrics: Metrics, goal: str, details: Mapping[str, Any]) -> Metrics:
        """For a trainer, among whose details is its `model_size`."""
        found = []
        for place in range(max(map(len, metrics.values()), default=0)):
            of_replicate = {
                name: values[place] for name, values in metrics.items() if place < len(values)
            }
            if (value := self.value(_numbers(details) | of_replicate)) is None:
                break
            found.append(value)
        return metrics | {goal: found} if found else metrics
