"""Passes on a script's steps, with those values of theirs that came in one report with the goal.

Such a report ends an epoch and is no step, but a loss that is logged for each batch must not
lack the batches at which the script also validated.
"""

from collections.abc import Callable, Mapping

from depthsweep.trainers.script.reports import LOGGED, MetricReport, Values, rank
from depthsweep.trainers.script.run import RunRecord


class LoggedSteps:
    def __init__(self, run: RunRecord, log_step: Callable[[int, Mapping[str, float]], None]):
        self._run, self._log_step = run, log_step
        self._last: dict[str, int | None] = {}
        """For each name that has been in a step, that step if the script numbered it."""
        self._first: tuple[int | None, Values] = None, {}
        """The first epoch's report, which may come before any step shows what belongs to one."""

    def hear_step(self, step: int, values: Values, *, is_numbered: bool) -> None:
        at, first = self._first
        new = (first.keys() & values.keys()) - self._last.keys()
        if new and is_numbered == (at is not None) and (at or 0) < step:
            self._log_step(at or 0, {name: first[name] for name in new})
        self._last |= dict.fromkeys(values, step if is_numbered else None)
        self._log_step(step, values)

    def hear_epoch(self, report: MetricReport, step: int | None) -> None:
        """`step` is the script's own, if it gave one."""
        if step is None and rank(report.source) != LOGGED:  # A printed line may be an epoch's mean.
            return
        run = self._run
        own = {k: v for k, v in report.values.items() if run.sources.get(k) == report.source}
        if run.count == 1:
            self._first = step, own
        if values := {name: value for name, value in own.items() if self._goes_on(name, step)}:
            run.steps += 1
            self._last |= dict.fromkeys(values, step)
            self._log_step(run.steps if step is None else step, values)

    def _goes_on(self, name: str, step: int | None) -> bool:
        """Whether the name has steps that are numbered alike, and that end before this one."""
        if name not in self._last:
            return False
        last = self._last[name]
        return last is step if last is None or step is None else last < step
