"""The cluster's nodes, and what a job takes of them."""

from dataclasses import dataclass, field
from typing import NamedTuple

from depthsweep.sweeps.domain.users import User


@dataclass(frozen=True, kw_only=True)
class GpuFault:
    node_id: str
    gpu: str
    """As in the node's CUDA_VISIBLE_DEVICES."""
    reason: str

    def __str__(self) -> str:
        return f"GPU {self.gpu} cannot be opened ({self.reason})"


@dataclass(frozen=True, kw_only=True)
class Node:
    id: str
    name: str
    address: str
    cpus: float
    gpus: float
    cpus_used: float = 0.0
    gpus_used: float = 0.0
    gpu_faults: list[GpuFault] = field(default_factory=list)
    """Those of its `gpus` that are out of use."""
    draining: bool = False
    """It is about to leave, and takes no new job."""
    separates_code: bool = False
    """Whether it runs each sweep's uploaded code as an OS user of its own."""

    @property
    def working_gpus(self) -> int:
        return int(self.gpus) - len(self.gpu_faults)


@dataclass(frozen=True)
class Resources:
    """What one job takes. `gpus` is a fraction of one GPU, or whole GPUs."""

    cpus: float
    gpus: float
    processes: int = 1
    """Its ranks, each of which takes those `cpus` and `gpus`."""
    one_node: bool = False
    """Whether its ranks must all be on one node."""

    def __str__(self) -> str:
        each = f"{self.cpus:g} CPUs and {self.gpus:g} GPUs"
        return each if self.processes == 1 else f"{self.processes} ranks of {each}"

    @property
    def strategy(self) -> str:
        return "STRICT_PACK" if self.one_node else "PACK"

    @property
    def bundles(self) -> list[dict[str, float]]:
        """As Ray's placement groups name them."""
        return [{"CPU": self.cpus, "GPU": self.gpus} for _ in range(self.processes)]


class Held(NamedTuple):
    """What several jobs take together."""

    cpus: float = 0.0
    gpus: float = 0.0

    def plus(self, each: Resources, jobs: float = 1) -> "Held":
        ranks = jobs * each.processes
        return Held(
            round(self.cpus + ranks * each.cpus, 6), round(self.gpus + ranks * each.gpus, 6)
        )

    def limit_passed(self, user: User) -> str | None:
        limits = ((self.gpus, user.max_gpus, "GPU"), (self.cpus, user.max_cpus, "CPU"))
        for held, limit, unit in limits:
            if limit is not None and held > limit:
                return f"{limit} {unit}{'s' * (limit != 1)}"
        return None
