"""The helper process that keeps one Ray node up, and tells its parent of the cluster.

For a service with no address it is the whole cluster. With one, it joins as a node without
resources, because a driver can only attach through a node on its own machine. Workers and heads
are the same helper under other orders.
"""

import json
import logging
import os
import signal
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from depthsweep.sweeps.domain.hardware import Resources
from depthsweep.sweeps.processes import lifeline
from depthsweep.sweeps.processes.messages import DRAIN_SIGNAL, NodeOrders, Status
from depthsweep.sweeps.processes.signals import set_from_handler
from depthsweep.sweeps.tune import ray_internals, scratch
from depthsweep.sweeps.tune.autoscaling import Demand
from depthsweep.trainers.error_text import first_line
from depthsweep.trainers.orphans import end_own_group
from depthsweep.trainers.script.containment import upkeep
from depthsweep.trainers.script.node_settings import NodeSettings

_CLEAN_SECONDS = 600


def _start(orders: NodeOrders, folder: Path) -> Any:
    if orders.address is None:
        return ray_internals.start_alone(orders.cpus, orders.gpus, folder)
    if orders.head:
        return ray_internals.start_head(orders.address, folder)
    return ray_internals.join(orders.address, orders.ip, orders.cpus, orders.gpus, folder)


def _look_after_scripts(orders: NodeOrders) -> None:
    node, token = NodeSettings.read(), os.environ.get("RAY_AUTH_TOKEN_PATH")
    if orders.cpus == 0 or orders.head:
        return
    if why := upkeep.why_not_separable(node, [Path(token)] if token else []):
        raise ray_internals.Refused(f"DEPTHSWEEP_TRIAL_UIDS cannot be used: {why}")

    def keep_clean() -> None:
        while True:
            with suppress(OSError):
                upkeep.clean_cache(node)
            time.sleep(_CLEAN_SECONDS)

    threading.Thread(target=keep_clean, daemon=True).start()


def main() -> None:
    orders, leaving = lifeline.attach(NodeOrders, grace=10)
    try:
        with scratch.node_folder() as folder:
            _keep_up(orders, leaving, folder)
    finally:
        # Nothing in Ray outlasts its drivers, so there is nothing to wait for.
        end_own_group()


def _keep_up(orders: NodeOrders, leaving: threading.Event, folder: Path) -> None:
    asked_to_drain, demand = threading.Event(), Demand()
    signal.signal(DRAIN_SIGNAL, lambda *_: set_from_handler(asked_to_drain))
    try:
        _look_after_scripts(orders)
        own_node = _start(orders, folder)
        while not leaving.is_set():
            cluster = ray_internals.survey(own_node, folder)
            lifeline.tell(Status(working=True, cluster=cluster))
            if cluster.own_node.draining and not cluster.own_node.cpus_used:
                break
            if asked_to_drain.is_set() and not cluster.own_node.draining:
                ray_internals.drain(own_node)
            if cluster.demand_file.exists():
                ray_internals.connect(cluster, {})
                demand.show(
                    [Resources(*each) for each in json.loads(cluster.demand_file.read_text())]
                )
            scratch.clean_node(folder)
            leaving.wait(orders.survey_seconds)
        if orders.address:
            ray_internals.leave(own_node)
    except Exception as error:
        logging.exception("Ray failed")
        cause = first_line(error) or type(error).__name__
        lifeline.tell(Status(error=cause, refused=isinstance(error, ray_internals.Refused)))
