"""The variables by which a script's ranks find each other. They are those that torchrun sets."""

import os
import secrets
import socket
from collections.abc import Sequence
from itertools import accumulate

from depthsweep.trainers.interface import Host

Variables = dict[str, str]


def rank_variables(hosts: Sequence[Host]) -> list[list[Variables]]:
    """For each host, those of each of its ranks. Call it on the first host."""
    world = sum(host.ranks for host in hosts)
    with socket.create_server(("", 0)) as unused:
        port = unused.getsockname()[1]
    common = {
        "MASTER_ADDR": hosts[0].address if hosts[1:] else "127.0.0.1",
        "MASTER_PORT": port,
        "WORLD_SIZE": world,
        "GROUP_WORLD_SIZE": len(hosts),
        "ROLE_WORLD_SIZE": world,
        "ROLE_NAME": "default",
        "TORCHELASTIC_RUN_ID": secrets.token_hex(8),
        "TORCHELASTIC_RESTART_COUNT": 0,
        "TORCHELASTIC_MAX_RESTARTS": 0,
    }
    firsts = [0, *accumulate(host.ranks for host in hosts)]

    def of(node: int, local: int) -> Variables:
        host, rank = hosts[node], firsts[node] + local
        own = {"RANK": rank, "ROLE_RANK": rank, "LOCAL_RANK": local, "GROUP_RANK": node}
        gpus = {} if host.gpus is None else {"CUDA_VISIBLE_DEVICES": ",".join(host.gpus)}
        variables = common | own | gpus | {"LOCAL_WORLD_SIZE": host.ranks}
        return {name: str(value) for name, value in variables.items()}

    return [[of(node, local) for local in range(host.ranks)] for node, host in enumerate(hosts)]


def on_this_node(ranks: Sequence[Variables], address: str) -> list[Variables]:
    """Gloo would listen where the host's name leads, which is often loopback or nowhere."""
    import psutil

    interfaces = psutil.net_if_addrs().items()
    found = [name for name, own in interfaces if any(one.address == address for one in own)]
    wanted = found and "GLOO_SOCKET_IFNAME" not in os.environ
    return [({"GLOO_SOCKET_IFNAME": found[0]} if wanted else {}) | rank for rank in ranks]
