"""Keeps this machine in a Ray cluster, as a worker or as its head, until a signal ends that."""

import math
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from depthsweep.service.config.settings import Settings
from depthsweep.service.home.privacy import keep_from_others
from depthsweep.service.runtime.gpu_warning import warn_if_torch_is_unfit
from depthsweep.service.runtime.stopping import STOP_AT_ONCE, handle_stop_signals
from depthsweep.service.supervisor.child import Child
from depthsweep.sweeps.domain.errors import Unavailable
from depthsweep.sweeps.processes.messages import DRAIN_SIGNAL, Cluster, NodeOrders
from depthsweep.sweeps.tune.environment import is_local, ray_environment

_DRAINING = "Draining: its jobs save and move, and those that cannot resume run to their end."
_POLL_SECONDS = 0.2
_RETRY_SECONDS = 3.0
_LEAVE_SECONDS = 10.0
_USUAL_NOTICE_SECONDS = 30.0
"""How long before `leave_by` a node begins to drain, where `drain_seconds` does not say."""


def keep_node(
    settings: Settings,
    say: Callable[[str], None],
    ready_file: Path | None,
    drain_seconds: float | None = 0,
    leave_by: float = math.inf,
    **role: Any,
) -> None:
    """Waits for a head that is away. Raises `Unavailable` if the head will not have this node.

    `ready_file` exists while the node is in the cluster. After a first signal, or ahead of the
    time `leave_by`, its jobs get `drain_seconds` to move or end, or with None all that they need.
    """
    address = settings.ray_address
    assert address is not None
    leaving, hurry = threading.Event(), threading.Event()
    handle_stop_signals(leaving, hurry)
    notice = _USUAL_NOTICE_SECONDS if drain_seconds is None else drain_seconds

    def stays(seconds: float) -> bool:
        if time.time() >= leave_by - notice - _LEAVE_SECONDS:
            leaving.set()
        return not leaving.wait(seconds)

    if settings.trial_uids:
        keep_from_others(settings.home)
    log_file = settings.home / "logs" / "node.log"
    cpus, gpus, said = settings.cpus, settings.gpus, None
    orders = NodeOrders(address=address, cpus=cpus, gpus=gpus, survey_seconds=2, **role)

    def report(status: str, *, ready: bool = False) -> None:
        nonlocal said
        if status != said:
            say(said := status)
        if ready_file and ready:
            ready_file.touch()
        elif ready_file:
            ready_file.unlink(missing_ok=True)

    report(f"Starting a node for the cluster at {address}. Its log is {log_file}")
    if not orders.head:
        warn_if_torch_is_unfit(settings, say)
    while stays(0):
        variables = ray_environment(None, single_node=is_local(address)) | settings.node_variables
        child = Child("depthsweep.sweeps.tune.cluster", variables, log_file)
        child.order(orders)
        try:
            while child.status is None and stays(_POLL_SECONDS):
                if joined := _joined(child.message.cluster):
                    report(joined, ready=True)
            if child.status is None and child.message.cluster and drain_seconds != 0:
                seconds = drain_seconds or max(0, leave_by - _LEAVE_SECONDS - time.time())
                limit = "" if math.isinf(seconds) else f" They have {seconds:.0f} s."
                report(f"{_DRAINING}{limit} {STOP_AT_ONCE}")
                _drain(child, seconds, hurry)
        finally:
            child.stop(threading.Event())
        cause = child.message.error or f"the node ended with status {child.status}"
        if child.message.refused:
            raise Unavailable(cause)
        if not leaving.is_set():
            report(f"Waiting: {cause}")
        leaving.wait(_RETRY_SECONDS)
    report("Left the cluster.")


def _drain(child: Child, seconds: float, hurry: threading.Event) -> None:
    child.signal(DRAIN_SIGNAL)
    deadline = time.monotonic() + seconds
    while child.status is None and time.monotonic() < deadline and not hurry.wait(_POLL_SECONDS):
        pass


def _joined(cluster: Cluster | None) -> str | None:
    if cluster is None:
        return None
    node = cluster.own_node
    return f"Joined as {node.name} ({node.address}) with {node.cpus:g} CPUs and {node.gpus:g} GPUs."
