"""Tells `depthsweep init` which settings a script has, in the one run that it makes."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from . import channel
from .options import Option, plain_name

VARIABLE = "DEPTHSWEEP_SURVEY"
HYDRA = "Hydra"
_MOST_CHOICES = 20


def is_on() -> bool:
    return VARIABLE in os.environ


def tell_options(options: Sequence[Option], value_of: Callable[[str], Any]) -> None:
    """Those of a parser that take one value after a flag."""
    for option in options if is_on() else ():
        value = value_of(option.dest)
        if option.flags and not (option.repeated or option.opaque) and _is_plain(value):
            names = [plain_name(flag) for flag in option.flags]
            choices = option.choices if len(option.choices) <= _MOST_CHOICES else ()
            channel.send(
                setting=option.dest if option.dest in names else max(names, key=len),
                of="options",
                value=float(value) if option.convert is float and type(value) is int else value,
                flags=list(option.flags),
                choices=[choice for choice in choices if _is_plain(choice)],
                arrives_as_text=option.convert in (None, str) and not option.several,
            )


def tell_settings(source: str, settings: Iterable[tuple[str, Any]]) -> None:
    for name, value in settings if is_on() else ():
        if _is_plain(value):
            channel.send(setting=str(name), of=source, value=value)


def _is_plain(value: Any) -> bool:
    return type(value) in (int, str) or (type(value) is float and math.isfinite(value))
