"""Writes values in the grammar of Hydra's overrides, and gives Hydra's config the run's seed."""

from __future__ import annotations

import functools
import re
from typing import Any

from . import channel, survey
from .edits import Edit
from .handover import handover
from .seed_settings import leaves, seed_paths

_has_command_line: list[bool] = []


def override(name: str, value: Any) -> str:
    return f"{name}={_text(value)}"


def _text(value: Any) -> str:
    if isinstance(value, dict):
        keys = (re.sub(r"([\\()\[\]{}:=, \t])", r"\\\1", key) for key in value)
        return "{" + ",".join(map("{}:{}".format, keys, map(_text, value.values()))) + "}"
    if isinstance(value, list):
        return f"[{','.join(map(_text, value))}]"
    if not isinstance(value, str):
        return "null" if value is None else str(value)
    if re.fullmatch(r"(?!(?i:null|true|false|inf|nan)$)[A-Za-z/][A-Za-z0-9_./-]*", value):
        return value
    # Only those backslashes are doubled that stand before a quote or at the end.
    return "'" + re.sub(r"(\\*)('|\Z)", lambda m: 2 * m[1] + (m[2] and "\\'"), value) + "'"


def note_command_line() -> None:
    """Without that, as under `hydra.compose`, no override can be given by hand."""
    _has_command_line.append(True)


def adapt(module: Any) -> None:
    if not (handover().offers_seed or survey.is_on()):
        return
    from omegaconf import OmegaConf  # type: ignore[import-not-found,unused-ignore]

    original = module.Hydra.compose_config

    @functools.wraps(original)
    def compose_config(self: Any, config_name: Any, overrides: Any, *args: Any, **keys: Any) -> Any:
        config = original(self, config_name, overrides, *args, **keys)
        settings = OmegaConf.to_container(config)
        paths = (
            seed_paths(settings) if isinstance(settings, dict) and handover().offers_seed else []
        )
        if _has_command_line and isinstance(settings, dict):
            own = {key: value for key, value in settings.items() if key != "hydra"}
            survey.tell_settings(survey.HYDRA, leaves(own))
        if not paths:
            return config
        if _has_command_line:
            channel.send(edits=[Edit([], [f"{path}=${{seed}}"]) for path in paths], withheld=False)
        channel.send(seed_given=f"Hydra's {paths[0]}", only_here=not _has_command_line)
        seeds = [f"{path}={handover().seed}" for path in paths]
        return original(self, config_name, [*overrides, *seeds], *args, **keys)

    module.Hydra.compose_config = compose_config
