"""What a sweep asks of the cluster."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache

from depthsweep.sweeps.domain.hardware import Held, Node, Resources
from depthsweep.sweeps.domain.records import Sweep
from depthsweep.sweeps.domain.users import User
from depthsweep.sweeps.driver import packing
from depthsweep.sweeps.driver.policy import demand
from depthsweep.sweeps.scheduling import sharing
from depthsweep.sweeps.spec.model import read_stored, spec_of

MOST_WORKERS_ASKED = 16
"""Of an autoscaler, for one sweep at a time. It asks for more as it gets them."""


def _packs(sweep: Sweep) -> bool:
    return _may_pack(sweep.spec_text)


@lru_cache(maxsize=512)  # Looking for a trainer among the installed packages is slow.
def _may_pack(spec_text: str) -> bool:
    return packing.may_pack(read_stored(spec_text))


def gpu_processes(sweep: Sweep, nodes: Sequence[Node]) -> float:
    """How many it would put on GPUs. One that packs its jobs fills a GPU with one process."""
    if not spec_of(sweep).resources.gpus:
        return 0
    jobs, gpus = demand(sweep, on_gpu=True), sum(node.working_gpus for node in nodes)
    return min(jobs, gpus) if _packs(sweep) else jobs


def resources_of(
    sweep: Sweep, nodes: Sequence[Node], on_gpus: float, owner: User, separated: bool
) -> Resources:
    """`on_gpus` is the sum of all sweeps' `gpu_processes`."""
    asked = dict((spec := spec_of(sweep)).resources)
    asked["needs_conda"] = bool(spec.environment and spec.environment.uses_conda)
    resources = sharing.resolve_resources(
        **asked, demand=on_gpus, nodes=nodes, owner=owner, separated=separated
    )
    whole = replace(resources, gpus=float(math.ceil(resources.gpus)))
    return whole if sweep.whole_gpus else resources


def unmet(
    sweeps: Sequence[Sweep], claims: Mapping[str, sharing.ResourceClaim], slots: Mapping[str, int]
) -> list[Resources]:
    """The further workers that the sweeps could use, within their owners' limits."""
    held: dict[str, Held] = defaultdict(Held)
    for sweep in sweeps:
        held[sweep.owner] = held[sweep.owner].plus(claims[sweep.id].resources, slots[sweep.id])
    wanted = []
    for sweep in sweeps:
        for each in _further_workers(sweep, claims[sweep.id], slots[sweep.id]):
            if not (more := held[sweep.owner].plus(each)).limit_passed(claims[sweep.id].owner):
                held[sweep.owner] = more
                wanted.append(each)
    return wanted


def _further_workers(sweep: Sweep, claim: sharing.ResourceClaim, slots: int) -> list[Resources]:
    resources = claim.resources
    wanted = packing.gpus_to_fill(sweep) if resources.gpus and _packs(sweep) else claim.demand
    further = [resources] * int(max(0, min(wanted - slots, MOST_WORKERS_ASKED)))
    if spec_of(sweep).resources.gpus == "auto" and not resources.gpus:
        further.append(replace(resources, gpus=1.0))  # It moves to GPUs once there is one.
    return further
