"""The kinds of single value in a spec, with the ways that people write them."""

import json
import re
from typing import Annotated, Any, get_args

from pydantic import BeforeValidator, PlainValidator, WithJsonSchema

from depthsweep.sweeps.spec.diagnostics import spelling, suggest
from depthsweep.sweeps.spec.values import is_number

LARGEST = 1e100
_UNITS = "s|secs?|seconds?|m|mins?|minutes?|h|hrs?|hours?|d|days?"
_SPAN = rf"([0-9]+(?:\.[0-9]+)?|\.[0-9]+) *({_UNITS})(?![a-z]) *"
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


def show(value: Any) -> str:
    """Format a value for a message as it would be written in a spec, shortened if it is long."""
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= 60 else text[:57] + "..."


def number(value: Any) -> int | float:
    """Read a finite number, which may have been quoted. Integers stay integers."""
    if isinstance(value, str):
        text = value.strip().replace("−", "-")
        if re.fullmatch(r"[-+]?[0-9.]+(?: *, *[0-9.]+)+", text):
            raise ValueError(
                f"{show(value)} is not a number; write decimals with a point, thousands "
                "without a separator, and lists in [brackets]"
            )
        try:
            value = int(text) if re.fullmatch(r"[-+]?[0-9]+", text) else float(text)
        except ValueError:
            raise ValueError(f"{show(value)} is not a number") from None
    if not is_number(value):
        raise ValueError(f"{show(value)} is not a number")
    if not abs(value) <= LARGEST:
        raise ValueError(f"should be a finite number within ±{LARGEST:g}")
    return value if isinstance(value, int) else float(value) + 0.0  # no negative zero


def whole(value: Any) -> int:
    if (value := number(value)) != int(value):
        raise ValueError(f"{show(value)} is not a whole number")
    return int(value)


def seconds(value: Any) -> float:
    """Read a duration such as `90m`, `1h 30m` or `1:30:00`. A bare number counts seconds."""
    text = value.strip().lower()[:100] if isinstance(value, str) else ""
    if clock := re.fullmatch(r"([0-9]+):([0-5][0-9]):([0-5][0-9])", text):
        return float(int(clock[1]) * 3600 + int(clock[2]) * 60 + int(clock[3]))
    if re.fullmatch(f"(?:{_SPAN})+", text):
        return sum(float(amount) * _SECONDS[unit[0]] for amount, unit in re.findall(_SPAN, text))
    try:
        return float(number(value))
    except ValueError:
        raise ValueError(
            f"{show(value)} is not a duration; write it like 45s, 90m, 1h30m or 2d"
        ) from None


def one_of(literal: Any, **aliases: str) -> BeforeValidator:
    """Accepts the names of a `Literal` in any letter case, and suggests one for a near miss."""
    names = get_args(literal)

    def read(value: Any) -> str:
        name = spelling(str(value), [*names, *aliases])
        if name is None:
            raise ValueError(f"{show(value)} is unknown; {suggest(str(value), names)}")
        return aliases.get(name, name)

    return BeforeValidator(read)


Number = Annotated[int | float, PlainValidator(number), WithJsonSchema({"type": "number"})]
AS_WHOLE = BeforeValidator(whole)
AS_REAL = BeforeValidator(number)
