"""The helper process that keeps the service's Ray node up, and tells the service of the cluster.

With no address it is the whole cluster. With one, it joins as a node without resources, because a
driver can only attach through a node on its own machine.
"""

import logging
import os
import shutil
import subprocess
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path
from typing import Any

import ray

from depthsweep.sweeps import lifeline
from depthsweep.sweeps.sharing import Node
from depthsweep.sweeps.tune.environment import head_environment

_QUIET: dict[str, Any] = {"log_to_driver": False, "logging_level": logging.WARNING}


def connect(address: str, runtime_env: dict[str, Any] | None = None) -> None:
    ray.init(address=address, runtime_env=runtime_env, **_QUIET)


def _start(orders: dict[str, Any], folder: Path) -> str:
    os.environ.update(head_environment(folder / "home"))
    context = ray.init(
        address="local",
        num_cpus=orders["cpus"],
        num_gpus=orders["gpus"],
        include_dashboard=False,
        _temp_dir=str(folder),
        **_QUIET,
    )
    return str(context.address_info["gcs_address"])


def _join(address: str) -> subprocess.Popen[bytes]:
    command = [sys.executable, "-m", "ray.scripts.scripts", "start", "--block"]
    command += [f"--address={address}", "--num-cpus=0", "--num-gpus=0", "--disable-usage-stats"]
    node = subprocess.Popen(command, stdin=subprocess.DEVNULL)
    connect(address)
    return node


def nodes() -> list[Node]:
    free = ray._private.state.available_resources_per_node()
    found = []
    for node in ray.nodes():
        if node["Alive"]:
            total = node["Resources"]
            left = free.get(node["NodeID"], total)
            cpus, gpus = total.get("CPU", 0.0), total.get("GPU", 0.0)
            found.append(
                Node(
                    id=node["NodeID"],
                    name=node["NodeManagerHostname"],
                    address=node["NodeManagerAddress"],
                    cpus=cpus,
                    gpus=gpus,
                    cpus_used=round(cpus - left.get("CPU", 0.0), 4),
                    gpus_used=round(gpus - left.get("GPU", 0.0), 4),
                )
            )
    return sorted(found, key=lambda node: (node.name, node.id))


def main() -> None:
    orders, leaving = lifeline.attach(grace=10)
    # Not under the home: a socket's path may have only about a hundred characters.
    folder = Path(tempfile.mkdtemp(prefix="ds-ray-"))
    try:
        address = orders["address"]
        if address:
            _join(address)
        else:
            address = _start(orders, folder)
        own = ray.get_runtime_context().get_node_id()
        while not leaving.is_set():
            found = nodes()
            if own not in [node.id for node in found]:
                raise RuntimeError("the service's own node has left the cluster")
            lifeline.tell(address=address, nodes=[asdict(node) for node in found])
            leaving.wait(0.5)
    except Exception as error:
        logging.exception("Ray failed")
        lifeline.tell(error=str(error).strip().partition("\n")[0] or type(error).__name__)
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        # Nothing in Ray outlasts its drivers, so there is nothing to wait for.
        lifeline.end_group()


if __name__ == "__main__":
    main()
