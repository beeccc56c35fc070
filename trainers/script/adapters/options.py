"""A parser's options, whichever library they are of, and the words that give one a value."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

UNKNOWN: Any = object()
_PLAIN = (int, float, str, list, tuple)
_TRUTH = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


class Option(NamedTuple):
    dest: str
    """Where the parser puts its value."""
    flags: Sequence[str] = ()
    """Those that take a value."""
    switches: Mapping[str, Any] = {}
    """Those that take none, each with the value that it gives."""
    default: Any = UNKNOWN
    convert: Callable[[str], Any] | None = None
    """None if the script gets the text."""
    choices: Sequence[Any] = ()
    several: bool = False
    """Whether one flag is followed by several values."""
    repeated: bool = False
    """Whether each use adds to a list, or for a switch to a count."""
    positional: bool = False
    opaque: bool = False
    """Whether code of the script's own decides what is stored."""
    null_text: str | None = None
    """The text that the script takes for null, if it shows one."""


class Form(NamedTuple):
    """How one value is given."""

    option: Option
    words: list[str]
    expected: Any
    """What the parser should then hold."""


def plain_name(name: str) -> str:
    return name.lstrip("-").replace("-", "_")


def forms_for(name: str, value: Any, options: Sequence[Option]) -> list[Form]:
    """Empty if no option has that name. A group of parameters may go to dotted options."""
    if form := _named(name, value, options) or _negated(name, value, options):
        return [form]
    if isinstance(value, dict):
        parts = [forms_for(f"{name}.{key}", part, options) for key, part in value.items()]
        return [form for part in parts for form in part] if all(parts) else []
    # The one abbreviation that cannot mean another option, as `epoch` is for `--epochs`.
    return [form] if (form := _named(f"{name}s", value, options)) else []


def _named(name: str, value: Any, options: Sequence[Option]) -> Form | None:
    plain = plain_name(name)
    flags = [
        (flag, candidate)
        for candidate in options
        for flag in (*candidate.flags, *candidate.switches)
    ]
    matching = [pair for pair in flags if plain_name(pair[0]) == plain]
    for flag, option in sorted(matching, key=lambda pair: pair[0].lstrip("-") != name):
        siblings = [other for other in options if other.dest == option.dest]
        if flag in option.flags:
            return _form(value, [option._replace(flags=[flag]), *siblings])
        if plain_name(option.dest) == plain or option.repeated:
            return _form(value, siblings)
        # The name is the switch's and not its destination's, so it says whether to use it.
        given, used = option.switches[flag], _as_truth(value)
        if used not in (True, False):
            return Form(option, [], value)
        if used:
            return Form(option, [flag], given)
        return _form(not given, siblings) if isinstance(given, bool) else Form(option, [], UNKNOWN)
    siblings = [option for option in options if plain_name(option.dest) == plain]
    return _form(value, siblings) if siblings else None


def _negated(name: str, value: Any, options: Sequence[Option]) -> Form | None:
    if not isinstance(truth := _as_truth(value), bool):
        return None
    group, dot, last = name.rpartition(".")
    switches = [option for option in options if option.switches]
    return _named(f"{group}{dot}no_{last}", not truth, switches)


def _as_truth(value: Any) -> Any:
    return _TRUTH.get(value.lower(), value) if isinstance(value, str) else value


def _form(value: Any, siblings: Sequence[Option]) -> Form:
    """The siblings share a destination, as `--fast` and `--no-fast` do."""
    for option in siblings:
        for switch, given in option.switches.items():
            if option.repeated and isinstance(value, int):
                return Form(option, [switch] * value, value or UNKNOWN)
            if given == (_as_truth(value) if isinstance(given, bool) else value):
                return Form(option, [switch], given)
    taking = [sibling for sibling in siblings if sibling.flags or sibling.positional]
    if not taking:
        return Form(siblings[0], [], _as_truth(value))
    option = taking[0]
    if option.convert is bool:
        value = _as_truth(value)
    if (value is None or value is False or value == []) and _needs_no_words(option, value):
        return Form(option, [], value)
    if (option.several or option.repeated) and not isinstance(value, list):
        value = [value]
    uses = value if option.repeated else [value]
    return Form(option, [word for use in uses for word in _words(option, use)], value)


def _needs_no_words(option: Option, value: Any) -> bool:
    if value is False:  # As text it would count as true.
        return option.default is False and option.convert in (None, bool)
    return option.default is None if value is None else option.default in ([], ())


def _words(option: Option, value: Any) -> list[str]:
    items = value if option.several and isinstance(value, list) else [value]
    texts = [_text(option, item) for item in items]
    flag = max(option.flags, key=len, default="")
    if len(texts) == 1 and flag.startswith("--"):
        return [f"{flag}={texts[0]}"]
    return [*filter(None, [flag]), *map(_without_exponent, texts)]


def _without_exponent(text: str) -> str:
    """argparse takes `-1e-05` for an option."""
    if not re.fullmatch(r"-[\d.]+e[-+]\d+", text):
        return text
    from decimal import Decimal

    return format(Decimal(text), "f")


