"""Results as rows, written as CSV or LaTeX in which users' text stays text."""

import csv
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from depthsweep.sweeps.analysis.curves import Curve
from depthsweep.sweeps.analysis.parameters import is_number, show
from depthsweep.sweeps.analysis.summary import Interval

_TEX = {char: "\\" + char for char in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    # At the start of a row, LaTeX would take these as arguments of the line break before.
    "[": "{[}",
    "*": "{*}",
}


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[Any]]
    """JSON values. None is an empty cell."""

    def csv(self) -> bytes:
        text = io.StringIO()
        csv.writer(text).writerows(map(_csv_cell, row) for row in [self.header, *self.rows])
        return text.getvalue().encode(errors="replace")

    def tex(self) -> bytes:
        """A `tabular` for the booktabs package, without the columns that are empty."""
        columns = [
            column
            for column in zip(self.header, *self.rows, strict=True)
            if not self.rows or any(cell is not None for cell in column[1:])
        ]
        align = "".join("r" if any(map(is_number, column)) else "l" for column in columns)
        head, *body = (
            " & ".join(map(_tex_cell, row)) + r" \\" for row in zip(*columns, strict=True)
        )
        lines = [rf"\begin{{tabular}}{{{align}}}", r"\toprule", head, r"\midrule", *body]
        return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""]).encode(errors="replace")


def _csv_cell(value: Any) -> Any:
    if value is None or is_number(value):
        return value
    text = show(value)
    # A spreadsheet would run these as formulas.
    return "'" + text if re.match(r"\s*[=+\-@]|[\t\r\n]", text) else text


def _tex_cell(value: Any) -> str:
    text = "" if value is None else show(value)
    return "".join(_TEX.get(char, char) if char.isprintable() else " " for char in text)


def ends(interval: Interval | None) -> tuple[float | None, float | None]:
    return interval or (None, None)


def curve_table(curve: Curve) -> Table:
    """A row for each point, baseline (with no x) and missing value (with no mean)."""
    rows: list[list[Any]] = [
        [series.label, p.x, p.mean, *ends(p.ci95), p.n, p.trial, "complete", None]
        for series in curve.series
        for p in series.points
    ]
    rows += [
        [b.label, None, b.mean, *ends(b.ci95), b.n, b.trial, "complete", None]
        for b in curve.baselines
    ]
    rows += [[m.label, m.x, None, None, None, 0, m.trial, m.state, m.reason] for m in curve.missing]
    return Table(
        ["series", curve.x, "mean", "ci95_low", "ci95_high", "n", "trial", "state", "reason"], rows
    )
