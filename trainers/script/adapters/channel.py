"""The script's end of the channel: a file to which each of its processes appends JSON lines."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from . import before_reports

PATH, OUTPUT = "DEPTHSWEEP_CHANNEL", "DEPTHSWEEP_CHANNEL_OUTPUT"
"""The variables that name the file, and the inode of the pipe that the script prints to."""
MARK = b"\x1e"
"""Goes to that pipe after a message, to give the message its place among the printed lines."""


def is_open() -> bool:
    return PATH in os.environ


def send(**message: Any) -> None:
    """Only rank 0 speaks for a distributed script."""
    if not is_open() or _rank():
        return
    marked = False
    with suppress(OSError):
        marked = str(os.fstat(1).st_ino) == os.environ.get(OUTPUT)
    # Opened anew each time, since a script may close what it has not opened.
    with open(os.environ[PATH], "ab", buffering=0) as file:  # noqa: PTH123
        file.write(json.dumps({**message, "marked": marked}).encode() + b"\n")
    if marked:
        os.write(1, MARK)


def send_values(source: str, values: Mapping[Any, Any], **place: Any) -> None:
    """`place` is any of `step`, `epoch` and `final`."""
    if found := numbers(values):
        before_reports.take_looks()
        send(source=source, values=found, **numbers(place), final=bool(place.get("final")))


@contextmanager
def phase(name: str | None) -> Iterator[None]:
    """All that is reported meanwhile is a `sanity_check`'s, or from `outside_training`."""
    if name:
        send(phase=name)
    try:
        yield
    finally:
        if name:
            send(phase=None)


def numbers(values: Mapping[Any, Any], prefix: str = "") -> dict[str, float]:
    """Under dotted names. Text, media and tensors of several elements are left out."""
    found = {}
    for key, value in values.items():
        if isinstance(value, Mapping):
            found.update(numbers(value, f"{prefix}{key}."))
        elif hasattr(value, "item") or hasattr(value, "__float__"):
            with suppress(Exception):
                plain = value.item() if hasattr(value, "item") else value
                if not isinstance(plain, (bool, str, bytes)):
                    found[f"{prefix}{key}"] = float(plain)
    return found


def _rank() -> int:
    distributed: Any = sys.modules.get("torch.distributed")
    if hasattr(distributed, "get_rank") and distributed.is_initialized():
        return int(distributed.get_rank())
    return int("WORLD_SIZE" in os.environ and os.environ.get("RANK", "0") != "0")