def _text(option: Option, value: Any) -> str:
    """The first spelling that the option turns back into the value."""
    own = [option.null_text] if value is None and option.null_text else []
    spellings = list(dict.fromkeys([*own, *_spellings(value)]))
    if len(spellings) == 1:  # A converter may open a file, so it is not called without need.
        return spellings[0]
    if option.convert is None:
        return _as_the_script_spells(option, value, spellings)
    for text in spellings:
        with suppress(Exception, SystemExit):
            converted = option.convert(text)
            if agrees(value, converted) and (converted or not value):
                return text
    return spellings[0]


def _spellings(value: Any) -> Iterator[str]:
    yield str(value)
    if isinstance(value, bool):
        yield from ("true", "1", "yes") if value else ("false", "0", "no", "")
    elif value is None:
        yield from ("none", "null", "")
    elif isinstance(value, float) and value.is_integer():
        yield str(int(value))
    elif isinstance(value, (list, dict)):
        yield json.dumps(value)
        if isinstance(value, list):
            yield from (separator.join(map(str, value)) for separator in ", ")


def _as_the_script_spells(option: Option, value: Any, spellings: list[str]) -> str:
    """Its choices and its default show which text it expects."""
    default = option.default
    if chosen := [text for text in spellings if text in option.choices]:
        return chosen[0]
    if value is False and default is True:
        return ""
    if isinstance(value, bool) and isinstance(default, str):
        pairs = [pair for pair in (("false", "true"), ("0", "1"), ("no", "yes")) if default in pair]
        return pairs[0][value] if pairs else spellings[0]
    if isinstance(value, list) and isinstance(default, str):
        joined = re.fullmatch(r"[\w.-]+(?:([, ]) *[\w.-]+)*", default)
        return (joined[1] or ",").join(map(str, value)) if joined else spellings[0]
    return spellings[0]


def agrees(value: Any, parsed: Any) -> bool:
    """Whether it is the value, or text that spells it."""
    if isinstance(value, list) and isinstance(parsed, (list, tuple)):
        return len(value) == len(parsed) and all(map(agrees, value, parsed))
    if isinstance(parsed, str):
        return parsed in _spellings(value)
    if _is_number(value) and _is_number(parsed):
        return math.isclose(value, parsed, rel_tol=1e-9)
    if parsed is None or isinstance(parsed, (list, tuple)):
        return value == [] or (value is None and not parsed)
    return isinstance(parsed, (bool, dict)) and bool(value == parsed)


def _is_number(value: Any) -> bool:
    return isinstance(value, (int, float))


def fits(form: Form) -> bool:
    """Whether the option would take it, unlike one that only shares a setting's name."""
    option, value = form.option, form.expected
    if option.opaque or not form.words or (option.repeated and option.default):
        return False
    if not option.flags:
        return True
    is_list = (option.several or option.repeated) and isinstance(value, list)
    for item in value if is_list else [value]:
        try:
            parsed = (option.convert or str)(_text(option, item))
        except (Exception, SystemExit):
            return False
        if (option.choices and parsed not in option.choices) or _is_mere_text(option, item, parsed):
            return False
        # With no type, the script would get text where the file has a number.
        if isinstance(parsed, str) and not (isinstance(item, str) or type(option.default) is str):
            return False
    return True


def _is_mere_text(option: Option, value: Any, parsed: Any) -> bool:
    """Whether null has become text that the script does not know."""
    is_text = value is None and isinstance(parsed, str) and parsed.lower() in ("none", "null")
    return is_text and not option.null_text


def _without_default(option: Option, parsed: Any, count: int) -> Any:
    """argparse's `append` and `extend` add to the default, as they do by hand."""
    default = option.default
    are_lists = isinstance(parsed, list) and isinstance(default, list)
    if are_lists and count and parsed[:-count] == default:
        return parsed[-count:]
    return parsed


def was_changed(form: Form, parsed: Any) -> bool:
    """A converter may make anything of a value, as long as it makes something else of another."""
    option, expected = form.option, form.expected
    if UNKNOWN is expected or UNKNOWN is parsed or option.opaque:
        return False
    if isinstance(expected, list):
        parsed = _without_default(option, parsed, len(expected))
    if _is_mere_text(option, expected, parsed):
        return True
    if agrees(expected, parsed) or (expected is None and str(parsed) == option.null_text):
        return False
    if not form.words:
        return not (expected is False and parsed is None)  # A switch that was never turned on.
    if option.switches:
        return True
    if isinstance(parsed, bool):
        return bool(_as_truth(expected) != parsed)
    if option.several or option.repeated:
        if not isinstance(parsed, (list, tuple)) or len(parsed) != len(expected):
            return isinstance(parsed, _PLAIN)
        single = option._replace(several=option.several and option.repeated, repeated=False)
        parts = (form._replace(option=single, expected=part) for part in expected)
        return any(map(was_changed, parts, parsed))
    if option.convert is None or not isinstance(parsed, _PLAIN):
        return isinstance(parsed, _PLAIN)
    with suppress(Exception, SystemExit):
        if option.convert(_text(option, expected)) != parsed or option.convert in (list, tuple):
            return True
        if _is_number(expected):
            step = 1 if isinstance(expected, int) else 1e-6 * (abs(expected) or 1)
            return any(option.convert(str(expected + way * step)) == parsed for way in (1, -1))
    return False
