"""The variables and the Python of whoever started a sweep, as each node can use them."""

import os
import re
import shutil
import socket
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

INSTALL = str(Path(__file__).parents[2])
"""Where this copy of depthsweep lies, which tells one Python's packages from another's."""

_OF_THE_SESSION = re.compile(
    r"_|PWD|OLDPWD|SHLVL|HOSTNAME|TMPDIR|TE?MP|DISPLAY|XAUTHORITY|KRB5CCNAME|\w+_VISIBLE_DEVICES"
    r"|(SSH|DBUS|XDG_SESSION|XDG_RUNTIME|PBS|PMIX?)_\w+|SLURM(?!_ARRAY)\w+"
)
_OF_THE_INSTALL = re.compile(
    r"PATH|HOME|USER|LOGNAME|SHELL|LANG|VIRTUAL_ENV|PYTHON(PATH|HOME|USERBASE)|CUDA_(HOME|PATH)"
    r"|(CONDA|LD|DYLD|LC|XDG|SSL_CERT)_\w+"
)
_OF_THE_HARDWARE = re.compile(r"(NCCL|GLOO)_(SOCKET|IB)_\w+|NVIDIA_\w+")


def is_of_the_session(name: str) -> bool:
    """Whether the variable loses its meaning once its login or its cluster job has ended."""
    return bool(_OF_THE_SESSION.fullmatch(name))


@dataclass(frozen=True, kw_only=True)
class Starter:
    """What the process that started the sweep had. It takes the place of the worker's own."""

    variables: Mapping[str, str] = field(repr=False)
    python: str
    install: str = INSTALL
    host: str = field(default_factory=socket.gethostname)

    def on_this_node(self) -> Self:
        """Another machine keeps what describes itself, and its own Python if it lacks this one."""
        has_install = bool(shutil.which(self.python)) and Path(self.install).is_dir()
        if self.host == socket.gethostname() and shutil.which(self.python):
            return self

        def holds_here(name: str, value: str) -> bool:
            if is_of_the_session(name) or (_OF_THE_INSTALL.fullmatch(name) and not has_install):
                return False
            is_lost = value.startswith("/") and not any(map(os.path.exists, value.split(":")))
            return name not in os.environ or not (is_lost or _OF_THE_HARDWARE.fullmatch(name))

        given = {name: value for name, value in self.variables.items() if holds_here(name, value)}
        python = self.python if has_install else sys.executable
        return replace(self, variables={**os.environ, **given}, python=python)
