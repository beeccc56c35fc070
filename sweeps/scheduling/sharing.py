"""Who gets a slot: the cluster's nodes divided evenly among users, then among their sweeps."""

import heapq
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Literal

from depthsweep.sweeps.domain.hardware import Held, Node, Resources
from depthsweep.sweeps.domain.users import ADMIN, User

MAX_PROCESSES_PER_GPU = 4
NO_NODE_SEPARATES = (
    "a member's code runs only on nodes that keep it apart from the service's tokens and files, "
    "and no node does. The operator can start a node as root with "
    "DEPTHSWEEP_TRIAL_UIDS=20000-29999, or set DEPTHSWEEP_TRUST_MEMBERS=true on the service"
)
NO_NODE_HAS_CONDA = (
    "it takes micromamba, mamba or conda to build a conda environment, and no node that may run "
    "this sweep has one. The operator can put one on a node's PATH, and restart that node"
)
_SLACK = 1e-6


@dataclass(frozen=True, kw_only=True)
class ResourceClaim:
    sweep_id: str
    resources: Resources
    priority: float
    demand: float
    """The most workers that it could use at once; may be infinite."""
    owner: User = ADMIN
    workers: int = 0
    """Those that have its jobs now."""
    slots: int = 0
    """Those that it has been granted so far."""


class _Room:
    """What is left of one node."""

    def __init__(self, node: Node) -> None:
        self.node = node
        self.cpus = 0.0 if node.draining else node.cpus
        self.gpu_shares = [1.0] * node.working_gpus

    def take_one_rank(self, resources: Resources) -> bool:
        if not resources.may_run_on(self.node):
            return False
        share, count = min(resources.gpus, 1.0), math.ceil(resources.gpus)
        free = sorted((left, i) for i, left in enumerate(self.gpu_shares) if left >= share - _SLACK)
        if self.cpus < resources.cpus - _SLACK or len(free) < count:
            return False
        self.cpus -= resources.cpus
        for _, gpu in free[:count]:
            self.gpu_shares[gpu] -= share
        return True


def _empty_rooms(nodes: Sequence[Node]) -> list[_Room]:
    """Plain nodes come first, to leave room for jobs that need a GPU or must be kept apart."""
    return [
        _Room(node) for node in sorted(nodes, key=lambda node: (node.gpus, node.separates_code))
    ]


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
    processes: int | None = None,
    one_node: bool = False,
    owner: User = ADMIN,
    separated: bool = False,
    needs_conda: bool = False,
) -> Resources:
    """Turn `auto` into a share of a GPU. Ranks share none, since NCCL refuses that.

    Ray fills one GPU before it opens the next, so a GPU is split only into as many parts as
    there are processes to put on every GPU.
    """
    processes = processes or 1
    if gpus != "auto":
        return Resources(cpus, gpus, processes, one_node, separated, needs_conda)
    each_one = Resources(cpus, 1.0, processes, one_node, separated, needs_conda)
    allowed = filter(each_one.may_run_on, nodes)
    usable = [node for node in allowed if node.gpus >= 1 and node.cpus >= cpus]
    if owner.max_gpus is not None and owner.max_gpus < processes:
        usable = []
    if not usable or processes > 1:
        when_well = [_Room(replace(node, gpu_faults=[], draining=False)) for node in usable]
        return each_one if _take(when_well, each_one) else replace(each_one, gpus=0.0)
    working = sum(node.working_gpus for node in usable if not node.draining)
    by_demand = min(demand / max(1, working), MAX_PROCESSES_PER_GPU)
    by_cores = min(node.cpus // cpus / int(node.gpus) for node in usable)
    parts = max(1, int(min(by_demand, by_cores)))
    return replace(each_one, gpus=math.floor(100 / parts) / 100, one_node=False)


def why_unschedulable(resources: Resources, nodes: Sequence[Node]) -> str | None:
    """Why the nodes could not run such a trial even when idle; None if they could."""
    if _take([_Room(node) for node in nodes], resources):
        return None
    staying = [node for node in nodes if node.cpus and not node.draining]
    if staying and resources.separated and not any(node.separates_code for node in staying):
        return NO_NODE_SEPARATES
    if staying and not (staying := list(filter(resources.may_run_on, staying))):
        return NO_NODE_HAS_CONDA
    sizes = dict.fromkeys(str(Resources(node.cpus, node.gpus)) for node in staying)
    which = (
        "the nodes that keep members' code apart" if resources.separated else "the cluster's nodes"
    )
    which += " with conda" if resources.needs_conda else ""
    have = f"{which} have {'; '.join(sizes)}" if sizes else "no worker has joined"
    faults = "".join(f"; on {node.name}, {fault}" for node in staying for fault in node.gpu_faults)
    where = " on one node" if resources.processes == 1 or resources.one_node else ""
    return f"each trial needs {resources}{where}, but {have}{faults}"


def allocate(claims: Sequence[ResourceClaim], nodes: Sequence[Node]) -> dict[str, int]:
    """The slots that each sweep can use now. Of equal claims, the earlier in `claims` wins.

    Each next slot goes to the user with the smallest share of the resource that they use most of,
    and among their sweeps, to the one with the smallest share for its priority.
    """
    rooms = _empty_rooms(nodes)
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
            weighted_share = share(Held().plus(each, slots[claim.sweep_id])) / claim.priority
            heapq.heappush(queues[name], (round(weighted_share, 9), rank, index))
        if queues[name]:
            heapq.heappush(users, (round(share(held[name]), 9), place, name))
    return _available_now(claims, slots, nodes)


def _available_now(
    claims: Sequence[ResourceClaim], due: Mapping[str, int], nodes: Sequence[Node]
) -> dict[str, int]:
    """The part of each sweep's `due` slots that it can use at once.

    A job that has yet to give way outlasts its slot. Until it ends, it takes room on its node
    and counts against its owner's limits, so the sweep that is due that slot has to wait.
    """
    rooms = _empty_rooms(nodes)
    held: dict[str, Held] = defaultdict(Held)
    for claim in claims:
        held[claim.owner.name] = held[claim.owner.name].plus(claim.resources, claim.workers)
        for _ in range(claim.workers):
            _take(rooms, claim.resources)
    all_fit = all(claim.workers <= due[claim.sweep_id] for claim in claims)
    slots = {claim.sweep_id: min(claim.workers, due[claim.sweep_id]) for claim in claims}
    # Slots that were granted before come first, since their workers may be starting or idle.
    unfilled = sorted(
        (slot >= claim.slots, slot, index)
        for index, claim in enumerate(claims)
        for slot in range(claim.workers, due[claim.sweep_id])
    )
    for *_, index in unfilled:
        claim = claims[index]
        more = held[claim.owner.name].plus(claim.resources)
        if not more.limit_passed(claim.owner) and (all_fit or _take(rooms, claim.resources)):
            held[claim.owner.name] = more
            slots[claim.sweep_id] += 1
    return slots


def why_over_limit(resources: Resources, owner: User) -> str | None:
    """Why this user could not run such a trial even if it were their only one."""
    limit = Held().plus(resources).limit_passed(owner)
    return limit and f"each trial needs {resources}, but {owner.name} may use {limit} at most"
