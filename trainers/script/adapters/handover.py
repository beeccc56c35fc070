"""What the worker tells the adapters about this run's parameters and seed."""

from __future__ import annotations

import json
import os
from functools import lru_cache
from typing import Any, NamedTuple

VARIABLE = "DEPTHSWEEP_HANDOVER"


class Handover(NamedTuple):
    sent: dict[str, list[str] | None] = {}  # noqa: RUF012
    """The words that hold each parameter. None for one that the command leaves out."""
    fixed_words: list[str] = []  # noqa: RUF012
    """What else the spec's command gives the script."""
    seed: int | None = None
    """Set if the sweep uses several."""
    offers_seed: bool = False
    """Whether the script's own seed option or setting is to get it."""
    shifts_constants: bool = False
    project: str = ""
    """The folder that holds the script's own code."""
    inherited: dict[str, Any] = {}  # noqa: RUF012
    """For a pbt fork, its parent's value of each parameter that has changed."""
    in_config: bool = False
    """Whether the parameters are in the file that `config` names."""
    null_tests: list[str] = []  # noqa: RUF012
    """If a parameter is null, the lines of code that may take a text for that."""


@lru_cache(maxsize=1)
def handover() -> Handover:
    return Handover(**json.loads(os.environ.get(VARIABLE, "{}")))


@lru_cache(maxsize=1)
def parameters() -> dict[str, Any]:
    return dict(json.loads(os.environ.get("DEPTHSWEEP_PARAMS", "{}")))
