"""Starts the helpers that import Ray. It is quick to import, so they can start before the rest."""

import secrets
from pathlib import Path
from typing import Self

from filelock import FileLock

from depthsweep.service.config.settings import Settings
from depthsweep.service.supervisor.child import Child
from depthsweep.sweeps.processes.messages import NodeOrders
from depthsweep.sweeps.tune.environment import is_local, ray_environment

_NODE, _DRIVER = "depthsweep.sweeps.tune.cluster", "depthsweep.sweeps.tune.driver"


class RayHelpers:
    """In a `with` block, the first node and driver do their imports while the caller does its own.

    Until they are asked for they write nothing, so a command that is refused leaves no home.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._token = settings.home / "ray-token"
        self._ahead: dict[str, Child] = {}

    def __enter__(self) -> Self:
        for module in (_DRIVER, _NODE):
            self._ahead[module] = Child(module, self._variables(module), log_file=None)
        return self

    def __exit__(self, *_: object) -> None:
        while self._ahead:
            self._ahead.popitem()[1].kill()

    def start_node(self) -> Child:
        settings = self._settings
        child = self._start(_NODE, settings.home / "logs" / "ray.log")
        cpus, gpus = (0, 0) if settings.ray_address else (settings.cpus, settings.gpus)
        child.order(NodeOrders(address=settings.ray_address, cpus=cpus, gpus=gpus))
        return child

    def start_driver(self) -> Child:
        return self._start(_DRIVER, self._settings.home / "logs" / "driver.log")

    def _start(self, module: str, log_file: Path) -> Child:
        if not self._settings.ray_address:
            self._make_token()
        if (child := self._ahead.pop(module, None)) is None:
            return Child(module, self._variables(module), log_file)
        child.log_to(log_file)
        return child

    def _make_token(self) -> None:
        with FileLock(self._token.with_suffix(".lock")):
            if not self._token.exists() or not self._token.stat().st_size:
                self._token.touch(mode=0o600)
                self._token.write_text(secrets.token_hex(32))

    def _variables(self, module: str) -> dict[str, str]:
        settings = self._settings
        if address := settings.ray_address:  # Its token comes by Ray's own variables.
            variables = ray_environment(None, single_node=is_local(address))
        else:
            variables = ray_environment(self._token, single_node=True)
        if module == _DRIVER:
            return variables | {"OMP_NUM_THREADS": "1"}
        return variables if address else variables | settings.node_variables
