"""The runtime that calls of `depthsweep.run` share, from the first until the process ends."""

import atexit
import logging
import os
import re
from contextlib import suppress

from depthsweep.service.config.logs import JsonFormatter
from depthsweep.service.config.settings import Settings
from depthsweep.service.runtime.embedded import Embedded
from depthsweep.sweeps.domain.errors import SweepError

_READ_BY_THE_NODE = re.compile(r"\w+_VISIBLE_DEVICES|RAY_\w+|UV_\w+|(?i:\w+_proxy)")
_open: list[tuple[Embedded, logging.Handler]] = []
_variables: dict[str, str] = {}
"""As they were when it started, which is how its nodes and workers have them."""


def runtime_for(settings: Settings, *, runs_a_script: bool) -> Embedded:
    """Other settings or variables, or a home that has been removed, take a new one."""
    changed = {name for name, _ in _variables.items() ^ os.environ.items()}
    if runs_a_script:  # It is given the others anew for each sweep.
        changed = {name for name in changed if _READ_BY_THE_NODE.fullmatch(name)}
    if _open and (
        changed or _open[0][0].settings != settings or not (settings.home / "logs").is_dir()
    ):
        close()
    if not _open:
        _variables.clear()
        _variables.update(os.environ)
        runtime = Embedded(settings, reused=True)
        # The root logger is the caller's.
        handler = runtime.log_handler()
        handler.setFormatter(JsonFormatter())
        logger = logging.getLogger("depthsweep")
        logger.addHandler(handler)
        logger.setLevel(logging.INFO)
        logger.propagate = False
        _open.append((runtime, handler))
        runtime.supervisor.start_cluster()
    return _open[0][0]


@atexit.register
def close() -> None:
    """A call returns before its report is written and MLflow has it, so that is waited for here."""
    while _open:
        runtime, handler = _open.pop()
        try:
            with suppress(SweepError):
                for sweep_id in (
                    runtime.started if (runtime.settings.home / "logs").is_dir() else ()
                ):
                    runtime.wait_for_mirror(sweep_id)
        finally:
            runtime.supervisor.stop()
            logging.getLogger("depthsweep").removeHandler(handler)
            handler.close()
