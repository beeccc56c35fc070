"""The variables by which a script's ranks find each other. They are those that torchrun sets."""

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


def interface_variables(address: str) -> Variables:
    """Has the ranks on this node use its interface with that address.

    Gloo would listen where the host's name leads, which is often loopback or nowhere. NCCL would
    take any interface, such as a bridge of Docker's, and then wait for ever for the other nodes.
    """
    import psutil

    for name, own in psutil.net_if_addrs().items():
        if any(entry.address == address for entry in own):
            # Without the "=", NCCL would take `eth1` for the start of a name such as `eth10`.
            return {"GLOO_SOCKET_IFNAME": name, "NCCL_SOCKET_IFNAME": f"={name}"}
    return {}
