"""W&B's `command` macros. Each word stays one argument, and no value is expanded again."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from depthsweep.trainers.error_text import did_you_mean

DEFAULT = ("${env}", "${interpreter}", "${program}", "${args}")

_ARGUMENTS: dict[str, Callable[[str, Any], list[str]]] = {
    "${args}": lambda name, value: [f"--{name}={value}"],
    "${args_no_hyphens}": lambda name, value: [f"{name}={value}"],
    "${args_no_equals}": lambda name, value: [f"--{name}", str(value)],
    "${args_append_hydra}": lambda name, value: [f"+{name}={_for_hydra(value)}"],
    "${args_override_hydra}": lambda name, value: [f"++{name}={_for_hydra(value)}"],
    "${args_no_boolean_flags}": lambda name, value: (
        [f"--{name}"] * value if isinstance(value, bool) else [f"--{name}={value}"]
    ),
}
_TEXTS = ("env", "interpreter", "program", "args_json", "args_json_file", "seed", "checkpoint_dir")
_MACRO = re.compile(r"\$\{(envvar:[^}]*|\w+)\}")


def check(command: Sequence[str], program: str | None) -> None:
    """Raises `ValueError`. Within a word, an unknown `${…}` is left for the script to read."""
    known = [*_ARGUMENTS, *(f"${{{name}}}" for name in _TEXTS)]
    if any("\0" in word for word in [*command, program or ""]):
        raise ValueError("cannot hold a NUL character")
    first = next((word for word in command if word != "${env}"), None)
    if first is None or first in _ARGUMENTS or first.startswith("${args_json"):
        raise ValueError("starts no program; begin it with ${env}, ${interpreter}, ${program}")
    for word in command:
        if "${program}" in word and program is None:
            raise ValueError("uses ${program}, but the spec has no program")
        for macro in _ARGUMENTS:
            if macro in word and macro != word:
                raise ValueError(f"{macro} makes several arguments, so it must be an item alone")
        if re.fullmatch(r"\$\{\w+\}", word) and word not in known:
            hint = did_you_mean(word, known, cutoff=0.75) or "a variable is ${envvar:NAME}"
            raise ValueError(f"there is no macro {word}; {hint}")


def variables(command: Sequence[str]) -> list[str]:
    """The names that `${envvar:NAME}` asks for."""
    macros = (name for word in command for name in _MACRO.findall(word))
    return [name.removeprefix("envvar:") for name in macros if name.startswith("envvar:")]


def expand(
    command: Sequence[str],
    params: Mapping[str, Any],
    texts: Mapping[str, str],
    uses_hydra: bool = False,
) -> list[str]:
    """`texts` holds the macros that the parameters alone do not settle. Others stay as written."""
    texts = {"env": "/usr/bin/env", "args_json": json.dumps(params), **texts}
    words = []
    for word in command:
        if uses_hydra and word == "${args_no_hyphens}":
            words += [f"{name}={_for_hydra(value)}" for name, value in params.items()]
        elif form := _ARGUMENTS.get(word):
            words += [part for name, value in params.items() for part in form(name, value)]
        else:
            words.append(_MACRO.sub(lambda found: texts.get(found[1], found[0]), word))
    return words


def _for_hydra(value: Any) -> str:
    """In the grammar of Hydra's overrides."""
    if isinstance(value, dict):
        keys = (re.sub(r"([\\()\[\]{}:=, \t])", r"\\\1", key) for key in value)
        return "{" + ",".join(map("{}:{}".format, keys, map(_for_hydra, value.values()))) + "}"
    if isinstance(value, list):
        return f"[{','.join(map(_for_hydra, value))}]"
    if not isinstance(value, str):
        return "null" if value is None else str(value)
    if re.fullmatch(r"(?!(?i:null|true|false|inf|nan)$)[A-Za-z/][A-Za-z0-9_./-]*", value):
        return value
    # Only those backslashes are doubled that stand before a quote or at the end.
    return "'" + re.sub(r"(\\*)('|\Z)", lambda m: 2 * m[1] + (m[2] and "\\'"), value) + "'"
