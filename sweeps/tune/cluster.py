"""The helper process that keeps one Ray node up, and tells its parent of the cluster.

For a service with no address it is the whole cluster. With one, it joins as a node without
resources, because a driver can only attach through a node on its own machine. Workers and heads
are the same helper under other orders.
"""

import logging
import threading
from pathlib import Path
from typing import Any

from depthsweep.sweeps.processes import lifeline
from depthsweep.sweeps.processes.messages import NodeOrders, Status
from depthsweep.sweeps.tune import ray_internals, scratch
from depthsweep.trainers.error_text import first_line
from depthsweep.trainers.orphans import end_own_group


def _start(orders: NodeOrders, folder: Path) -> Any:
    if orders.address is None:
        return ray_internals.start_alone(orders.cpus, orders.gpus, folder)
    if orders.head:
        return ray_internals.start_head(orders.address, folder)
    return ray_internals.join(orders.address, orders.ip, orders.cpus, orders.gpus, folder)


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
            lifeline.tell(Status(working=True, cluster=ray_internals.survey(own, folder)))
            scratch.remove_abandoned(folder)  # What killed workers and drivers have left.
            leaving.wait(orders.survey_seconds)
        if orders.address:
            ray_internals.leave(own)
    except Exception as error:
        logging.exception("Ray failed")
        cause = first_line(error) or type(error).__name__
        lifeline.tell(Status(error=cause, refused=isinstance(error, ray_internals.Refused)))
