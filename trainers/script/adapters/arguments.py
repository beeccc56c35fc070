"""Tells the sweep whether the script has looked at its arguments."""

from __future__ import annotations

import os
import sys
from importlib import import_module
from typing import Any


def _send(**message: Any) -> None:
    import_module(f"{__package__}.channel").send(**message)


class Watched(list):  # type: ignore[type-arg]
    """Arguments, of which those from `first` on may hold parameters."""

    def __init__(self, arguments: Any, first: int) -> None:
        super().__init__(arguments)
        self._first, self._told = first, False

    def _tell(self) -> None:
        reader = sys._getframe(2).f_globals.get("__name__", "")
        if not self._told and not reader.startswith("multiprocessing"):  # It only hands them on.
            self._told = True
            _send(read_arguments=True)

    def __getitem__(self, index: Any) -> Any:
        if index != self._first - 1:
            self._tell()
        return super().__getitem__(index)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return list, (list.copy(self),)


def _watching(name: str) -> Any:
    def method(self: Watched, *arguments: Any) -> Any:
        self._tell()
        return getattr(list, name)(self, *arguments)

    return method


for _name in (
    "__iter__",
    "__contains__",
    "__reversed__",
    "__add__",
    "__repr__",
    "copy",
    "index",
    "pop",
):
    setattr(Watched, _name, _watching(_name))


def adapt_argparse(module: Any) -> None:
    """The arguments that a parser does not know have not been read yet."""
    original = module.ArgumentParser.parse_known_args

    def parse_known_args(self: Any, args: Any = None, namespace: Any = None) -> Any:
        if args is not None or not isinstance(sys.argv, Watched):
            return original(self, args, namespace)
        parsed, unknown = original(self, list.copy(sys.argv)[1:], namespace)
        left = {word.lstrip("-+").partition("=")[0] for word in unknown}
        given = {word.lstrip("-+").partition("=")[0] for word in list.copy(sys.argv)[1:]}
        params = import_module("json").loads(os.environ.get("DEPTHSWEEP_PARAMS", "{}"))
        if not left:
            _send(read_arguments=True)
        for name in params:
            if name in given - left:
                _send(read=name, how="its arguments")
        return parsed, Watched(unknown, first=0)

    module.ArgumentParser.parse_known_args = parse_known_args
