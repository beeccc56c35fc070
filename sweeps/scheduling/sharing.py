"""Who gets a slot: the cluster's nodes divided among sweeps in proportion to their priorities."""

import heapq
import math
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Literal

from depthsweep.sweeps.domain.hardware import Node, Resources

MAX_PROCESSES_PER_GPU = 4
_SLACK = 1e-6


@dataclass(frozen=True, kw_only=True)
class Claim:
    sweep_id: str
    resources: Resources
    priority: float
    demand: float
    """The most workers that it could use at once; may be infinite."""


class _Room:
    """What is left of one node."""

    def __init__(self, node: Node) -> None:
        self.cpus = 0.0 if node.draining else node.cpus
        self.gpu_shares = [1.0] * node.working_gpus

    def take_one_rank(self, resources: Resources) -> bool:
        share, count = min(resources.gpus, 1.0), math.ceil(resources.gpus)
        free = sorted((left, i) for i, left in enumerate(self.gpu_shares) if left >= share - _SLACK)
        if self.cpus < resources.cpus - _SLACK or len(free) < count:
            return False
        self.cpus -= resources.cpus
        for _, gpu in free[:count]:
            self.gpu_shares[gpu] -= share
        return True


def _take(rooms: list[_Room], resources: Resources) -> bool:
    """All of a job's ranks, or none."""
    if resources.processes == 1:
        return any(room.take_one_rank(resources) for room in rooms)
    every = range(len(rooms))
    for places in [[index] for index in every] + ([] if resources.one_node else [list(every)]):
        left = {index: deepcopy(rooms[index]) for index in places}
        ranks = range(resources.processes)
        if all(any(room.take_one_rank(resources) for room in left.values()) for _ in ranks):
            rooms[:] = [left.get(index, room) for index, room in enumerate(rooms)]
            return True
    return False


def resolve_resources(
    cpus: float,
    gpus: float | Literal["auto"],
    demand: float,
    nodes: Sequence[Node],
    processes: int = 1,
    one_node: bool = False,
) -> Resources:
    """Turn `auto` into a share of a GPU. Ranks share none, since NCCL refuses that.

    Ray fills one GPU before it opens the next, so a GPU is split only into as many parts as
    there are processes to put on every GPU.
    """
    if gpus != "auto":
        return Resources(cpus, gpus, processes, one_node)
    usable = [node for node in nodes if node.gpus >= 1 and node.cpus >= cpus]
    if not usable or processes > 1:
        each_one = Resources(cpus, 1.0, processes, one_node)
        when_well = [_Room(replace(node, gpu_faults=[], draining=False)) for node in usable]
        return each_one if _take(when_well, each_one) else replace(each_one, gpus=0.0)
    working = sum(node.working_gpus for node in usable if not node.draining)
    by_demand = min(demand / max(1, working), MAX_PROCESSES_PER_GPU)
    by_cores = min(node.cpus // cpus / int(node.gpus) for node in usable)
    parts = max(1, int(min(by_demand, by_cores)))
    return Resources(cpus, math.floor(100 / parts) / 100)


def why_unschedulable(resources: Resources, nodes: Sequence[Node]) -> str | None:
    """Why the nodes could not run such a trial even when idle; None if they could."""
    if _take([_Room(node) for node in nodes], resources):
        return None
    staying = [node for node in nodes if node.cpus and not node.draining]
    sizes = dict.fromkeys(str(Resources(node.cpus, node.gpus)) for node in staying)
    have = f"the cluster's nodes have {'; '.join(sizes)}" if sizes else "no worker has joined"
    faults = "".join(f"; on {node.name}, {fault}" for node in staying for fault in node.gpu_faults)
    where = " on one node" if resources.processes == 1 or resources.one_node else ""
    return f"each trial needs {resources}{where}, but {have}{faults}"


def allocate(claims: Sequence[Claim], nodes: Sequence[Node]) -> dict[str, int]:
    """Slots for each sweep. `claims` come oldest first.

    Each next slot goes to the sweep with the smallest share for its priority, counted in the
    resource that it uses most of. So every sweep gets one slot before any gets a second.
    """
    # Nodes without GPUs come first, so that CPU trials leave room beside the GPUs.
    rooms = [_Room(node) for node in sorted(nodes, key=lambda node: node.gpus)]
    cpus, gpus = sum(room.cpus for room in rooms), sum(len(room.gpu_shares) for room in rooms)
    slots = {claim.sweep_id: 0 for claim in claims}
    queue = sorted((0.0, -claim.priority, index) for index, claim in enumerate(claims))
    while queue:
        _, rank, index = heapq.heappop(queue)
        claim, each = claims[index], claims[index].resources
        if slots[claim.sweep_id] < claim.demand and _take(rooms, each):
            slots[claim.sweep_id] += 1
            size = each.processes * max(each.cpus / cpus, each.gpus / (gpus or 1))
            share = round(slots[claim.sweep_id] * size / claim.priority, 9)
            heapq.heappush(queue, (share, rank, index))
    return slots
