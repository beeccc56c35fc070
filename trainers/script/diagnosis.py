"""Says why a script failed or gave no result, from what it printed."""

import re
import signal
from collections.abc import Collection

from depthsweep.trainers.error_text import did_you_mean
from depthsweep.trainers.metric_words import normalize_metric_name
from depthsweep.trainers.script.printed import without_colour
from depthsweep.trainers.script.progress_bars import is_progress_bar

_RANK = re.compile(r"^\[rank\d+\]: ?")
_LINES_AFTER_AN_EXCEPTION = 30
_BOX_TOP = re.compile(r"\s*(?:[╭┌┏╔]|\+-[-+]* \w)")
_BOX_BOTTOM = re.compile(r"\s*(?:[╰└┗╚]|\+-[-+]*\s*$)")
_BOX_SIDES = "│┃║|"
_FRAME = " \t─━═-+=*#╭╮┌┐┏┓╔╗" + _BOX_SIDES
_TRACEBACK = "Traceback (most recent call last)"
_ERROR = re.compile(r"(?:\S+: )?(?:error|fatal)\b[: ]+[^\W\d]", re.IGNORECASE)
_HINT = re.compile(r"--help|HYDRA_FULL_ERROR|^usage:|\s-h\b", re.IGNORECASE)


class Diagnosis:
    def __init__(self, goal: str | None) -> None:
        self._goal = goal or ""
        self._name = normalize_metric_name(self._goal)
        self._word = max(self._name.split("_"), key=len)
        self._last_line = self._exception = self._error = self._nearest = ""
        self._in_traceback, self._lines_since, self._nearness = False, 0, 0
        self._box: list[str] | None = None

    def hear(self, line: str) -> None:
        if not (line := without_colour(line)).strip():
            return
        if message := self._unboxed(line):
            self._hear_message(message)
        if self._word and self._word in line.lower():
            nearness = (
                1
                + 2 * (self._name in normalize_metric_name(line[:1000]))
                + any(map(str.isdigit, line))
            )
            if nearness >= self._nearness:
                self._nearest, self._nearness = line, nearness

    def _unboxed(self, line: str) -> str:
        """The text of a box, as rich, typer and tyro draw one, counts as one line at its end."""
        if self._box is not None and line.lstrip()[0] in _BOX_SIDES:
            self._box = [*self._box[:20], line.strip(f" \t{_BOX_SIDES}")]
            return ""
        box, self._box = self._box, None
        if box is not None and _BOX_BOTTOM.match(line):
            title, *rows = box
            rows = [row for row in rows if row.strip(_FRAME)]
            said = [*rows[:1], *(row for row in rows[1:] if not _HINT.search(row))]
            return _TRACEBACK if _TRACEBACK in title else " ".join(said) or title
        if _BOX_TOP.match(line):
            self._box = [line.strip(_FRAME)]
            return ""
        return line if any(map(str.isalnum, line)) else ""

    def _hear_message(self, line: str) -> None:
        self._last_line, line = line, _RANK.sub("", line)
        self._lines_since += 1
        if line.startswith(_TRACEBACK):
            self._in_traceback = True
        elif self._in_traceback and line[:1].strip():
            self._in_traceback, self._lines_since = False, 0
            if "ChildFailedError" not in line or not self._exception:  # torchrun's says nothing.
                self._exception = line
        elif _ERROR.match(line):
            self._error = line
        elif self._error and _HINT.search(line):  # A parser follows its error with help.
            self._exception, self._error, self._lines_since = self._error, "", 0

    def ending(self, status: int) -> str:
        recent = self._exception and self._lines_since <= _LINES_AFTER_AN_EXCEPTION
        cause = _quotable(self._exception if recent and status > 0 else self._last_line)
        how = f"exited with status {status}"
        if status < 0:
            hint = ", perhaps out of memory" if -status == signal.SIGKILL else ""
            how = f"was ended by signal {-status} ({signal.strsignal(-status)}){hint}"
        return f"the script {how}" + (f": {cause}" if cause else "")

    def marked_as_failed(self, how: str) -> str:
        """For a script that has caught its error, and told its logger."""
        cause = _quotable(self._exception or self._error)
        return f"the script ended its run with {how}" + (f": {cause}" if cause else "")

    def no_goal(self, names: Collection[str], by_pattern: bool) -> str:
        parts = [f"the script never reported the metric {self._goal!r}"]
        if names:
            more = f" and {len(names) - 20} more" if len(names) > 20 else ""
            parts.append(f"it reported {', '.join(list(names)[:20])}{more}")
        if self._nearest:
            parts.append(f"the nearest line is '{_quotable(self._nearest)}'")
        return "; ".join([*parts, self._advice(names, by_pattern)])

    def _advice(self, names: Collection[str], by_pattern: bool) -> str:
        if by_pattern:
            return "metric.pattern matched no line"
        if self._nearness >= 3 and is_progress_bar(self._nearest):
            return "a progress bar repeats old values, so print it on a line of its own"
        if self._nearness >= 3 and re.search(r"[=:] *\d+,\d", self._nearest):
            return "write the number with a decimal point, and with no comma"
        if close := did_you_mean(self._goal, names):
            return f"for metric.name, {close}"
        return f"print a line such as {self._goal}=0.5, or set metric.pattern"


def _quotable(line: str) -> str:
    return "".join(filter(str.isprintable, line.replace("\t", " ").strip()[:300]))
