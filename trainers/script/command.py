"""The macros of a spec's `command`. Each word stays one argument, and none is expanded twice."""

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import PurePath
from typing import Any

from depthsweep.trainers.error_text import did_you_mean
from depthsweep.trainers.script.adapters.hydra_overrides import override

DEFAULT = ("${env}", "${interpreter}", "${program}", "${args}")
SHELLS = ("sh", "bash", "zsh", "dash", "ksh")

_ARGUMENTS: dict[str, Callable[[str, Any], list[str]]] = {
    "${args}": lambda name, value: [f"--{name}={value}"],
    "${args_no_hyphens}": lambda name, value: [f"{name}={value}"],
    "${args_no_equals}": lambda name, value: [f"--{name}", str(value)],
    "${args_append_hydra}": lambda name, value: [f"+{override(name, value)}"],
    "${args_override_hydra}": lambda name, value: [f"++{override(name, value)}"],
    "${args_no_boolean_flags}": lambda name, value: (
        [f"--{name}"] * value if isinstance(value, bool) else [f"--{name}={value}"]
    ),
    "${args_negated_flags}": lambda name, value: (
        [f"--{name}" if value else f"--no-{name}"]
        if isinstance(value, bool)
        else [f"--{name}={value}"]
    ),
}
_TEXTS = (
    *("env", "interpreter", "program", "args_json", "args_json_file"),
    *("seed", "checkpoint_dir", "model_dir"),
)
_KNOWN = [*_ARGUMENTS, *(f"${{{name}}}" for name in _TEXTS)]
_MACRO = re.compile(r"(\$?)\$\{(envvar:[^}]*|\w+)\}")
"""A further `$` before one leaves it for the script to read."""


def check(command: Sequence[str], program: str | None) -> None:
    """Raises `ValueError` for a command that cannot be run."""
    if any("\0" in word for word in [*command, program or ""]):
        raise ValueError("cannot hold a NUL character")
    first = next((word for word in command if word != "${env}"), None)
    if first is None or first in _ARGUMENTS or first.startswith("${args_json"):
        raise ValueError("starts no program; begin it with ${env}, ${interpreter}, ${program}")
    for word in command:
        if "program" in _names(word) and program is None:
            raise ValueError("uses ${program}, but the spec has no program")
        for macro in (f"${{{name}}}" for name in _names(word)):
            if macro in _ARGUMENTS and macro != word:
                raise ValueError(f"{macro} makes several arguments, so it must be an item alone")


def unknown_macros(command: Sequence[str]) -> Iterator[str]:
    """What is wrong with each. The text after a shell's `-c` may use that shell's variables."""
    for at, word in enumerate(command):
        is_shell_text = _is_shell_text(command[:at])
        for name in _names(word):
            if (macro := f"${{{name}}}") in _KNOWN or name.startswith("envvar:"):
                continue
            hint = did_you_mean(macro, _KNOWN, cutoff=0.75)
            is_set_there = re.search(rf"\b{name}(=|\s+in\b)", word)
            if not is_shell_text or (
                did_you_mean(macro, _KNOWN, cutoff=0.9) and name.islower() and not is_set_there
            ):
                hint = hint or "a variable is ${envvar:NAME}"
                yield f"there is no macro {macro}; {hint} (${macro} passes it on as {macro})"


def _is_shell_text(before: Sequence[str]) -> bool:
    has_shell = any(PurePath(word).name in SHELLS for word in before)
    return has_shell and bool(re.fullmatch(r"-[a-z]*c[a-z]*", before[-1]))


def _names(word: str) -> list[str]:
    return [name for escaped, name in _MACRO.findall(word) if not escaped]


def uses(command: Sequence[str], *macros: str) -> bool:
    return any(name in macros for word in command for name in _names(word))


def variables(command: Sequence[str]) -> list[str]:
    """The names that `${envvar:NAME}` asks for."""
    macros = (name for word in command for name in _names(word))
    return [name.removeprefix("envvar:") for name in macros if name.startswith("envvar:")]


def arguments(
    command: Sequence[str], params: Mapping[str, Any], uses_hydra: bool = False
) -> dict[str, list[str]]:
    """Each parameter's words. Empty if the command has no macro that makes such."""
    macro = next((word for word in command if word in _ARGUMENTS), None)
    if uses_hydra and macro == "${args_no_hyphens}":
        return {name: [override(name, value)] for name, value in params.items()}
    return {name: _ARGUMENTS[macro](name, value) for name, value in params.items()} if macro else {}


def expand(
    command: Sequence[str],
    params: Mapping[str, Any],
    texts: Mapping[str, str],
    uses_hydra: bool = False,
) -> list[str]:
    """`texts` holds the macros that the parameters alone do not settle. Others stay as written."""
    texts = {"env": "/usr/bin/env", "args_json": json.dumps(params), **texts}

    def text_of(found: re.Match[str]) -> str:
        return found[0][1:] if found[1] else texts.get(found[2], found[0])

    words = []
    for word in command:
        if word in _ARGUMENTS:
            words += [
                part for words in arguments([word], params, uses_hydra).values() for part in words
            ]
        else:
            words.append(_MACRO.sub(text_of, word))
    return words
