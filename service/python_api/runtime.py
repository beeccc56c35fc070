"""The runtime that calls of `depthsweep.run` share, from the first until the process ends."""

import atexit
import logging
from contextlib import suppress

from depthsweep.service.config.logs import JsonFormatter
from depthsweep.service.config.settings import Settings
from depthsweep.service.runtime.embedded import Embedded
from depthsweep.sweeps.domain.errors import SweepError

_open: list[tuple[Embedded, logging.Handler]] = []


def runtime_for(settings: Settings) -> Embedded:
    """Other settings, or a home that has been removed, take a new one."""
    if _open and (_open[0][0].settings != settings or not (settings.home / "logs").is_dir()):
        close()
    if not _open:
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
