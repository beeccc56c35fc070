"""Starts one Ray node, reads the cluster through it, and attaches to it.

This is the only module that uses Ray's private names, and its test fails when one changes.
`ray.init` cannot start a node that joins a cluster. `ray start` can, but not on loopback alone,
and it tells neither when the node is up nor why it is not. Both start a dashboard process even
when told not to, and reading the cluster's usage in public takes that dashboard.
"""

import asyncio
import logging
import os
import socket
from collections.abc import Container
from contextlib import suppress
from pathlib import Path
from typing import Any

import ray
from ray._private import node as ray_node
from ray._private.authentication.authentication_token_setup import ensure_token_if_auth_enabled
from ray._private.parameter import RayParams
from ray.core.generated.autoscaler_pb2 import DrainNodeReason
from ray.core.generated.gcs_pb2 import GcsNodeInfo
from ray.exceptions import AuthenticationError, GetTimeoutError, RpcError

from depthsweep.sweeps.domain.hardware import GpuFault, Node
from depthsweep.sweeps.processes import machine
from depthsweep.sweeps.processes.messages import Cluster
from depthsweep.sweeps.tune import fork_server, quarantine, scratch
from depthsweep.sweeps.tune.environment import head_environment, is_local, split_address
from depthsweep.trainers.script.node_settings import NodeSettings

_PATIENCE_SECONDS = 20
_TOKEN_ADVICE = "set RAY_AUTH_TOKEN or RAY_AUTH_TOKEN_PATH to the cluster's"
_VITAL = ("gcs_server", "raylet")
_OURS = {"depthsweep": "node"}
_SEPARATES = "depthsweep-separates-code"


class Refused(Exception):
    """The node cannot be part of the cluster, and trying again will not change that."""


class _Node(ray_node.Node):  # type: ignore[misc]
    def start_api_server(self, **_: Any) -> None:
        """Even with no dashboard Ray would start this and wait for it, for usage statistics."""


def start_alone(cpus: int | None, gpus: int | None, folder: Path) -> Any:
    """A whole cluster, which no other node can join."""
    os.environ.update(head_environment(folder / "home"))
    return _start("127.0.0.1", cpus, gpus, folder, head=True)


def start_head(address: str, folder: Path) -> Any:
    """A head for others to join at `address`. It runs no trials."""
    _check_token()
    host, port = split_address(address)
    ip = socket.gethostbyname(host)
    try:
        socket.create_server((ip, port)).close()
    except OSError as error:
        raise Refused(f"cannot listen on {address}: {os.strerror(error.errno or 0)}") from error
    os.environ.update(head_environment(folder / "home"))
    return _start(ip, 0, 0, folder, head=True, gcs_server_port=port)


def join(address: str, ip: str | None, cpus: int | None, gpus: int | None, folder: Path) -> Any:
    """`ip` is where the other nodes reach this one; by default, where the head sees it."""
    _check_token()
    try:
        with socket.create_connection(split_address(address), timeout=5) as probe:
            seen_from_head = probe.getsockname()[0]
    except OSError as error:
        raise ConnectionError(f"no head answers at {address}: {error.strerror or error}") from error
    name = socket.gethostname()
    try:
        gcs = ray._raylet.GcsClient(address=address)
        heads = [info for info in _members(gcs) if info.is_head_node]
        if not heads:
            raise ConnectionError(f"the head at {address} is still starting")
        ip = ip or (heads[0].node_manager_address if is_local(address) else seen_from_head)
        return _start(ip, cpus, gpus, folder, head=False, gcs_address=address)
    except AuthenticationError as error:
        raise Refused(
            f"node {name}: the head at {address} refuses its token; {_TOKEN_ADVICE}"
        ) from error
    except RuntimeError as error:
        if not str(error).startswith("Version mismatch"):
            raise
        raise Refused(f"node {name}: {' '.join(str(error).split())}") from error


def _check_token() -> None:
    """Without one, Ray's first call would abort the process."""
    try:
        ensure_token_if_auth_enabled(create_token_if_missing=False)
    except AuthenticationError as error:
        raise Refused(f"node {socket.gethostname()}: it has no token; {_TOKEN_ADVICE}") from error


def _start(
    ip: str, cpus: int | None, gpus: int | None, folder: Path, *, head: bool, **options: Any
) -> Any:
    machine.raise_open_file_limit()
    sockets = scratch.socket_folder(folder)
    fork_server.start(sockets, runs_jobs=cpus != 0)
    params = RayParams(
        node_ip_address=ip,
        num_cpus=machine.usable_cores() if cpus is None else cpus,
        num_gpus=gpus,
        temp_dir=str(folder),
        raylet_socket_name=str(sockets / "raylet"),
        plasma_store_socket_name=str(sockets / "plasma"),
        include_log_monitor=False,  # Trials keep their own logs.
        include_dashboard=False,
        no_monitor=True,
        labels=_OURS | ({_SEPARATES: "true"} if NodeSettings.read().sweep_uids else {}),
        **options,
    )
    return _Node(params, head=head, shutdown_at_exit=False)


