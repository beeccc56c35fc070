"""Reads metrics from JSON, JSON lines or CSV, in the shapes in which scripts save them."""

import csv
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from depthsweep.trainers.metric_words import is_held_out, normalize_metric_name
from depthsweep.trainers.script.echoes import is_measure
from depthsweep.trainers.script.printed import number_in
from depthsweep.trainers.script.reports import Values, is_metric_name

_SETTINGS = re.compile(r"config|cfg|args|settings|options|h?params|hyper_?param(eter)?s")
_EPOCH_KEY = re.compile(r"(?:epoch[ _-]?)?\d+", re.IGNORECASE)
_SPACE = re.compile(r"\s*")


class Table(NamedTuple):
    rows: list[Values]
    """In the order in which they were measured."""
    summary: Values
    """Results that stand beside the rows."""


def read_table(text: str, wanted: Sequence[str], goals: Sequence[str], is_whole: bool) -> Table:
    """Raises `ValueError`. Unless the text `is_whole`, its last line may be unfinished."""
    try:
        if text.lstrip().startswith(("{", "[")):
            documents = list(_documents(text, is_whole))
            table = _of_json(documents[0] if len(documents) == 1 else documents, goals)
        else:
            table = Table(_of_csv(text if is_whole else text[: text.rfind("\n") + 1]), {})
    except (csv.Error, RecursionError, OverflowError) as error:
        raise ValueError(str(error)) from None
    names = _spellings({name for row in (*table.rows, table.summary) for name in row}, wanted)
    summary = {names[name]: value for name, value in table.summary.items()}
    rows = [{names[name]: value for name, value in row.items()} for row in table.rows if row]
    return Table(rows, {k: v for k, v in summary.items() if k in wanted or is_measure(k)})


def _documents(text: str, is_whole: bool) -> Iterator[Any]:
    decoder, end = json.JSONDecoder(), 0
    while (start := _SPACE.match(text, end).end()) < len(text):  # type: ignore[union-attr]
        try:
            document, end = decoder.raw_decode(text, start)
        except ValueError:
            if is_whole or not end:
                raise
            return
        yield document


def _number(value: Any) -> float | None:
    if isinstance(value, str):
        return number_in(value)
    return float(value) if type(value) in (int, float) else None


def _leaves(value: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """By dotted names. An object whose keys count epochs is a list."""
    if not isinstance(value, dict):
        yield prefix[:-1], value
    elif value and all(map(_EPOCH_KEY.fullmatch, value)):
        yield prefix[:-1], [value[key] for key in sorted(value, key=lambda key: (len(key), key))]
    else:
        for key, item in value.items():
            if not (isinstance(item, dict) and _SETTINGS.fullmatch(key.lower())):
                yield from _leaves(item, f"{prefix}{key}.")


def _row(value: Any) -> Values:
    numbers = ((name, _number(item)) for name, item in _leaves(value))
    return {name: value for name, value in numbers if value is not None and is_metric_name(name)}


def _of_json(document: Any, goals: Sequence[str]) -> Table:
    """A history is a list of objects, or a list for each metric; else the object is one row."""
    lists = {name: value for name, value in _leaves(document) if isinstance(value, list)}

    def has_goal(names: Any) -> bool:
        return not set(goals).isdisjoint(_spellings(set(names), goals).values())

    for name, items in lists.items():
        split = name.rpartition(".")[2]
        for prefix in ("", f"{split}."):  # As in {"train": [{"loss": 1}], "val": [{"loss": 2}]}.
            rows = [{prefix + k: v for k, v in _row(item).items()} for item in items]
            if has_goal(key for row in rows for key in row) or not name:
                return Table(rows, _row(document))
    spellings = _spellings(set(lists), goals)
    if length := next((len(lists[name]) for name in lists if spellings[name] in goals), 0):
        columns = {name: items for name, items in lists.items() if len(items) == length}
        rows = [_row({name: items[k] for name, items in columns.items()}) for k in range(length)]
        return Table(rows, _row(document))
    return Table([_row(document)], {})


def _of_csv(text: str) -> list[Values]:
    lines = [line for line in text.splitlines() if line.strip() and not line.startswith("#")]
    if not lines:
        return []
    delimiter = max(",\t;", key=lines[0].count)
    if delimiter not in lines[0] and len(lines) > 1 and len(lines[1].split()) > 1:
        delimiter, lines = " ", [line.strip() for line in lines]
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    cells = [[cell.strip() for cell in row] for row in reader]
    if all(len(row) == 2 and number_in(row[0]) is None for row in cells) and (
        number_in(cells[0][1]) is not None or normalize_metric_name(cells[0][1]) in ("value", "0")
    ):
        return [_row(dict(cells))]  # A name and its value on each line.
    if delimiter == ";":  # Where commas mark the decimals.
        cells[1:] = [[cell.replace(",", ".") for cell in row] for row in cells[1:]]
    return [_row(dict(zip(cells[0], row, strict=False))) for row in cells[1:]]


def _spellings(names: set[str], wanted: Sequence[str]) -> dict[str, str]:
    """Each name as the spec writes it. `val_loss` also finds a lone `metrics.val_loss`."""
    found = {name: "epoch" if normalize_metric_name(name) == "epoch" else name for name in names}
    for own in wanted:
        matches = [
            name for name in names if normalize_metric_name(name) == normalize_metric_name(own)
        ] or [
            name
            for name in names
            if normalize_metric_name(name.partition(".")[2]) == normalize_metric_name(own)
            and not is_held_out(group := name.partition(".")[0])
            and not group.startswith(("train", "best"))
        ]
        if len(matches) == 1 and own not in names:
            found[matches[0]] = own
    return found
