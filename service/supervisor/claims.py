"""What a sweep asks of the cluster."""

import json
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

from depthsweep.sweeps.domain.hardware import Node, Resources
from depthsweep.sweeps.domain.records import Sweep
from depthsweep.sweeps.driver import packing
from depthsweep.sweeps.driver.policy import demand
from depthsweep.sweeps.scheduling import sharing
from depthsweep.sweeps.spec.model import Spec

MOST_WORKERS_ASKED = 16
"""Of an autoscaler, for one sweep at a time. It asks for more as it gets them."""


def _packs(sweep: Sweep) -> bool:
    keys = ("trainer", "program", "command", "resources")
    return _may_pack(json.dumps({key: sweep.spec[key] for key in keys if key in sweep.spec}))


@lru_cache
def _may_pack(spec: str) -> bool:
    return packing.may_pack(Spec.from_json(json.loads(spec)))


def gpu_processes(sweep: Sweep, nodes: Sequence[Node]) -> float:
    """How many it would put on GPUs. One that packs its jobs fills a GPU with one process."""
    if not sweep.spec["resources"]["gpus"]:
        return 0
    jobs, gpus = demand(sweep, on_gpu=True), sum(node.working_gpus for node in nodes)
    return min(jobs, gpus) if _packs(sweep) else jobs


def resources_of(sweep: Sweep, nodes: Sequence[Node], on_gpus: float, whole_gpu: bool) -> Resources:
    """`on_gpus` is the sum of all sweeps' `gpu_processes`."""
    resources = sharing.resolve_resources(**sweep.spec["resources"], demand=on_gpus, nodes=nodes)
    return replace(resources, gpus=float(math.ceil(resources.gpus))) if whole_gpu else resources


def unmet(sweep: Sweep, claim: sharing.Claim, slots: int) -> list[Resources]:
    """The further workers that it could use."""
    resources = claim.resources
    wanted = packing.gpus_to_fill(sweep) if resources.gpus and _packs(sweep) else claim.demand
    further = [resources] * int(max(0, min(wanted - slots, MOST_WORKERS_ASKED)))
    if sweep.spec["resources"]["gpus"] == "auto" and not resources.gpus:
        further.append(replace(resources, gpus=1.0))  # It moves to GPUs once there is one.
    return further
