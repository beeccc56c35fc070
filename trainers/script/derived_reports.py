"""Decides when a script's reports give a new value of a goal that has a `metric.expression`."""

from collections.abc import Sequence
from dataclasses import replace

from depthsweep.trainers.expression_goal import ExpressionGoal
from depthsweep.trainers.interface import Failed
from depthsweep.trainers.script.reports import MetricReport
from depthsweep.trainers.script.run import Rules, RunRecord


class DerivedReports:
    """The inputs may come on separate lines, and some only once. The one that first completes
    them ends each epoch, so that no value mixes this epoch's inputs with the last one's.
    """

    def __init__(self, run: RunRecord, rules: Rules) -> None:
        assert rules.goal
        assert rules.reading.expression
        self._run, self._goal, self._params = run, rules.goal, rules.params
        self._expression = ExpressionGoal(rules.reading.expression, rules.params)
        self.inputs = self._expression.inputs
        self._waiting: dict[str, float | None] = {}
        """The inputs that have come since the last value, each with the epoch of its first."""

    def with_goal(self, report: MetricReport) -> MetricReport:
        run, given = self._run, self._expression.inputs_in(report.values)
        report = replace(report, values={k: v for k, v in report.values.items() if k != self._goal})
        if not given or report.earlier_best:
            return report
        epoch = report.place(self._params).epoch
        # A whole epoch without the closing input shows that it was reported only once.
        is_overdue = any(self._waiting.setdefault(name, epoch) != epoch for name in given)
        if (value := self._expression.value(run.latest | given)) is None:
            return report
        if run.closing_input not in given:
            if run.closing_input and not (is_overdue and run.count <= 1):
                return report
            run.closing_input = next(iter(given))
        self._waiting.clear()
        return replace(report, values=report.values | {self._goal: value})

    def conclude(self, reported: Sequence[str]) -> None:
        values = self._run.recalled | self._run.latest
        if (value := self._expression.value(values)) is not None:
            self._run.latest[self._goal] = value
            self._run.sources.setdefault(self._goal, "metric.expression")
            return
        missing = [name for name in self.inputs if name not in self._expression.inputs_in(values)]
        parts = [f"the script never reported {', '.join(missing)}, which metric.expression needs"]
        parts += [f"it reported {', '.join(reported[:20])}"] if reported else []
        if slashed := next((name for name in reported if "/" in name), None):
            parts.append(f"write {slashed} as {slashed.replace('/', '_')}")
        raise Failed("; ".join(parts))
