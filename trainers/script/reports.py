"""The lines by which a script reports: how to write one, and how to read one."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, SupportsFloat

_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_CALL = re.compile(r"(?<=\w)\([^()]*(?:\([^()]*\)[^()]*)*\)")
_PAIR = re.compile(
    r"(?<![^\s,;|:(\[])([^\W\d][\w./@-]{0,199}) ?= *"
    r"([-+]?(?:(?:\d+(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?|nan|inf(?:inity)?))"
    r"%?(?!,\d)(?=[\s,;|)\]]|\.?$)",
    re.IGNORECASE,
)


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
            return _numbers(json.loads(line[line.index("{") :], parse_int=float))
    # A progress bar repeats old values, and `Linear(in_features=4)` is no result.
    if "=" not in line or "%|" in line:
        return {}
    return {name: float(value) for name, value in _PAIR.findall(_CALL.sub("", line))}


def _numbers(values: dict[str, Any], prefix: str = "") -> dict[str, float]:
    found: dict[str, float] = {}
    for key, value in values.items():
        name = prefix + key
        if isinstance(value, dict):
            found |= _numbers(value, f"{name}.")
        elif isinstance(value, float) and 0 < len(name) <= 200 and name.isprintable():
            found[name] = value
    return found
