"""Takes in all that one run of a script says, on its channel and in print."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from depthsweep.trainers.interface import Context, Failed
from depthsweep.trainers.script.checks import RunCheck
from depthsweep.trainers.script.diagnosis import Diagnosis
from depthsweep.trainers.script.printed import Reader
from depthsweep.trainers.script.reports import PAIRS, PATTERN, Report, is_metric_name, rank
from depthsweep.trainers.script.run import MAX_METRICS, Rules, Run


class Listener:
    def __init__(
        self, run: Run, rules: Rules, context: Context, folder: Path, checks: Sequence[RunCheck]
    ) -> None:
        """`folder` is where the script works."""
        self._folder, self.checks = folder, checks
        self._run, self._rules, self._context = run, rules, context
        self._reader = Reader(rules.goal, context.reading.pattern)
        self._diagnosis = Diagnosis(rules.goal)
        self._phases: list[str] = []
        self._names: set[str] = set()
        self.command: str | None = None
        self.notes: dict[str, str] = {}
        """The parameters and tags that it gave to MLflow."""

    def hear_lines(self, lines: list[str]) -> None:
        self._context.log("\n".join(lines))
        for line in filter(None, lines):
            self._diagnosis.hear(line)
            for report in self._reader.read(line):
                self._add(report)
        # Of other printed text we cannot tell yet whether the goal will be taken from it.
        for source in {PATTERN, *([] if self._run.loggers or self._rules.by_pattern else [PAIRS])}:
            self._refuse_if_ambiguous(source)

    def hear_message(self, message: Mapping[str, Any]) -> None:
        for check in self.checks:
            check.hear_message(message)
        if "values" in message:
            values = {k: v for k, v in message["values"].items() if is_metric_name(k)}
            # Lightning renames what is logged both by step and by epoch.
            if (
                (goal := self._rules.goal)
                and message["source"] == "lightning"
                and f"{goal}_epoch" in values
            ):
                values[goal] = values.pop(f"{goal}_epoch")
            place = message.get("epoch"), message.get("step")
            self._add(Report(message["source"], values, *place, final=message["final"]))
        elif "phase" in message:
            self._phases = (
                [*self._phases, message["phase"]] if message["phase"] else self._phases[:-1]
            )
        elif "logger" in message and message["logger"] not in self._run.loggers:
            self._run.loggers.append(message["logger"])
        elif "notes" in message and len(self.notes) < MAX_METRICS:
            self.notes |= {name: text[:500] for name, text in message["notes"].items()}

    def _add(self, report: Report) -> None:
        if "sanity_check" in self._phases:
            return
        if len(self._names) < MAX_METRICS:
            self._names |= report.values.keys() - {"epoch", *self._rules.params}
        report = replace(report, final=True) if self._phases else report
        for check in self.checks:
            check.hear_report(report)
        if step := self._run.add(report, self._rules):
            self._context.log_step(*step)

    def _refuse_if_ambiguous(self, source: str) -> None:
        goal, line = self._rules.goal, self._reader.ambiguous.get(source)
        if goal and line and rank(source) >= rank(self._run.sources.get(goal, source)):
            advice = "set metric.pattern to match only the one that counts"
            raise Failed(f"the line {line!r} gives {goal} more than one value; {advice}")

    def conclude(self, status: int) -> None:
        """Raises `Failed` unless the script has ended well, with a result."""
        if status:
            raise Failed(self._diagnosis.ending(status))
        for source in self._reader.ambiguous:
            self._refuse_if_ambiguous(source)
        if self._rules.goal and self._rules.goal not in self._run.result(self._rules):
            names = sorted(self._names - {self._rules.goal})
            raise Failed(self._diagnosis.no_goal(names, self._rules.by_pattern))
        for check in self.checks:
            check.conclude()
