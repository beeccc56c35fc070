"""Finds the fold that a printed line is of."""

import re

_FOLD = re.compile(r"(?<![\w/-])fold['\"]?[\s:=#\[]{0,9}(\d{1,4})(?!\.?\d|\w)", re.IGNORECASE)
_FIGURES = re.compile(r"\S*\d\S*|\W")
_MOST_FORMS = 1000


class PrintedFolds:
    """For one start of a script. A heading such as `=== Fold 2 ===` holds for the lines below."""

    def __init__(self) -> None:
        self._heading: float | None = None
        self._has_headings: bool | None = None
        """Not if the goal comes before any fold does, since each fold may be named at its end."""
        self._first: float | None = None
        self._forms: set[str] = set()

    def fold_of(self, line: str, *, has_goal: bool) -> float | None:
        if match := _FOLD.search(line):
            self._heading = float(match[1])
        if has_goal and self._has_headings is None:
            self._has_headings, self._first = self._heading is not None, self._heading
        if not self._has_headings or not has_goal:
            return match and float(match[1])
        # A line unlike any of the first fold's sums them all up, unless it is an epoch's.
        form = _FIGURES.sub("", line)
        if self._heading == self._first and len(self._forms) < _MOST_FORMS:
            self._forms.add(form)
        return self._heading if match or form in self._forms or "epoch" in form.lower() else None
