"""Says whom or what a sweep with no slot is waiting for."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from depthsweep.sweeps.domain.hardware import Held, Node, Resources, count_of
from depthsweep.sweeps.scheduling.sharing import ResourceClaim, why_over_limit, why_unschedulable


def why_waiting(
    claim: ResourceClaim,
    claims: Iterable[ResourceClaim],
    slots: Mapping[str, int],
    nodes: Sequence[Node],
) -> str:
    """`slots` is what `allocate` gave all the `claims`, and holds none for this one."""
    owner, resources = claim.owner, claim.resources
    if why := why_unschedulable(resources, nodes):
        lacks_gpu = resources.gpus and any(node.gpu_faults for node in nodes)
        return f"waiting for {'a GPU' if lacks_gpu else 'a node to join'}: {why}"
    if why := why_over_limit(resources, owner):
        return f"waiting for a higher limit: {why}"
    holders = [
        (other, Held().plus(other.resources, workers))
        for other in claims
        if other is not claim and (workers := max(other.workers, slots[other.sweep_id]))
    ]
    of_owner = [(other, held) for other, held in holders if other.owner.name == owner.name]
    if of_owner and (limit := _total(of_owner).plus(resources).limit_passed(owner)):
        verb = "fills" if len(of_owner) == 1 else "fill"
        return f"waiting for {_names(claim, of_owner)}, which {verb} their limit of {limit}"
    return _why_full(claim, holders, [node for node in nodes if not node.draining])


def _why_full(
    claim: ResourceClaim, holders: list[tuple[ResourceClaim, Held]], nodes: Sequence[Node]
) -> str:
    needed, used = Held().plus(claim.resources), _total(holders)
    cpus, gpus = sum(node.cpus for node in nodes), sum(node.working_gpus for node in nodes)
    if _lacks_gpus(claim.resources, used, cpus, gpus):
        holders = [(other, held) for other, held in holders if held.gpus]
        unit, wanted, taken, there_are = "GPU", needed.gpus, used.gpus, float(gpus)
    else:
        unit, wanted, taken, there_are = "CPU", needed.cpus, used.cpus, cpus
    what = f"a {unit}" if wanted <= 1 else count_of(wanted, unit)
    if not holders:
        return f"waiting for {what}"
    share = f"{taken:g} of {there_are:g}"
    if taken >= there_are:
        share = {1.0: "the only one", 2.0: "both"}.get(there_are, f"all {there_are:g}")
    verb = "uses" if len(holders) == 1 else "use"
    return f"waiting for {what}; {_names(claim, holders)} {verb} {share}"


def _lacks_gpus(resources: Resources, used: Held, cpus: float, gpus: int) -> bool:
    """If both totals suffice, the free GPUs are taken to be scattered over too many places."""
    with_it = used.plus(resources)
    return bool(resources.gpus and used.gpus) and (with_it.gpus > gpus or with_it.cpus <= cpus)


def _total(holders: list[tuple[ResourceClaim, Held]]) -> Held:
    cpus, gpus = sum(held.cpus for _, held in holders), sum(held.gpus for _, held in holders)
    return Held(round(cpus, 6), round(gpus, 6))


def _names(claim: ResourceClaim, holders: list[tuple[ResourceClaim, Held]]) -> str:
    """The holders by owner, such as "ada's sweeps and bo's sweep"."""
    by_owner: dict[str, list[str]] = defaultdict(list)
    for other, _ in holders:
        by_owner[other.owner.name].append(other.sweep_id)
    names = []
    for owner, sweep_ids in sorted(by_owner.items()):
        is_alone = len(sweep_ids) == 1
        if owner == claim.owner.name:
            names.append(f"{owner}'s other " + (f"sweep {sweep_ids[0]}" if is_alone else "sweeps"))
        else:
            names.append(f"{owner}'s " + ("sweep" if is_alone else "sweeps"))
    *first, last = names
    return f"{', '.join(first)} and {last}" if first else last
