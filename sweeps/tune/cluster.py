"""The helper process that keeps one Ray node up, and tells its parent of the cluster.

For a service with no address it is the whole cluster. With one, it joins as a node without
resources, because a driver can only attach through a node on its own machine. Workers and heads
are the same helper under other orders.
"""

import logging
import threading
from dataclasses import asdict
from pathlib import Path
from typing import Any

import ray

from depthsweep.sweeps.processes import lifeline
from depthsweep.sweeps.tune import node, scratch


def connect(address: str, runtime_env: dict[str, Any]) -> None:
    """Attach as a driver. `address` is the one that the helper tells."""
    # A machine may hold several nodes, and Ray tells them apart by their folders.
    head, _, folder = address.partition(" ")
    quiet = {"log_to_driver": False, "logging_level": logging.WARNING}
    ray.init(address=head, runtime_env=runtime_env, _temp_dir=folder, **quiet)


def _start(orders: dict[str, Any], folder: Path) -> Any:
    if orders.get("head"):
        return node.start_head(orders["address"], folder)
    if orders["address"]:
        return node.join(
            orders["address"], orders.get("ip"), orders["cpus"], orders["gpus"], folder
        )
    return node.start_alone(orders["cpus"], orders["gpus"], folder)


def main() -> None:
    orders, leaving = lifeline.attach(grace=10)
    try:
        with scratch.node_folder() as folder:
            _keep_up(orders, leaving, folder)
    finally:
        # Nothing in Ray outlasts its drivers, so there is nothing to wait for.
        lifeline.end_group()


def _keep_up(orders: dict[str, Any], leaving: threading.Event, folder: Path) -> None:
    try:
        own = _start(orders, folder)
        address = f"{own.gcs_address} {folder}"
        while not leaving.is_set():
            nodes = [asdict(found) for found in node.survey(own)]
            lifeline.tell(address=address, own=own.node_id, nodes=nodes)
            leaving.wait(orders.get("seconds", 0.5))
        if orders["address"]:
            node.leave(own)
    except Exception as error:
        logging.exception("Ray failed")
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        lifeline.tell(error=cause, refused=isinstance(error, node.Refused))
