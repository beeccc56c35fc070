"""Which text a script takes for null, where an option can give it only text."""

from __future__ import annotations

import re
from collections.abc import Sequence

from .handover import handover
from .options import Option

_QUOTED = r"""["'](none|null)["']"""
TESTS_FOR_IT = (
    rf"(?:[=!]=|\bcase\b|\bin *[\[({{].*|(?-i:\b[A-Z_]{{3,}}) = .*) *{_QUOTED}"
    rf"|{_QUOTED} *(?::|[=!]=|in\b)|(?<![\w.])eval\(|literal_eval\("
)
"""Lines of code that may. `reduction="none"` does not."""


def with_null_text(options: Sequence[Option]) -> list[Option]:
    return [option._replace(null_text=_null_text(option, options)) for option in options]


def _null_text(option: Option, options: Sequence[Option]) -> str | None:
    listed = [option.default, *(() if isinstance(option.choices, range) else option.choices)]
    for text in listed:
        if isinstance(text, str) and text.lower() in ("none", "null"):
            return text
    lines = handover().null_tests
    naming = [line for line in lines if _names(line, option)]
    general = [line for line in lines if not any(_names(line, option) for option in options)]
    for line in (*naming, *general):
        if found := re.search(_QUOTED, line, re.IGNORECASE):
            return found[1]
    return "None" if naming else None  # It is evaluated.


def _names(line: str, option: Option) -> bool:
    return bool(re.search(rf"""[."']{re.escape(option.dest)}\b""", line))
