"""Tells the sweep once the script has opened the file that `config` names."""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from typing import Any

from . import channel

_STARTS_A_PROGRAM = {"subprocess.Popen", "os.system", "os.exec", "os.posix_spawn"}


def watch(config: str) -> None:
    name, told = os.path.basename(config), False  # noqa: PTH119

    def hear(event: str, details: tuple[Any, ...]) -> None:
        nonlocal told
        # What another program opens cannot be seen.
        if not told and (event in _STARTS_A_PROGRAM or (event == "open" and is_config(details[0]))):
            told = True
            channel.send(opened_config=True)

    def is_config(path: Any) -> bool:
        with suppress(OSError, TypeError):
            return os.fsdecode(path).endswith(name) and os.path.samefile(path, config)  # noqa: PTH121
        return False

    sys.addaudithook(hear)
