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
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import ray
from ray._private import node as ray_node
from ray._private import services, utils
from ray._private.authentication.authentication_token_setup import ensure_token_if_auth_enabled
from ray._private.parameter import RayParams
from ray.core.generated.autoscaler_pb2 import DrainNodeReason
from ray.core.generated.gcs_pb2 import GcsNodeInfo
from ray.exceptions import AuthenticationError, GetTimeoutError, RpcError

from depthsweep.sweeps.domain.hardware import CONDA_LABEL, SEPARATES_LABEL, GpuFault, Node
from depthsweep.sweeps.processes import machine
from depthsweep.sweeps.processes.messages import Cluster
from depthsweep.sweeps.tune import fork_server, quarantine, scratch, worker_setup
from depthsweep.sweeps.tune.environment import head_environment, is_local, split_address
from depthsweep.trainers import clock
from depthsweep.trainers.script.environments import conda
from depthsweep.trainers.script.node_settings import NodeSettings

_CALL_SECONDS, _PATIENCE_SECONDS = 10, 20
_OWN_HEAD_SECONDS = clock.patience(120)
"""We would see the process of our own head die, so one that is silent is probably only slow."""
_TOKEN_ADVICE = "set RAY_AUTH_TOKEN or RAY_AUTH_TOKEN_PATH to the cluster's"
_VITAL = ("gcs_server", "raylet")
_OURS = {"depthsweep": "node"}
_NO_REPORTING = {"enable_metrics_collection": False, "task_events_report_interval_ms": 0}
"""Only Ray's dashboard reads these. A head passes the settings on to its whole cluster."""
_AGENT_OPTION = "--dashboard_agent_command="
_AGENT_PORTS = (
    ray._raylet.METRICS_AGENT_PORT_NAME,
    ray._raylet.METRICS_EXPORT_PORT_NAME,
    ray._raylet.DASHBOARD_AGENT_LISTEN_PORT_NAME,
)
_NOT_IN_USE = -1
_IDLE = 'sh -c "exec sleep 2000000000" agent'  # The shell drops the options that a raylet adds.


class Refused(Exception):
    """The node cannot be part of the cluster, and trying again will not change that."""


class _Node(ray_node.Node):  # type: ignore[misc]
    def start_api_server(self, **_: Any) -> None:
        """Even with no dashboard Ray would start this and wait for it, for usage statistics."""


class _NodeWithoutAgent(_Node):
    """Under a head of ours, which has no dashboard for the agent to report to."""

    def start_raylet(self, *arguments: Any, **options: Any) -> None:
        """The agent takes a second to start, and Ray has no option to leave it out.

        A raylet wants some process in its place, and waits for word of the agent's ports.
        """
        for name in _AGENT_PORTS:
            ray._raylet.persist_port(self.get_session_dir_path(), self.node_id, name, _NOT_IN_USE)
        start_process, idle = services.start_ray_process, _AGENT_OPTION + _IDLE

        def start_without_agent(command: list[str], *more: Any, **keywords: Any) -> Any:
            changed = [idle if word.startswith(_AGENT_OPTION) else word for word in command]
            return start_process(changed, *more, **keywords)

        with (
            patch.object(services, "start_ray_process", start_without_agent),
            patch.object(utils, "get_dashboard_dependency_error"),  # It imports a web server.
        ):
            super().start_raylet(*arguments, **options)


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
        kind = _NodeWithoutAgent if _is_ours(heads[0]) else _Node
        return _start(ip, cpus, gpus, folder, kind, head=False, gcs_address=address)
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
    ip: str,
    cpus: int | None,
    gpus: int | None,
    folder: Path,
    kind: type[_Node] = _NodeWithoutAgent,
    *,
    head: bool,
    **options: Any,
) -> Any:
    machine.raise_open_file_limit()
    sockets = scratch.socket_folder(folder)
    fork_server.start(sockets, runs_jobs=cpus != 0)
    params = RayParams(
        node_ip_address=ip,
        num_cpus=machine.usable_cores() if cpus is None else cpus,
        num_gpus=gpus,
        temp_dir=str(scratch.ray_folder(folder)),
        raylet_socket_name=str(sockets / "raylet"),
        plasma_store_socket_name=str(sockets / "plasma"),
        setup_worker_path=worker_setup.__file__,
        include_log_monitor=False,  # Trials keep their own logs.
        include_dashboard=False,
        no_monitor=True,
        _system_config=dict(_NO_REPORTING) if head else None,
        labels=_OURS | _abilities(),
        **options,
    )
    node = kind(params, head=head, shutdown_at_exit=False)
    sockets.chmod(0o700)  # Ray has opened it to every user, and it may be the node's own folder.
    return node


