"""Which of a script's options and settings is the seed of its training."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from . import channel
from .handover import handover

_SEED = re.compile(
    r"(random|rand|rng|manual|global|base|main|run|exp|experiment|train|training|model|init"
    r"|torch|pytorch|numpy|np|tf|jax)?seed(everything|value|val|num|number)?|randomstate"
)
_OF_SOMETHING_ELSE = re.compile(r"data|split|fold|eval|test|valid|^val$|^hydra$")


def _last_part(name: str) -> str:
    return re.sub(r"[-_+]", "", name.rpartition(".")[2]).lower()


def seed_names(names: Iterable[str]) -> list[str]:
    """Of dotted names. One that splits the data is left alone, so all runs share their test."""
    found = [
        name
        for name in names
        if _SEED.fullmatch(_last_part(name))
        and not any(map(_OF_SOMETHING_ELSE.search, name.lower().split(".")[:-1]))
    ]
    # Beside a seed, scikit-learn's name for it is mostly that of a split.
    return [name for name in found if _last_part(name) != "randomstate"] or found


def leaves(settings: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in settings.items():
        if isinstance(value, Mapping) and value:
            yield from leaves(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def seed_paths(settings: Mapping[Any, Any]) -> list[str]:
    """Those that hold a number or nothing. One that refers to another follows that one."""
    found = leaves(settings)
    return seed_names(k for k, v in found if type(v) in (int, type(None)) or str(v) == "???")


def with_run_seed(name: str, value: Any) -> Any:
    """A setting that the script gives to `wandb.config`, with the run's seed for its own."""
    paths = seed_paths({name: value}) if handover().offers_seed else []

    def seeded(path: str, part: Any) -> Any:
        if path in paths and part != handover().seed:
            channel.send(seed_given=f"wandb.config's {path}", only_here=True)
            return handover().seed
        if isinstance(part, Mapping) and any(wanted.startswith(f"{path}.") for wanted in paths):
            return {key: seeded(f"{path}.{key}", inner) for key, inner in part.items()}
        return part

    return seeded(name, value)
