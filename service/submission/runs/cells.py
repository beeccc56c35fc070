"""Reads the text of a table's cells as parameters, seeds, results and states."""

import math
import re
import unicodedata
from collections.abc import Sequence
from typing import Any

from depthsweep.sweeps.spec.diagnostics import normalize_name
from depthsweep.sweeps.spec.run_table import FINISHED, UNCLEAR_NUMBER, readings
from depthsweep.sweeps.spec.scalars import LARGEST
from depthsweep.sweeps.spec.space import ABSENT
from depthsweep.sweeps.spec.values import identity, is_number
from depthsweep.sweeps.studies.imported.runs import Ending

_MOST_SPELLINGS = 100
_BLANK = {"", "-", "–", "—", "na", "n/a", "#n/a", "<na>", "nat", "nan", "?"}
_BLANK |= {"#div/0!", "#value!", "#ref!", "#num!"}
_PLAIN_DECIMAL = re.compile(r"-?[0-9]{1,20}\.[0-9]+(e-[0-9]+)?")
_ENDINGS: dict[str, Ending] = {
    **dict.fromkeys(FINISHED, "complete"),
    **dict.fromkeys(["crashed", "failed", "fail", "error", "killed", "oom", "timeout"], "failed"),
    **dict.fromkeys(["running", "pending", "waiting", "scheduled", "queued"], "cancelled"),
    **dict.fromkeys(["cancelled", "canceled", "preempted"], "cancelled"),
    **dict.fromkeys(["pruned", "stopped", "earlystopped"], "pruned"),
    "diverged": "diverged",
}


def is_blank(cell: str) -> bool:
    return cell.lower() in _BLANK


def looks_like_a_number(cell: str) -> bool:
    return result(cell) is not None or bool(UNCLEAR_NUMBER.fullmatch(cell))


def result(cell: str) -> float | None:
    """Infinite for any that is not finite. MLflow stores infinity as the largest float."""
    try:
        value = float(cell.replace("−", "-").replace("\uff0e", ".").removeprefix("'"))
    except ValueError:
        return None
    return value if abs(value) <= LARGEST else math.inf


def is_an_ending(cell: str) -> bool:
    return not is_blank(cell) and ending(cell) is not None


def ending(cell: str) -> Ending | None:
    """With a blank, the run's result decides. None for a word that we do not know."""
    if is_blank(cell):
        return "complete"
    word = normalize_name(cell).strip(".!")
    return _ENDINGS.get(word) or ("failed" if re.search("fail|crash|error", word) else None)


def as_values(cells: Sequence[str]) -> list[Any]:
    """A parameter's values, with `ABSENT` for a blank. Each has one form, however it is spelt.

    Tools write 32 as 32.0 in a column with blanks, and 0.3 as 0.30000000000000004.
    """
    read = {cell: _value(cell) for cell in sorted(set(cells), key=lambda cell: (len(cell), cell))}
    numbers = [value for value in read.values() if is_number(value)]
    kind = int if all(value == int(value) and abs(value) < 2**63 for value in numbers) else float
    forms: dict[str, Any] = {}
    for cell, value in read.items():
        if is_number(value):
            read[cell] = (
                int(value) if kind is int else forms.setdefault(f"{value:.12g}", float(value))
            )
    return [read[cell] for cell in cells]


def differ(cells: Sequence[str]) -> bool:
    """Whether they hold several values, and not only several spellings of one."""
    values = as_values(list(set(cells))[:_MOST_SPELLINGS])
    return len({"" if value is ABSENT else identity(value) for value in values}) > 1


def _value(cell: str) -> Any:
    if is_blank(cell):
        return ABSENT
    if _PLAIN_DECIMAL.fullmatch(cell):  # The usual cell, read several times as fast.
        return float(cell) + 0.0
    if cell == "none":  # A choice, unlike Python's `None`.
        return cell
    if not cell.isascii() and result(cell) is not None:  # Wide digits, or a true minus.
        cell = unicodedata.normalize("NFKC", cell).replace("−", "-")
    # A quote in front keeps a spreadsheet from reading the cell as a formula.
    value = next(readings(re.sub(r"^'(?=[-=+@\d])", "", cell)))
    return identity(value) if isinstance(value, dict) else value


def as_seeds(cells: Sequence[str]) -> list[int | str | None]:
    """None for a blank, and for -1, which asks many programs for a random seed."""

    def seed(value: Any) -> int | str | None:
        if value is ABSENT or value is None or value == -1:
            return None
        return int(value) if is_number(value) and value == int(value) else str(value)[:200]

    seeds = {cell: seed(_value(cell)) for cell in set(cells)}
    return [seeds[cell] for cell in cells]
