"""Keeps this machine in a Ray cluster, as a worker or as its head, until a signal ends that."""

import signal
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from depthsweep.service.config.settings import Settings
from depthsweep.service.supervisor.child import Child
from depthsweep.sweeps.domain.errors import Unavailable
from depthsweep.sweeps.processes.messages import Cluster, NodeOrders
from depthsweep.sweeps.tune.environment import is_local, ray_environment

_POLL_SECONDS = 0.2
_RETRY_SECONDS = 3.0


def keep_node(
    settings: Settings, say: Callable[[str], None], ready_file: Path | None, **role: Any
) -> None:
    """Waits for a head that is away. Raises `Unavailable` if the head will not have this node.

    `ready_file` exists while the node is in the cluster.
    """
    address = settings.ray_address
    assert address is not None
    leaving = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: leaving.set())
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
    while not leaving.is_set():
        variables = ray_environment(None, single_node=is_local(address))
        child = Child("depthsweep.sweeps.tune.cluster", variables, log_file)
        child.order(orders)
        try:
            while child.status is None and not leaving.wait(_POLL_SECONDS):
                if joined := _joined(child.message.cluster):
                    report(joined, ready=True)
        finally:
            child.stop(threading.Event())
        cause = child.message.error or f"the node ended with status {child.status}"
        if child.message.refused:
            raise Unavailable(cause)
        report("Left the cluster." if leaving.is_set() else f"Waiting: {cause}")
        leaving.wait(_RETRY_SECONDS)


def _joined(cluster: Cluster | None) -> str | None:
    if cluster is None:
        return None
    own = next(node for node in cluster.nodes if node.id == cluster.node_id)
    return f"Joined as {own.name} ({own.address}) with {own.cpus:g} CPUs and {own.gpus:g} GPUs."
