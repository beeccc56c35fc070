"""Tells the sweep when what argparse has parsed gives way to another value.

Scripts lay a file's settings, or a checkpoint's, over their arguments. The worker judges from
the new value whether that has happened. We look whenever the script prints, logs or ends.
"""

from __future__ import annotations

import atexit
import json
import os
import re
import sys
import weakref
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from . import before_reports, channel
from .handover import handover
from .options import UNKNOWN, agrees

_watched: dict[str, _Watch] = {}
"""By destination."""


class _Watch:
    def __init__(self, name: str, dest: str, namespace: Any) -> None:
        self._name, self._dest, self._pid = name, dest, os.getpid()
        self._kind, self._namespace = type(namespace), weakref.ref(namespace)
        self.values = vars(namespace)  # A script may keep only these.
        self._parsed = self._seen = self._before_meant = self.values[dest]
        self._meant = UNKNOWN
        self._is_replaced = False

    def assign(self, value: Any) -> None:
        """The script works a value out on purpose, perhaps from one that was overwritten."""
        if (now := self.values.get(self._dest)) is not self._meant:
            self._before_meant = now
        self._meant = value

    def look(self) -> None:
        if self._name in handover().inherited and not self._is_replaced:
            self._follow_replacement()
        now = self.values.get(self._dest, self._parsed)
        if now is self._meant and now is not self._parsed:
            now = self._before_meant
        if now is not self._seen and os.getpid() == self._pid:
            self._seen = now
            changed = (
                {"value": now, "parsed": self._parsed} if _is_another(self._parsed, now) else {}
            )
            channel.send(overwritten=self._name, dest=self._dest, **changed)

    def _follow_replacement(self) -> None:
        """A fork may drop its namespace, and all that it took from it, for its checkpoint's."""
        if self._namespace() is not None:
            return
        old, found = handover().inherited[self._name], None
        for variable in _variables():
            held = vars(variable) if type(variable) is self._kind else variable
            value = held.get(self._dest) if type(held) is dict else held
            if value is self._parsed:
                return
            if held is not variable and agrees(old, value):
                found = held
        if found:
            self.values, self._is_replaced = found, True


def _variables() -> Iterator[Any]:
    frame: Any = sys._getframe()
    while frame := frame.f_back:
        if frame.f_code.co_filename.startswith(handover().project):
            yield from [*frame.f_locals.values(), *frame.f_globals.values()]


def _is_another(parsed: Any, now: Any) -> bool:
    """An object made of it is not, and nor is text that was converted or spelt anew."""
    try:
        json.dumps([parsed, now])
    except (TypeError, ValueError):
        return False
    return not (
        agrees(parsed, now) or agrees(now, parsed) or str(parsed).lower() == str(now).lower()
    )


def watch(namespace: Any, names: Mapping[str, str]) -> None:
    """`names` has the parameter of each destination."""
    if names:
        before_reports.add(_look)
    for dest, name in names.items():
        if dest in _watched:
            channel.send(overwritten=name, dest=dest)
        with suppress(TypeError, KeyError):  # The script's own kind of namespace.
            _watched[dest] = _Watch(name, dest, namespace)


@atexit.register
def _look() -> None:
    for watched in list(_watched.values()):
        watched.look()


def hear_assignments(kind: Any) -> None:
    """Of the class of namespaces."""

    def assign(self: Any, dest: str, value: Any) -> None:
        watched = _watched.get(dest)
        if watched and watched.values is vars(self) and _is_meant(dest, sys._getframe(1)):
            watched.assign(value)
        super(kind, self).__setattr__(dest, value)

    kind.__setattr__ = assign


def _is_meant(dest: str, frame: Any) -> bool:
    """`args.lr /= 10` is. `setattr(args, key, value)` and `args.lr = saved["lr"]` are not."""
    from linecache import getline

    name, line = re.escape(dest), getline(frame.f_code.co_filename, frame.f_lineno)
    copies = rf"""\.{name} *= *(?:\S*[\[(]["']{name}["'][^*/+-]*|\S+\.{name}\s*)(?:[#;]|$)"""
    is_by_name = dest in frame.f_code.co_names and not re.search(r"setattr\b", line)
    return is_by_name and not re.search(copies, line)
