"""Adapts argparse, and with it the parsers that are built on it, such as Hugging Face's."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from . import arguments, channel, edits, hydra_overrides, overwrites, parsing
from .options import UNKNOWN, Option

_STORING = {"_StoreAction", "_AppendAction", "_ExtendAction"}
_under_way: list[tuple[Any, bool]] = []
"""Each parser that is at work, outermost first, and whether it has the command line."""
_names: dict[str, str] = {}
"""The parameter of each destination of theirs. All end up in the outermost's namespace."""


def adapt(module: Any) -> None:
    parser = module.ArgumentParser
    for name in ("parse_known_args", "parse_known_intermixed_args"):
        setattr(parser, name, _delivering(getattr(parser, name), module))
    overwrites.hear_assignments(module.Namespace)
    error = parser.error

    @functools.wraps(error)
    def telling_error(self: Any, message: str) -> Any:
        if str(message).startswith("unrecognized arguments"):
            channel.send(unrecognized=message)
        return error(self, message)

    parser.error = telling_error


def _delivering(original: Callable[..., Any], module: Any) -> Callable[..., Any]:
    @functools.wraps(original)
    def parse_known(self: Any, args: Any = None, namespace: Any = None) -> Any:
        if _under_way and _under_way[-1][0] is self:
            return original(self, args, namespace)
        given = arguments.Watched(arguments.unwatched(sys.argv)[1:]) if args is None else args
        given = given if isinstance(given, list) else list(given)
        words = arguments.unwatched(given)
        if _passes_the_rest_on(self):
            if not any(str(word).endswith(".py") for word in words):
                channel.send(looks=1)
            return original(self, words, namespace)
        ours = (_under_way and _under_way[-1][1]) or parsing.is_command_line(given)
        has_remainder = any(action.nargs == "..." for action in self._actions)
        is_hydras = "--hydra-help" in self._option_string_actions
        parse = parsing.Parse(
            given,
            _options(self, module),
            from_command_line=ours,
            subcommand=_subcommand(self, words, module),
            abbreviates=True,
            as_override=hydra_overrides.override if is_hydras else None,
            before=edits.START if has_remainder else None,
        )
        _under_way.append((self, ours))
        try:
            parsed, leftover = original(self, parse.words, namespace)
        finally:
            _under_way.pop()
        if is_hydras:
            hydra_overrides.note_command_line()
        _names.update(parse.names())
        if not _under_way:
            overwrites.watch(parsed, _names)
            _names.clear()
        leftover = parse.ended(parsing.attribute_of(parsed), leftover)
        return parsed, parsing.hand_back(leftover) if ours and not _under_way else leftover

    return parse_known


def _passes_the_rest_on(parser: Any) -> bool:
    """As a launcher does with all that follows the name of a script."""
    counts = [action.nargs for action in parser._actions if not action.option_strings]
    return "..." in counts and None in counts


def _subcommand(parser: Any, words: Sequence[str], module: Any) -> parsing.Subcommand | None:
    for action in parser._actions:
        if isinstance(action, module._SubParsersAction):
            for at, word in enumerate(words):
                if below := action.choices.get(word):
                    further = _subcommand(below, words[at + 1 :], module)
                    options = [*_options(below, module), *(further.options if further else ())]
                    return parsing.Subcommand(word, options)
    return None


def _options(parser: Any, module: Any) -> list[Option]:
    own = (module._HelpAction, module._VersionAction, module._SubParsersAction)
    actions = (
        action
        for action in parser._actions
        if not isinstance(action, own) and action.nargs != "..."
    )
    return [_option(action, module) for action in actions]


def _option(action: Any, module: Any) -> Option:
    kind = type(action).__name__
    default = UNKNOWN if action.required or action.default is module.SUPPRESS else action.default
    if action.nargs == 0:
        known = kind.startswith(("_Store", "_Count", "BooleanOptional"))
        switches, counts = dict(_switches(action)), kind == "_CountAction"
        return Option(action.dest, (), switches, default, repeated=counts, opaque=not known)
    choices: Sequence[Any] = ()
    with suppress(TypeError):
        choices = action.choices if isinstance(action.choices, range) else list(action.choices)
    return Option(
        action.dest,
        action.option_strings,
        default=default,
        convert=action.type if callable(action.type) and action.type is not str else None,
        choices=choices,
        several=action.nargs not in (None, "?"),
        repeated=kind == "_AppendAction" or (kind == "_ExtendAction" and action.nargs is None),
        positional=not action.option_strings,
        opaque=kind not in _STORING,
    )


def _switches(action: Any) -> Iterator[tuple[str, Any]]:
    names = {flag.lstrip("-").replace("_", "-") for flag in action.option_strings}
    for flag in action.option_strings:
        name = flag.lstrip("-").replace("_", "-")
        negates = name.replace("no-", "", 1) in names - {name}
        yield flag, not negates if action.const is None else action.const
