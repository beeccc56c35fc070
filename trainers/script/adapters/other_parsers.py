"""Adapts click, typer, absl, tyro and fire."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import Any

from . import arguments, parsing
from .options import UNKNOWN, Option

_FROM_COMMAND_LINE = "depthsweep.from_command_line"


def adapt_click(module: Any) -> None:
    """typer is built on click, or on its own copy of it."""
    original = module.Command.parse_args

    @functools.wraps(original)
    def parse_args(self: Any, ctx: Any, args: list[str]) -> Any:
        # A subcommand's context shares this with its parents'.
        ours = ctx.meta.setdefault(_FROM_COMMAND_LINE, parsing.is_command_line(args))
        below = _click_subcommand(self, arguments.unwatched(args))
        options = _click_options(self, ctx)
        parse = parsing.Parse(args, options, from_command_line=ours, subcommand=below)
        rest = original(self, ctx, parse.words)
        leftover = parse.ended(lambda dest: ctx.params.get(dest, UNKNOWN), rest)
        if hasattr(self, "commands"):
            return rest
        ctx.args = parsing.hand_back(leftover)
        return ctx.args

    module.Command.parse_args = parse_args


def _click_subcommand(command: Any, words: Sequence[str]) -> parsing.Subcommand | None:
    for at, word in enumerate(words):
        if below := getattr(command, "commands", {}).get(word):
            further = _click_subcommand(below, words[at + 1 :])
            options = [*_click_options(below, None), *(further.options if further else ())]
            return parsing.Subcommand(word, options)
    return None


def _click_options(command: Any, ctx: Any) -> list[Option]:
    return [_click_option(parameter, ctx) for parameter in command.params if parameter.name]


def _click_option(parameter: Any, ctx: Any) -> Option:
    opaque = parameter.callback is not None
    if getattr(parameter, "count", False):
        return Option(
            parameter.name, (), dict.fromkeys(parameter.opts, 1), repeated=True, opaque=opaque
        )
    if getattr(parameter, "is_flag", False):
        on = getattr(parameter, "flag_value", True)
        if parameter.secondary_opts or not isinstance(on, (bool, int, float, str)):
            on = True
        switches = {
            **dict.fromkeys(parameter.opts, on),
            **dict.fromkeys(parameter.secondary_opts, False),
        }
        return Option(parameter.name, (), switches, opaque=opaque)
    positional = parameter.param_type_name == "argument"
    unset = type(parameter.default).__name__ == "Sentinel"
    return Option(
        parameter.name,
        () if positional else parameter.opts,
        default=UNKNOWN if parameter.required else None if unset else parameter.default,
        convert=_click_converter(parameter, ctx),
        several=parameter.nargs != 1,
        repeated=parameter.multiple,
        positional=positional,
        opaque=opaque,
    )


def _click_converter(parameter: Any, ctx: Any) -> Any:
    """None where it cannot be called on one word."""
    if hasattr(parameter, "get_runtime_param"):  # typer's
        is_single = parameter.nargs == 1 and not parameter.multiple
        return (
            functools.partial(parameter.get_runtime_param().coerce, param=parameter, ctx=ctx)
            if is_single
            else None
        )
    if parameter.type.name == "text" or parameter.type.is_composite:
        return None
    return lambda text: parameter.type(text, parameter, ctx)


def adapt_absl(module: Any) -> None:
    original = module.FlagValues.__call__

    @functools.wraps(original)
    def call(self: Any, argv: Any, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(argv, (list, tuple)) or not argv:
            return original(self, argv, *args, **kwargs)
        program, *words = arguments.unwatched(argv)
        given = type(argv)(words)
        options = [_absl_option(name, self[name]) for name in self if name == self[name].name]
        parse = parsing.Parse(given, options, from_command_line=parsing.is_command_line(given))
        _, *rest = original(self, [program, *parse.words], *args, **kwargs)
        return parsing.hand_back([program, *parse.ended(lambda name: self[name].value, rest)])

    module.FlagValues.__call__ = call


def _absl_option(name: str, flag: Any) -> Option:
    flags = [f"--{name}", *([f"-{flag.short_name}"] if flag.short_name else [])]
    if flag.boolean:
        return Option(name, (), {flags[0]: True, f"--no{name}": False}, flag.default)
    kind = type(flag)
    return Option(
        name,
        flags,
        default=flag.default,
        convert=flag.parser.parse,
        repeated=kind.__name__.startswith("Multi"),
        opaque=not kind.__module__.startswith("absl."),
    )


def adapt_tyro(module: Any) -> None:
    """tyro converts the text later, by the annotations, and refuses what does not fit."""
    original = module.TyroBackend.parse_args

    @functools.wraps(original)
    def parse_args(self: Any, parser_spec: Any, args: Any, *rest: Any, **keywords: Any) -> Any:
        options = list(_tyro_options(parser_spec, args))
        parse = parsing.Parse(args, options, from_command_line=parsing.is_command_line(args))
        values, unknown = original(self, parser_spec, parse.words, *rest, **keywords)

        def value_of(dest: str) -> Any:
            value = values.get(dest, UNKNOWN)
            return value if isinstance(value, (bool, list)) else defaults[dest]

        defaults = {option.dest: option.default for option in options}
        leftover = parse.ended(value_of, unknown or ())
        return values, None if unknown is None else parsing.hand_back(leftover)

    module.TyroBackend.parse_args = parse_args


def _tyro_options(spec: Any, words: Sequence[str]) -> Iterator[Option]:
    for argument in spec.args:
        if not argument.is_suppressed():
            yield _tyro_option(argument)
    for child in spec.child_from_prefix.values():
        yield from _tyro_options(child, words)
    for group in spec.subparsers_from_intern_prefix.values():
        for name, parser in group.parser_from_name.items():
            if name in words:
                yield from _tyro_options(parser.evaluate(), words)


def _tyro_option(argument: Any) -> Option:
    lowered, dest, default = argument.lowered, argument.get_output_key(), argument.field.default
    flags: Sequence[str] = () if argument.is_positional() else lowered.name_or_flags
    if lowered.action in ("store_true", "store_false", "count"):
        switches = dict.fromkeys(flags, lowered.action != "store_false")
        return Option(dest, (), switches, default, repeated=lowered.action == "count")
    if lowered.action == "boolean_optional_action":
        group, dot, name = flags[-1][2:].rpartition(".")
        return Option(dest, (), {flags[-1]: True, f"--{group}{dot}no-{name}": False}, default)
    return Option(
        dest,
        flags,
        default=default,
        convert=int if argument.field.type_stripped is int else None,
        choices=lowered.choices or (),
        several=True,
        repeated=lowered.action == "append",
        positional=not flags,
        opaque=lowered.action == "append",
    )


def adapt_fire(module: Any) -> None:
    original = module._MakeParseFn

    @functools.wraps(original)
    def make_parser(function: Any, metadata: Any) -> Any:
        parse_for_call, spec = (
            original(function, metadata),
            module.inspectutils.GetFullArgSpec(function),
        )

        def parse_words(args: list[str]) -> Any:
            by_place = len(module._ParseKeywordArgs(args, spec)[2])
            if not metadata.get(module.decorators.ACCEPTS_POSITIONAL_ARGS):
                by_place = 0
            options = [
                Option(name, [f"--{name}"], convert=module.parser.DefaultParseValue)
                for name in (*spec.args[by_place:], *spec.kwonlyargs)
            ]
            parse = parsing.Parse(args, options, from_command_line=True)
            found = parse_for_call(parse.words)
            (values, keywords), _, leftover, _ = found
            given = {**dict(zip(spec.args, values)), **keywords}  # noqa: B905
            parse.ended(lambda name: given.get(name, UNKNOWN), leftover)
            return found

        return parse_words

    module._MakeParseFn = make_parser