def _members(gcs: Any, seconds: float = _PATIENCE_SECONDS) -> list[Any]:
    found = gcs.get_all_node_info(timeout=seconds, state_filter=GcsNodeInfo.ALIVE)
    return list(found.values())


def _ask_head(own_node: Any, seconds_left: float) -> tuple[list[Any], Any, Any, list[GpuFault]]:
    """The cluster's nodes, their use, those that are draining, and the faulty GPUs."""
    for kind, process in own_node.dead_processes():
        if kind in _VITAL:
            raise RuntimeError(f"its {kind} ended with status {process.returncode}")
    gcs, seconds = own_node.get_gcs_client(), min(seconds_left, _CALL_SECONDS)
    members = _members(gcs, seconds)
    usage = gcs.get_all_resource_usage(timeout=seconds).resource_usage_data.batch
    draining = gcs.get_draining_nodes(timeout=seconds)
    has_gpus = any(info.resources_total.get("GPU") for info in members)
    return members, usage, draining, asyncio.run(_gpu_faults(gcs, seconds)) if has_gpus else []


def survey(own_node: Any, folder: Path) -> Cluster:
    """Raises once the node `own` is no longer one of the cluster's. A late call is repeated."""
    patience = _OWN_HEAD_SECONDS if own_node.is_head() else _PATIENCE_SECONDS
    try:
        members, usage, draining, faults = clock.call_with_timeout(
            partial(_ask_head, own_node), patience, (RpcError, GetTimeoutError)
        )
    except (RpcError, GetTimeoutError, AuthenticationError) as error:
        raise ConnectionError(
            f"the head at {own_node.gcs_address} has gone or restarted"
        ) from error
    if own_node.node_id not in [info.node_id.hex() for info in members]:
        raise RuntimeError("the head has taken this node for dead")
    free = {entry.node_id: entry.resources_available for entry in usage if entry.resources_total}
    nodes = [
        _describe(info, free.get(info.node_id, info.resources_total), faults, draining)
        for info in members
    ]
    workers = [info for info in members if info.resources_total.get("CPU")]
    return Cluster(
        address=own_node.gcs_address,
        node_id=own_node.node_id,
        node_folder=folder,
        nodes=sorted(nodes, key=lambda node: (node.name, node.id)),
        all_ours=all(map(_is_ours, workers)),
        may_autoscale=not any(info.is_head_node and _is_ours(info) for info in members),
    )


def _is_ours(info: Any) -> bool:
    return _OURS.items() <= dict(info.labels).items()


def _abilities() -> dict[str, str]:
    has = {SEPARATES_LABEL: NodeSettings.read().sweep_uids, CONDA_LABEL: conda.find_program()}
    return {label: "true" for label in has if has[label]}


async def _gpu_faults(gcs: Any, seconds: float) -> list[GpuFault]:
    actors = await gcs.async_get_all_actor_info(actor_state_name="ALIVE", timeout=seconds)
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
        separates_code=SEPARATES_LABEL in info.labels,
        has_conda=CONDA_LABEL in info.labels,
    )


def drain(own_node: Any) -> None:
    """Ray then places nothing more on the node, and ends it once it is idle."""
    reason = DrainNodeReason.DRAIN_NODE_REASON_PREEMPTION  # The only one that it cannot refuse.
    own_node.get_gcs_client().drain_node(
        own_node.node_id, reason, "asked to leave", 0, _PATIENCE_SECONDS
    )


def draining_nodes() -> set[str]:
    """For a driver."""
    with suppress(RpcError, AuthenticationError, GetTimeoutError):
        return set(ray._private.worker.global_worker.gcs_client.get_draining_nodes(timeout=2))
    return set()


def leave(own_node: Any) -> None:
    """Tell the head, so that this node's trials move at once and not after its health checks."""
    own_node.kill_all_processes(check_alive=False, allow_graceful=True)


def connect(cluster: Cluster, runtime_env: dict[str, Any]) -> None:
    """Attach as a driver, unless this process is one already."""
    if ray.is_initialized():
        return
    # A machine may hold several nodes, and Ray tells them apart by their folders.
    quiet = {"log_to_driver": False, "logging_level": logging.WARNING}
    folder = scratch.ray_folder(cluster.node_folder)
    ray.init(cluster.address, runtime_env=runtime_env, _temp_dir=str(folder), **quiet)