def _members(gcs: Any) -> list[Any]:
    found = gcs.get_all_node_info(timeout=_PATIENCE_SECONDS, state_filter=GcsNodeInfo.ALIVE)
    return list(found.values())


def survey(own: Any, folder: Path) -> Cluster:
    """Raises once the node `own` is no longer one of the cluster's."""
    for kind, process in own.dead_processes():
        if kind in _VITAL:
            raise RuntimeError(f"its {kind} ended with status {process.returncode}")
    gcs = own.get_gcs_client()
    try:
        members = _members(gcs)
        usage = gcs.get_all_resource_usage(timeout=_PATIENCE_SECONDS).resource_usage_data.batch
        draining = gcs.get_draining_nodes(timeout=_PATIENCE_SECONDS)
        has_gpus = any(info.resources_total.get("GPU") for info in members)
        faults = asyncio.run(_gpu_faults(gcs)) if has_gpus else []
    except (RpcError, AuthenticationError) as error:
        raise ConnectionError(f"the head at {own.gcs_address} has gone or restarted") from error
    if own.node_id not in [info.node_id.hex() for info in members]:
        raise RuntimeError("the head has taken this node for dead")
    free = {entry.node_id: entry.resources_available for entry in usage if entry.resources_total}
    nodes = [
        _describe(info, free.get(info.node_id, info.resources_total), faults, draining)
        for info in members
    ]
    workers = [info for info in members if info.resources_total.get("CPU")]
    return Cluster(
        address=own.gcs_address,
        node_id=own.node_id,
        node_folder=folder,
        nodes=sorted(nodes, key=lambda node: (node.name, node.id)),
        all_ours=all(map(_is_ours, workers)),
        may_autoscale=not any(info.is_head_node and _is_ours(info) for info in members),
    )


def _is_ours(info: Any) -> bool:
    return _OURS.items() <= dict(info.labels).items()


async def _gpu_faults(gcs: Any) -> list[GpuFault]:
    actors = await gcs.async_get_all_actor_info(actor_state_name="ALIVE", timeout=_PATIENCE_SECONDS)
    holders = (actor for actor in actors.values() if actor.ray_namespace == quarantine.NAMESPACE)
    faults = (quarantine.fault_of(actor.name) for actor in holders)
    return list({(fault.node_id, fault.gpu): fault for fault in faults}.values())


def _describe(info: Any, free: Any, faults: list[GpuFault], draining: Container[str]) -> Node:
    cpus, gpus = info.resources_total.get("CPU", 0.0), info.resources_total.get("GPU", 0.0)
    return Node(
        id=info.node_id.hex(),
        name=info.node_manager_hostname,
        address=info.node_manager_address,
        cpus=cpus,
        gpus=gpus,
        cpus_used=round(cpus - free.get("CPU", 0.0), 4),
        gpus_used=round(gpus - free.get("GPU", 0.0), 4),
        gpu_faults=[fault for fault in faults if fault.node_id == info.node_id.hex()],
        draining=info.node_id.hex() in draining,
        separates_code=_SEPARATES in info.labels,
    )


def drain(own: Any) -> None:
    """Ray then places nothing more on the node, and ends it once it is idle."""
    reason = DrainNodeReason.DRAIN_NODE_REASON_PREEMPTION  # The only one that it cannot refuse.
    own.get_gcs_client().drain_node(own.node_id, reason, "asked to leave", 0, _PATIENCE_SECONDS)


def draining_nodes() -> set[str]:
    """For a driver."""
    with suppress(RpcError, AuthenticationError, GetTimeoutError):
        return set(ray._private.worker.global_worker.gcs_client.get_draining_nodes(timeout=2))
    return set()


def leave(own: Any) -> None:
    """Tell the head, so that this node's trials move at once and not after its health checks."""
    own.kill_all_processes(check_alive=False, allow_graceful=True)


def connect(cluster: Cluster, runtime_env: dict[str, Any]) -> None:
    """Attach as a driver, unless this process is one already."""
    if ray.is_initialized():
        return
    # A machine may hold several nodes, and Ray tells them apart by their folders.
    quiet = {"log_to_driver": False, "logging_level": logging.WARNING}
    ray.init(cluster.address, runtime_env=runtime_env, _temp_dir=str(cluster.node_folder), **quiet)
