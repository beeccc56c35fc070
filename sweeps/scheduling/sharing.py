"""Who gets a slot: the cluster's nodes divided evenly among users, then among their sweeps."""

import heapq
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Literal

from depthsweep.sweeps.domain.hardware import Held, Node, Resources
from depthsweep.sweeps.domain.users import ADMIN, User

MAX_PROCESSES_PER_GPU = 4
_SLACK = 1e-6


@dataclass(frozen=True, kw_only=True)
class Claim:
    sweep_id: str
    resources: Resources
    priority: float
    demand: float
    """The most workers that it could use at once; may be infinite."""
    owner: User = ADMIN
    workers: int = 0
    """Those that have its jobs now."""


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
    owner: User = ADMIN,
) -> Resources:
    """Turn `auto` into a share of a GPU. Ranks share none, since NCCL refuses that.

    Ray fills one GPU before it opens the next, so a GPU is split only into as many parts as
    there are processes to put on every GPU.
    """
    if gpus != "auto":
        return Resources(cpus, gpus, processes, one_node)
    usable = [node for node in nodes if node.gpus >= 1 and node.cpus >= cpus]
    if owner.max_gpus is not None and owner.max_gpus < processes:
        usable = []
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
    """Slots for each sweep. Of equal claims, the earlier in `claims` wins.

    Each next slot goes to the user with the smallest share of the resource that they use most of,
    and among their sweeps, to the one with the smallest share for its priority.
    """
    # Nodes without GPUs come first, so that CPU trials leave room beside the GPUs.
    rooms = [_Room(node) for node in sorted(nodes, key=lambda node: node.gpus)]
    cpus, gpus = sum(room.cpus for room in rooms), sum(len(room.gpu_shares) for room in rooms)
    slots = {claim.sweep_id: 0 for claim in claims}

    def share(held: Held) -> float:
        return max(held.cpus / (cpus or 1), held.gpus / (gpus or 1))

    queues: dict[str, list[tuple[float, float, int]]] = {}
    for index, claim in enumerate(claims):
        heapq.heappush(queues.setdefault(claim.owner.name, []), (0.0, -claim.priority, index))
    held = dict.fromkeys(queues, Held())
    users = [(0.0, place, name) for place, name in enumerate(queues)]
    while users:
        _, place, name = heapq.heappop(users)
        _, rank, index = heapq.heappop(queues[name])
        claim, each = claims[index], claims[index].resources
        allowed = not held[name].plus(each).limit_passed(claim.owner)
        if slots[claim.sweep_id] < claim.demand and allowed and _take(rooms, each):
            slots[claim.sweep_id] += 1
            held[name] = held[name].plus(each)
            own = share(Held().plus(each, slots[claim.sweep_id])) / claim.priority
            heapq.heappush(queues[name], (round(own, 9), rank, index))
        if queues[name]:
            heapq.heappush(users, (round(share(held[name]), 9), place, name))
    return _within_limits_now(claims, slots)


def _within_limits_now(claims: Sequence[Claim], due: dict[str, int]) -> dict[str, int]:
    """A job that cannot be interrupted outlasts its slot, and counts against its owner's limits."""
    held: dict[str, Held] = defaultdict(Held)
    for claim in claims:
        held[claim.owner.name] = held[claim.owner.name].plus(claim.resources, claim.workers)
    slots = {}
    for claim in claims:
        owner, granted = claim.owner, min(claim.workers, due[claim.sweep_id])
        while granted < due[claim.sweep_id]:
            if (more := held[owner.name].plus(claim.resources)).limit_passed(owner):
                break
            held[owner.name], granted = more, granted + 1
        slots[claim.sweep_id] = granted
    return slots


def why_over_limit(resources: Resources, owner: User) -> str | None:
    """Why this user could not run such a trial even if it were their only one."""
    limit = Held().plus(resources).limit_passed(owner)
    return limit and f"each trial needs {resources}, but {owner.name} may use {limit} at most"


def why_waiting(claim: Claim, claims: Iterable[Claim], slots: Mapping[str, int]) -> str:
    """For a sweep with no slot, whose trials the nodes could run."""
    owner, own, others = claim.owner, Held(), set()
    if why := why_over_limit(claim.resources, owner):
        return f"waiting for a higher limit: {why}"
    for other in claims:
        count = max(other.workers, slots[other.sweep_id])
        if other.owner.name == owner.name:
            own = own.plus(other.resources, count)
        elif count:
            others.add(other.owner.name)
    if limit := own.plus(claim.resources).limit_passed(owner):
        return f"waiting for {owner.name}'s other sweeps, which fill their limit of {limit}"
    if not others:
        return "waiting for a share of the cluster, which other sweeps fill"
    rest = f"sweeps of {', '.join(sorted(others))}"
    if own == Held():
        return f"waiting for a share of the cluster, which {rest} fill"
    return f"waiting for {owner.name}'s other sweeps, which fill their share; {rest} have the rest"
