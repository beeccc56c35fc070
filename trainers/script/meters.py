"""Reads `Loss 0.91 (0.55)`: a batch's value and the average so far, or a mean and its deviation."""

import re
from dataclasses import replace

from depthsweep.trainers.metric_words import SPLITS
from depthsweep.trainers.script.reports import MetricReport, alike

_IN_BRACKETS = re.compile(r" *\( *(\d+\.\d+(?:e[-+]?\d+)?|nan|inf)(%?) *\)", re.IGNORECASE)
_BATCH_COUNTER = re.compile(
    # After a split or an epoch's number, since `Epoch [3/10]` and `Fold [3/10]` count no batches.
    rf"(?:(?:\b(?:{SPLITS})\b(?: \(\w+\))?|\d\]|\bepoch\W{{1,9}}[\d/]{{1,20}})[\s\d:,|]{{0,20}}"
    r"(?:step[\s:]*\[?|[\[(])|\b(?:batch|iter|iteration|it)[\s:\[]{1,9})\s{0,9}(\d+) ?/ *(\d+)",
    re.IGNORECASE,
)
_IS_A_MEAN = re.compile(r"(?<![a-z])(?:mean|avg|average|std?|sd|stdev|cv)(?![a-z])", re.IGNORECASE)
_MOST_REMEMBERED = 1000


class Meters:
    """For one start of a script."""

    def __init__(self) -> None:
        self._names: set[str] = set()
        """Those that have stood on a batch's line."""
        self._batch: float | None = None
        """Of the goal's last line, if that gave an average so far."""
        self._epoch: float | None = None

    def values(self, line: str, pair: re.Match[str], name: str) -> tuple[list[float], bool]:
        """What the pair may mean, and whether that is an average so far."""
        text = pair[pair.lastindex or 0]
        first, found = float(text), _IN_BRACKETS.match(line, pair.end())
        if not found or "." not in text or bool(found[2]) != pair[0].endswith("%"):
            return [first], False
        second = float(found[1])
        if _BATCH_COUNTER.search(line):
            if len(self._names) < _MOST_REMEMBERED:
                self._names.add(name)
            return [second], True
        if _IS_A_MEAN.search(line) or alike(100 * first, second):
            return [first], False
        if name in self._names:
            return [second], True
        return ([first] if "=" in pair[0] else [second, first]), False

    def in_its_pass(self, line: str, report: MetricReport, *, is_running: bool) -> MetricReport:
        """The goal's averages of one pass over the data make one epoch, which has the last."""
        counter = _BATCH_COUNTER.search(line) if is_running else None
        before, self._batch = self._batch, counter and float(counter[1])
        if not is_running:
            return report
        epoch, self._epoch = self._epoch, report.epoch
        goes_on = before is not None and (
            self._batch is None or (self._batch > before and epoch == report.epoch)
        )
        is_unfinished = bool(counter and float(counter[1]) < float(counter[2]))
        return replace(report, step=None, replaces=goes_on, provisional=is_unfinished)
