"""Tells the sweep when the script looks at its arguments by itself, with no parser that we know."""

from __future__ import annotations

import sys
from importlib import import_module
from typing import Any

_ONLY_PASS_THEM_ON = ("multiprocessing", "wandb", "mlflow", "torch", "setuptools", "distutils")
_places: set[tuple[str, int]] = set()
_newest: list[tuple[str, int]] = []


def _own(module: str) -> Any:
    """Every Python that the script starts imports this file, so the others wait until needed."""
    return import_module(f"{__package__}.{module}")


def _tell_of_look(as_text: bool = False) -> None:
    frame = sys._getframe(2)
    place = frame.f_code.co_filename, frame.f_lineno
    reader = frame.f_globals.get("__name__", "").partition(".")[0]
    if place in _places or reader in _ONLY_PASS_THEM_ON:
        return
    _places.add(place)
    if as_text or ".join(" in import_module("linecache").getline(*place):
        _own("channel").send(arguments_as_text=True)  # Most likely for a log.
    else:
        _newest[:] = [place]
        _own("channel").send(looks=1)


def reach_parser(words: Any, *, are_whole: bool) -> None:
    """A look that only fetched them for a parser counts for nothing: that tells what it takes."""
    if _newest and are_whole and not isinstance(words, Watched) and not _has_other_use(words):
        _places.discard(_newest[0])
        _own("channel").send(looks=-1)
    _newest.clear()


def _has_other_use(words: Any) -> bool:
    """Whether the script holds them in a variable that it reads more than once."""
    frame: Any = sys._getframe()
    while frame := frame.f_back:
        if frame.f_code.co_filename.startswith(_own("handover").handover().project):
            names = {name for name, value in frame.f_locals.items() if value is words}
            steps = import_module("dis").get_instructions(frame.f_code) if names else ()
            loaded = (step.argval for step in steps if "LOAD_" in step.opname)
            # One step of Python 3.13 may load two variables.
            each = (
                name for entry in loaded for name in (entry if type(entry) is tuple else [entry])
            )
            if sum(name in names for name in each) > 1:
                return True
    return False


def _holds_a_parameter(word: Any) -> bool:
    sent = _own("handover").handover().sent.values()
    return any(word in words for words in sent if words)


class Watched(list):  # type: ignore[type-arg]
    """Arguments that may hold parameters."""

    def __getitem__(self, index: Any) -> Any:
        found = super().__getitem__(index)
        is_program = self is sys.argv and index == 0
        words = found if isinstance(index, slice) else [found]
        if not is_program and any(map(_holds_a_parameter, words)):
            _tell_of_look()
        return found

    def __contains__(self, word: Any) -> bool:
        # A switch that is off is told by its absence.
        if str(word).lstrip("-") in _own("handover").parameters() or _holds_a_parameter(word):
            _tell_of_look()
        return super().__contains__(word)

    def __repr__(self) -> str:
        _tell_of_look(as_text=True)
        return super().__repr__()

    def __reduce_ex__(self, protocol: Any) -> Any:
        _tell_of_look()
        return list, (list.copy(self),)


def _watching(name: str) -> Any:
    def method(self: Watched, *arguments: Any) -> Any:
        _tell_of_look()
        return getattr(list, name)(self, *arguments)

    return method


def _added_to(self: Watched, other: Any) -> Any:
    _tell_of_look()
    return NotImplemented


for _name in ("__iter__", "__reversed__", "__add__", "copy", "index", "pop", "remove"):
    setattr(Watched, _name, _watching(_name))
Watched.__radd__ = _added_to  # type: ignore[attr-defined]


def unwatched(words: Any) -> list[str]:
    return list.copy(words) if isinstance(words, list) else list(words)
