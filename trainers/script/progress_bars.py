"""Finds progress bars, whose figures are old or unfinished values."""

import re

# Where a progress bar's figures begin: one with a total, and one without.
_BAR = re.compile(r".*(?:%\|[^\[\]]*+\[?|\[[\d:]+, +[\d.?]+\w*/\w+)")
_BAR_END = re.compile(r"(?:[^\[\]]|\[[^\[\]]*\])*+\](?!,)")
_KERAS_BAR = re.compile(r"[\s\x08]*(\d+)/(\w+) (?:\[[=>.]+\]|━).* - \w+: ")


def is_progress_bar(line: str) -> bool:
    return bool(_BAR.match(line)) or _is_unfinished_keras_bar(line)


def after_any_bar(line: str) -> str:
    """A print may follow a bar on its line."""
    if not (bar := _BAR.match(line)):
        return "" if _is_unfinished_keras_bar(line) else line
    end = _BAR_END.match(line, bar.end())
    return line[end.end() :] if end else ""


def _is_unfinished_keras_bar(line: str) -> bool:
    """Keras prints a full bar too before it validates, and then rubs it out."""
    bar = _KERAS_BAR.match(line)
    return bool(bar and (bar[1] != bar[2] or "ETA:" in line or line.endswith("\b")))
