"""The lines by which a script reports: how to write one, and how to read one."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, SupportsFloat

_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_CALL = re.compile(r"(?<=\w)\([^()]*(?:\([^()]*\)[^()]*)*\)")
_NUMBER = r"[-+]?(?:(?:\d+(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?|nan|inf(?:inity)?)"
_PAIR = re.compile(
    rf"(?<![^\s,;|:!(\[])([^\W\d][\w./@-]{{0,199}}) ?= *({_NUMBER})"
    r"%?(?!,\d)(?=[\s,;|)\]]|[.:!]{0,3}(?:\s|$))",
    re.IGNORECASE,
)
_WRAPPED = re.compile(
    rf"= *(?:(?:tf\.)?tensor|array|(?:np|numpy)\.\w+)\(\[*({_NUMBER})\]*"
    r"(?:, *\w+=(?:[^()]|\(1?,?\))*)?\)",
    re.IGNORECASE,
)
_EPOCH = re.compile(r"\bepoch ?= *(\d+)(?: ?/ ?\d+)?", re.IGNORECASE)
# Where a progress bar's figures begin: one with a total, and one without.
_BAR = re.compile(r".*(?:%\|[^\[\]]*+\[?|\[[\d:]+, +[\d.?]+\w*/\w+)")
_BAR_END = re.compile(r"(?:[^\[\]]|\[[^\[\]]*\])*+\](?!,)")
_SPLITS = "train|training|val|valid|validation|eval|evaluation|test|testing"
_HEADING = re.compile(
    rf"(?<![\w./@-])({_SPLITS})\b"
    r"(?:[\s\d:|/()\[\]-]|set|results?|metrics|epoch|average|avg|mean)*+$",
    re.IGNORECASE,
)
_HAS_SPLIT = re.compile(rf"(?<![a-z])(?:{_SPLITS})(?![a-z])", re.IGNORECASE)


def report(metrics: Mapping[str, SupportsFloat] = {}, /, **more: SupportsFloat) -> None:
    """Report numbers, or tensors of one element, to the sweep. Outside one, it only prints them."""
    print(json.dumps({**metrics, **more}, default=_plain), flush=True)


def _plain(value: Any) -> Any:
    return value.item() if hasattr(value, "item") else float(value)


def read_report(line: str) -> dict[str, float]:
    """The numbers in the JSON object that ends a line, or else in its `name=value` pairs."""
    line = _COLOUR.sub("", line).strip()
    if line.endswith("}") and "{" in line:
        with suppress(ValueError, RecursionError):
            start = line.index("{")
            values, split = (
                _numbers(json.loads(line[start:], parse_int=float)),
                _split(line[:start]),
            )
            return {_named(split, name): value for name, value in values.items()}
    if "=" not in line:
        return {}
    if bar := _BAR.match(line):  # It repeats old values, but a print may follow it.
        end = _BAR_END.match(line, bar.end())
        line = line[end.end() :] if end else ""
    # `tensor(0.5)` is a result, and `Linear(in_features=4)` is none.
    line = _CALL.sub("", _WRAPPED.sub(r"=\1", line))
    return _pairs(_EPOCH.sub(r"epoch=\1", line))


def _pairs(line: str) -> dict[str, float]:
    """A word such as `test` holds for the rest of the line, or until another takes over."""
    found, split, end = {}, "", 0
    for pair in _PAIR.finditer(line):
        split = _split(line[end : pair.start()]) or split
        found[_named(split, pair[1])], end = float(pair[2]), pair.end()
    return found


def _split(before: str) -> str:
    heading = _HEADING.search(before[-100:])
    return heading[1].lower() if heading else ""


def _named(split: str, name: str) -> str:
    return f"{split}_{name}" if split and name != "epoch" and not _HAS_SPLIT.search(name) else name


def _numbers(values: dict[str, Any], prefix: str = "") -> dict[str, float]:
    found: dict[str, float] = {}
    for key, value in values.items():
        name = prefix + key
        if isinstance(value, dict):
            found |= _numbers(value, f"{name}.")
        elif isinstance(value, float) and 0 < len(name) <= 200 and name.isprintable():
            found[name] = value
    return found
