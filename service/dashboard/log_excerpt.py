"""The part of a log that a page shows: its end, or the lines around the failure's traceback."""

import re
from typing import NamedTuple

from depthsweep.sweeps.driver.job_log import latest_start

_MOST_CHARACTERS, _LEAD_CHARACTERS = 100_000, 20_000
_MOST_LINES_AFTER = 200
"""A traceback that the reason does not quote was probably caught, if more than this follows it."""
_COLOUR_CODE = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")
_TRACEBACK = re.compile(r"Traceback \(most recent call last\)")
_EXCEPTION = re.compile(r"^(?:\[rank ?\d+\]:? )*((?:[\w<>]+\.)*_?[A-Z]\w*(?:: .*)?)$", re.MULTILINE)
_QUOTED_CHARACTERS = 100


class Excerpt(NamedTuple):
    before: str
    traceback: str = ""
    after: str = ""
    is_cut: bool = False


def excerpt(log: bytes, failure: str | None = None) -> Excerpt:
    """`failure` is the reason for which the job failed or diverged, if it did."""
    text = _COLOUR_CODE.sub("", log.decode(errors="replace"))
    if not (failure and (span := _traceback(text, failure))):
        return Excerpt(text[-_MOST_CHARACTERS:], is_cut=len(text) > _MOST_CHARACTERS)
    start, end = span
    first = max(0, min(start - _LEAD_CHARACTERS, len(text) - _MOST_CHARACTERS))
    last = max(end, first + _MOST_CHARACTERS)
    is_cut = first > 0 or last < len(text)
    return Excerpt(text[first:start], text[start:end], text[end:last], is_cut)


def _traceback(text: str, failure: str) -> tuple[int, int] | None:
    """The last one that the reason quotes, as torchrun's own follows the one that matters.

    Those from before the job's latest start are of an earlier attempt.
    """
    heads = _TRACEBACK.finditer(text, latest_start(text))
    starts = [text.rfind("\n", 0, head.start()) + 1 for head in heads]
    spans = []
    for start, limit in zip(starts, [*starts[1:], len(text)], strict=False):
        exception = _EXCEPTION.search(text, start, limit)
        is_quoted = bool(exception and exception[1][:_QUOTED_CHARACTERS].strip() in failure)
        spans.append((is_quoted, start, exception.end() if exception else limit))
    if not spans:
        return None
    is_quoted, start, end = max(spans)
    return (start, end) if is_quoted or text.count("\n", end) <= _MOST_LINES_AFTER else None
