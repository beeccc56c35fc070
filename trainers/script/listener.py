"""Takes in all that one run of a script says, on its channel, in print and in its metric file."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from depthsweep.trainers.interface import Context, Crowded, Diverged, Failed, Outlook
from depthsweep.trainers.memory import suggests_full_gpu
from depthsweep.trainers.script.checks import RunCheck
from depthsweep.trainers.script.derived_reports import DerivedReports
from depthsweep.trainers.script.diagnosis import Diagnosis
from depthsweep.trainers.script.echoes import EchoFilter
from depthsweep.trainers.script.folds import hear_fold
from depthsweep.trainers.script.logged_steps import LoggedSteps
from depthsweep.trainers.script.logger_runs import LoggerRuns
from depthsweep.trainers.script.metric_file import MetricFile
from depthsweep.trainers.script.outlook import EpochWatch
from depthsweep.trainers.script.printed import Reader, without_colour
from depthsweep.trainers.script.reports import (
    PAIRS,
    PATTERN,
    TEXT,
    MetricReport,
    is_metric_name,
    is_printed,
    rank,
)
from depthsweep.trainers.script.run import MAX_METRICS, Rules, RunRecord
from depthsweep.trainers.script.unread_lines import UnreadLines


class Listener:
    def __init__(
        self,
        run: RunRecord,
        rules: Rules,
        context: Context,
        folder: Path,
        checks: Sequence[RunCheck],
        restored: Iterable[str] = (),
    ) -> None:
        """`folder` is where the script works. An earlier start wrote the `restored` files."""
        self.checks = checks
        self._run, self._context = run, context
        reading, goal = rules.reading, rules.goal
        self._derived = DerivedReports(run, rules) if reading.expression and goal else None
        inputs = self._derived.inputs if self._derived else []
        self._goals = inputs or list(filter(None, [goal]))
        """The names to look for: the goal, or what it is worked out from."""
        needed = (*reading.needed, *inputs, *filter(None, [reading.step]))
        self._rules = rules._replace(reading=replace(reading, needed=needed))
        self._reader = Reader(goal, reading.pattern, inputs, needed)
        self._echoes = EchoFilter(rules.params, {*self._goals, *needed})
        known = [*run.extremes, *run.recent.values]
        printed = [] if rules.only_source else self._goals
        self._lines = {name: UnreadLines(name, known) for name in printed}
        self._file = None
        if reading.file:
            self._file = MetricFile(folder, reading.file, self._goals, needed, restored)
        self._logger_runs = LoggerRuns(run, self._rules)
        self._epochs = EpochWatch(run, rules.params)
        self._steps = LoggedSteps(run, context.log_step)
        context.log_epoch_end(run.count, None)  # A checkpoint may hold epochs not yet taken.
        self._diagnosis = Diagnosis(next(iter(self._goals), None))
        self._phases: list[str] = []
        self._names: set[str] = set()
        self.command: str | None = None
        self.notes: dict[str, str] = {}
        """The parameters and tags that it gave to MLflow."""

    @property
    def outlook(self) -> Outlook:
        return self._epochs.outlook

    def hear_lines(self, lines: list[str]) -> None:
        self._context.log(text := "\n".join(lines))
        # At once, since a script that catches the error may skip batches and still give a result.
        if self._context.may_claim_whole_gpu and suggests_full_gpu(text):
            raise Crowded
        for line in map(without_colour, filter(None, lines)):
            self._diagnosis.hear(line)
            reports = self._reader.read(line)
            if "sanity_check" not in self._phases:
                self._hear_printed(line, reports)
            self._epochs.hear_line(line)
        # Of other printed text we cannot tell yet whether the goal will be taken from it.
        is_all_printed = not (self._run.loggers or self._rules.only_source)
        self._refuse_if_ambiguous({PATTERN, PAIRS} if is_all_printed else {PATTERN})
        if is_all_printed:
            self._refuse_if_unread()

    def _hear_printed(self, line: str, reports: list[MetricReport]) -> None:
        for name, lines in self._lines.items():
            due = lines.hear_line(line, self._reader.text, reports)
            for report in (
                heard for heard in reports if name in heard.values and not heard.earlier_best
            ):
                if report.source == TEXT and self._run.epoch_source == PAIRS and not self._derived:
                    due += lines.hear_other_form(line, report)
                else:
                    due += lines.hear_value(report.values[name])
            self._add_all(due)
        for report, results in zip(reports, self._echoes.results(line, reports), strict=True):
            self._add(results, as_said=report)

    def hear_message(self, message: Mapping[str, Any]) -> None:
        for check in self.checks:
            check.hear_message(message)
        self._logger_runs.hear_message(message)
        if "values" in message:
            values = {k: v for k, v in message["values"].items() if is_metric_name(k)}
            # Lightning renames what is logged both by step and by epoch.
            for goal in self._goals if message["source"] == "lightning" else ():
                if f"{goal}_epoch" in values:
                    values[goal] = values.pop(f"{goal}_epoch")
            place = message.get("epoch"), message.get("step")
            self._add_all([MetricReport(message["source"], values, *place, final=message["final"])])
        elif "phase" in message:
            self._phases = (
                [*self._phases, message["phase"]] if message["phase"] else self._phases[:-1]
            )
        elif "logger" in message and message["logger"] not in self._run.loggers:
            self._run.loggers.append(message["logger"])
        elif "notes" in message and len(self.notes) < MAX_METRICS:
            self.notes |= {name: text[:500] for name, text in message["notes"].items()}

    def read_file(self, *, at_once: bool = False) -> None:
        """Hear what is new in `metric.file`, unless that has only just been looked at."""
        if self._file:
            self._add_all(self._file.news(at_once=at_once))

    def _add_all(self, reports: Iterable[MetricReport]) -> None:
        for report in reports:
            self._add(report, as_said=report)

    def _add(self, report: MetricReport, as_said: MetricReport) -> None:
        """The checks are told of echoed settings too."""
        if "sanity_check" in self._phases:
            return
        run, rules = self._run, self._rules
        if len(self._names) < MAX_METRICS:
            self._names |= as_said.values.keys() - {"epoch", *rules.params}
        report = replace(report, final=True) if self._phases else report
        report = self._derived.with_goal(report) if self._derived else report
        if as_said is not report:
            as_said = replace(report, values=as_said.values | report.values)
        for check in self.checks:
            check.hear_report(as_said)
        if rules.goal not in report.values:
            self._epochs.hear_other(report)
        else:
            self._echoes.is_training = True
            self._logger_runs.hear_goal(report)
            heading = self._epochs.heading
            if rules.reading.step == "epoch" and is_printed(report.source) and heading is not None:
                run.latest["epoch"] = heading
        hear_fold(run, rules, report)
        count, step = run.count, run.add(report, rules)
        place = report.place(rules.params)
        own_step = None if place.step is None or run.constant_step else int(place.step)
        if step:
            self._steps.hear_step(*step, is_numbered=step[0] == own_step)
        if run.count > count:
            self._epochs.hear_epoch(place)
            self._steps.hear_epoch(report, own_step)
            self._context.log_epoch_end(run.count, own_step)

    def _refuse_if_ambiguous(self, sources: set[str]) -> None:
        for (goal, source), line in self._reader.ambiguous.items():
            if source in sources and rank(source) >= rank(self._run.sources.get(goal, source)):
                advice = "set metric.pattern to match only the one that counts"
                raise Failed(f"the line {line!r} gives {goal} more than one value; {advice}")

    def _refuse_if_unread(self) -> None:
        for name, lines in self._lines.items():
            if lines.unread and is_printed(self._run.sources.get(name, "")):
                raise Failed(
                    f"the line {lines.unread.strip()[:200]!r} has {name} and a number, but cannot "
                    f"be read as its value; print {name}=NUMBER, or set metric.pattern to match "
                    "only the lines that count"
                )

    def _add_closing_results(self) -> None:
        for name in self._goals:
            value, source = self._reader.qualifiers(name).result, self._run.sources.get(name, "")
            if value is not None and is_printed(source):
                self._add_all([MetricReport(source, {name: value}, final=True)])

    def _refuse_if_in_doubt(self) -> None:
        for name in self._goals:
            line = self._reader.qualifiers(name).doubt
            if line and is_printed(self._run.sources.get(name, "")):
                raise Failed(
                    f"the script prints {name} after different words, as in the line {line!r}; "
                    "put the words in metric.name, or set metric.pattern to match only the lines "
                    "that count"
                )

    def _diverge_if_it_says_so(self) -> None:
        for name, lines in self._lines.items():
            if lines.diverged and is_printed(self._run.sources.get(name, TEXT)):
                raise Diverged(f"the script printed {lines.diverged.strip()[:200]!r}")

    def conclude(self, status: int) -> None:
        """Raises `Failed` unless the script has ended well, with a result."""
        self._diverge_if_it_says_so()
        if status:
            self.read_file(at_once=True)
            raise Failed(self._diagnosis.ending(status))
        self._add_all([report for lines in self._lines.values() for report in lines.settle()])
        self._add_closing_results()
        self._add_all(self._file.news(has_ended=True) if self._file else ())
        if how := self._logger_runs.conclude():
            raise Failed(self._diagnosis.marked_as_failed(how))
        self._refuse_if_ambiguous({PATTERN, PAIRS, TEXT})
        self._refuse_if_unread()
        self._refuse_if_in_doubt()
        names = sorted(self._names - {self._rules.goal})
        if self._derived:
            self._derived.conclude(names)
        result, step = self._run.result(self._rules), self._rules.reading.step
        if (goal := self._rules.goal) and goal not in result:
            if self._file:
                raise Failed(self._file.why_no_goal(goal))
            raise Failed(self._diagnosis.no_goal(names, self._rules.only_source == PATTERN))
        if step and step not in result:
            others = f"; it reported {', '.join(names[:20])}" if names else ""
            raise Failed(f"the script never reported {step!r}, which metric.step names{others}")
        for check in self.checks:
            check.conclude()
