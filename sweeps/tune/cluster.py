"""The helper process that keeps one Ray node up, and tells its parent of the cluster.

For a service with no address it is the whole cluster. With one, it joins as a node without
resources, because a driver can only attach through a node on its own machine. Workers and heads
are the same helper under other orders.
"""

import logging
import threading
from pathlib import Path
from typing import Any

import ray

from depthsweep.sweeps.processes import lifeline
from depthsweep.sweeps.processes.messages import (
    Cluster,
    NodeOrders,
    Status,
)
from depthsweep.sweeps.tune import node, scratch
from depthsweep.trainers.error_text import first_line
from depthsweep.trainers.orphans import end_own_group


def connect(cluster: Cluster, runtime_env: dict[str, Any]) -> None:
    """Attach as a driver."""
    # A machine may hold several nodes, and Ray tells them apart by their folders.
    quiet = {"log_to_driver": False, "logging_level": logging.WARNING}
    ray.init(cluster.address, runtime_env=runtime_env, _temp_dir=str(cluster.node_folder), **quiet)


def _start(orders: NodeOrders, folder: Path) -> Any:
    if orders.address is None:
        return node.start_alone(orders.cpus, orders.gpus, folder)
    if orders.head:
        return node.start_head(orders.address, folder)
    return node.join(orders.address, orders.ip, orders.cpus, orders.gpus, folder)


def main() -> None:
    orders, leaving = lifeline.attach(NodeOrders, grace=10)
    try:
        with scratch.node_folder() as folder:
            _keep_up(orders, leaving, folder)
    finally:
        # Nothing in Ray outlasts its drivers, so there is nothing to wait for.
        end_own_group()


def _keep_up(orders: NodeOrders, leaving: threading.Event, folder: Path) -> None:
    try:
        own = _start(orders, folder)
        while not leaving.is_set():
            nodes = node.survey(own)
            cluster = Cluster(
                address=own.gcs_address, node_id=own.node_id, node_folder=folder, nodes=nodes
            )
            lifeline.tell(Status(working=True, cluster=cluster))
            leaving.wait(orders.survey_seconds)
        if orders.address:
            node.leave(own)
    except Exception as error:
        logging.exception("Ray failed")
        cause = first_line(error) or type(error).__name__
        lifeline.tell(Status(error=cause, refused=isinstance(error, node.Refused)))
