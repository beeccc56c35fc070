"""Who gets a slot: the cluster's nodes divided among sweeps in proportion to their priorities."""

import heapq
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

MAX_TRIALS_PER_GPU = 4
_SLACK = 1e-6


@dataclass(frozen=True, kw_only=True)
class Node:
    id: str
    name: str
    address: str
    cpus: float
    gpus: float
    cpus_used: float = 0.0
    gpus_used: float = 0.0


@dataclass(frozen=True)
class Resources:
    """What one job takes. `gpus` is a fraction of one GPU, or whole GPUs."""

    cpus: float
    gpus: float

    def __str__(self) -> str:
        return f"{self.cpus:g} CPUs and {self.gpus:g} GPUs"


@dataclass(frozen=True, kw_only=True)
class Claim:
    sweep_id: str
    resources: Resources
    priority: float
    demand: float
    """The most jobs that it could run at once; may be infinite."""


class _Room:
    """What is left of one node."""

    def __init__(self, node: Node) -> None:
        self.cpus = node.cpus
        self.gpu_shares = [1.0] * int(node.gpus)

    def take(self, resources: Resources) -> bool:
        share, count = min(resources.gpus, 1.0), math.ceil(resources.gpus)
        free = sorted((left, i) for i, left in enumerate(self.gpu_shares) if left >= share - _SLACK)
        if self.cpus < resources.cpus - _SLACK or len(free) < count:
            return False
        self.cpus -= resources.cpus
        for _, gpu in free[:count]:
            self.gpu_shares[gpu] -= share
        return True


def resolve_resources(
    cpus: float, gpus: float | Literal["auto"], demand: float, nodes: Sequence[Node]
) -> Resources:
    """Turn `auto` into a share of a GPU.

    Ray fills one GPU before it opens the next, so a GPU is split only into as many parts as
    there are trials to put on every GPU.
    """
    if gpus != "auto":
        return Resources(cpus, gpus)
    usable = [node for node in nodes if node.gpus >= 1 and node.cpus >= cpus]
    if not usable:
        return Resources(cpus, 0.0)
    by_demand = min(demand / sum(int(node.gpus) for node in usable), MAX_TRIALS_PER_GPU)
    by_cores = min(node.cpus // cpus / int(node.gpus) for node in usable)
    parts = max(1, int(min(by_demand, by_cores)))
    return Resources(cpus, math.floor(100 / parts) / 100)


def why_unschedulable(resources: Resources, nodes: Sequence[Node]) -> str | None:
    """Why no node could run such a trial even when idle; None if one could."""
    if any(_Room(node).take(resources) for node in nodes):
        return None
    sizes = dict.fromkeys(str(Resources(node.cpus, node.gpus)) for node in nodes if node.cpus)
    have = f"the cluster's nodes have {'; '.join(sizes)}" if sizes else "no worker has joined"
    return f"each trial needs {resources} on one node, but {have}"


def allocate(claims: Sequence[Claim], nodes: Sequence[Node]) -> dict[str, int]:
    """Slots for each sweep. `claims` come oldest first.

    Each next slot goes to the sweep with the smallest share for its priority, counted in the
    resource that it uses most of. So every sweep gets one slot before any gets a second.
    """
    # Nodes without GPUs come first, so that CPU trials leave room beside the GPUs.
    rooms = [_Room(node) for node in sorted(nodes, key=lambda node: node.gpus)]
    cpus, gpus = sum(node.cpus for node in nodes), sum(node.gpus for node in nodes)
    slots = {claim.sweep_id: 0 for claim in claims}
    queue = sorted((0.0, -claim.priority, index) for index, claim in enumerate(claims))
    while queue:
        _, rank, index = heapq.heappop(queue)
        claim = claims[index]
        if slots[claim.sweep_id] < claim.demand and any(
            room.take(claim.resources) for room in rooms
        ):
            slots[claim.sweep_id] += 1
            size = max(claim.resources.cpus / cpus, claim.resources.gpus / (gpus or 1))
            share = round(slots[claim.sweep_id] * size / claim.priority, 9)
            heapq.heappush(queue, (share, rank, index))
    return slots
