"""Tells from what a script says whether another epoch will follow its newest."""

import re
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from depthsweep.trainers.interface import Outlook
from depthsweep.trainers.metric_words import is_held_out, normalize_metric_name
from depthsweep.trainers.script.reports import MetricReport, Place, is_position
from depthsweep.trainers.script.run import RunRecord

_TOTAL = re.compile(r"\bepoch[\s:#=\[]{1,9}\d+ ?(?:/|of) ?(\d+)", re.IGNORECASE)
_HEADING = re.compile(
    r"\W*(?:start(?:ing)? )?epoch[\s:#\[]{1,20}(\d+)(?: ?(?:/|of) ?\d+)?\W*", re.IGNORECASE
)
_GIVES_UP = re.compile(r"early.?stop|\bstopp(ing|ed)\b|\bconverged\b|\bpatience\b", re.IGNORECASE)
_EPOCHS = re.compile(r"(.*_)?((n|num|max|total|train)_?)?epochs")
_OTHER_EPOCHS = re.compile("warm|decay|freeze|frozen|min|patience|ppo|update|inner|local|every")
_VALUES_TO_SHOW_TRAINING = 3


class EpochWatch:
    """For one start of a script."""

    def __init__(self, run: RunRecord, params: Mapping[str, Any]) -> None:
        self._run = run
        lengths = [
            value
            for name, value in params.items()
            if type(value) is int
            and _EPOCHS.fullmatch(normalize_metric_name(name))
            and not _OTHER_EPOCHS.search(name)
        ]
        self._total: int | None = min(lengths, default=None)
        self.heading: int | None = None
        """The last epoch that had a line of its own."""
        self._label: int | None = None
        """The script's own number for its newest epoch."""
        self._since: dict[tuple[str, str], set[float]] = defaultdict(set)
        self._goes_on = self._is_ending = False

    @property
    def outlook(self) -> Outlook:
        if self._is_ending:
            return Outlook.ENDING
        if self._goes_on:
            return Outlook.GOES_ON
        label, total = self._label, self._total
        if label is None or total is None:
            return Outlook.UNKNOWN
        # It may count from 0, unless its number is ours.
        is_last = label + (label != self._run.count) >= total
        return Outlook.ENDING if is_last else Outlook.PLANS_MORE

    def hear_line(self, line: str) -> None:
        if "epoch" in line.lower():
            if total := _TOTAL.search(line):
                self._total = int(total[1][:18])
            if heading := _HEADING.fullmatch(line):
                self.heading = int(heading[1][:18])
                self._goes_on |= self._label is not None and self.heading > self._label
        self._is_ending |= bool(_GIVES_UP.search(line))

    def hear_epoch(self, place: Place) -> None:
        """The run has just ended one."""
        labels = [int(label) for label in (place.epoch, self.heading) if label is not None]
        label, run = max(labels, default=None), self._run
        run.numbered += label is not None and label != self._label
        run.by_epoch = 2 * run.numbered > run.count and (run.count > 1 or place.step is None)
        self._label, self._goes_on, self._is_ending = label, False, False
        self._since.clear()

    def hear_other(self, report: MetricReport) -> None:
        """A report that ends no epoch, before the run has it."""
        for name, value in report.values.items():
            if is_position(name):
                continue
            if report.final or (name not in self._run.sources and "test" in name.lower()):
                self._is_ending = True
            elif name in self._run.last and not is_held_out(name) and not self._goes_on:
                (values := self._since[report.source, name]).add(value)
                self._goes_on = len(values) >= _VALUES_TO_SHOW_TRAINING
