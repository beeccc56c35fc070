"""Lets an adapter tell what it sees before the script prints or logs, and not only at its end."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import suppress

_looks: list[Callable[[], object]] = []


def add(look: Callable[[], object]) -> None:
    for stream in () if _looks else (sys.__stdout__, sys.__stderr__):
        with suppress(AttributeError):
            stream.write = _looking(stream.write)  # type: ignore[union-attr,method-assign]
    if look not in _looks:
        _looks.append(look)


def take_looks() -> None:
    for look in _looks:
        # A line may be printed at any moment, as when a library is half loaded.
        with suppress(Exception):
            look()


def _looking(write: Callable[[str], int]) -> Callable[[str], int]:
    def look_and_write(text: str) -> int:
        take_looks()
        return write(text)

    return look_and_write
