"""The settings that a short run showed its script to have."""

import ast
import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from depthsweep.service.submission.first_spec.ranges import Setting, count_known
from depthsweep.service.submission.first_spec.short_run import ShortRun
from depthsweep.trainers.script.adapters import survey
from depthsweep.trainers.script.config_file import ConfigError, ConfigFile

_DETAILS = ("choices", "flags", "arrives_as_text")


def heard(run: ShortRun, arguments: Sequence[str]) -> list[Setting]:
    """Those of its parsers, of Hydra and of wandb.config, except what the `arguments` set."""
    found: dict[str, Setting] = {}
    for message in (message for message in run.messages if "setting" in message):
        name = message["setting"]
        if message["of"] == "options" or name not in found:
            more = {key: message[key] for key in _DETAILS if key in message}
            found[name] = Setting(name, message["value"], **more)
    given = {word.partition("=")[0].lstrip("+") for word in arguments}

    def is_given(setting: Setting) -> bool:
        spellings = {flag.replace("_", "-") for flag in setting.flags} | {*setting.flags}
        return not given.isdisjoint({setting.name, *spellings, f"--{setting.name}"})

    return [setting for setting in found.values() if not is_given(setting)]


def constants(source: bytes) -> list[Setting]:
    """The numbers that a script assigns at its top level, which it may not take as options."""
    found = []
    with suppress(SyntaxError, ValueError, RecursionError):
        for statement in ast.parse(source).body:
            match statement:
                case ast.Assign([ast.Name(name)], ast.Constant(int() | float() as value)):
                    if type(value) is not bool and math.isfinite(value):
                        found.append(Setting(name, value))
    return found


def in_file(name: str, content: bytes) -> list[Setting]:
    with suppress(ConfigError):
        values = ((key, _typed(value)) for key, value in ConfigFile(name, content).values())
        return [Setting(key, value) for key, value in values if type(value) in (int, float)]
    return []


def _typed(value: object) -> Any:
    """A YAML file's real numbers are read as text. One that is not finite is left out."""
    with suppress(ValueError):
        if isinstance(value, str | float):
            return float(value) if math.isfinite(float(value)) else None
    return value


def best_config(run: ShortRun, heard: Sequence[Setting]) -> str | None:
    """The file to put the parameters in, if it has as many usual names as the options have.

    A script may lay its file over its options, and options of the same names get the values too.
    """
    if any(message.get("of") == survey.HYDRA for message in run.messages):
        return None
    counts = {name: count_known(in_file(name, content)) for name, content in run.configs.items()}
    enough = (name for name in counts if counts[name] >= max(1, count_known(heard)))
    return max(enough, key=counts.__getitem__, default=None)
