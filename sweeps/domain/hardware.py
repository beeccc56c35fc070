"""The cluster's nodes, and what a job takes of them."""

from dataclasses import dataclass, field
from typing import NamedTuple

from depthsweep.sweeps.domain.users import User

SEPARATES_LABEL = "depthsweep-separates-code"
"""The label that Ray knows a node by if it keeps code apart."""
CONDA_LABEL = "depthsweep-has-conda"
"""And the one of a node that can build conda's environments."""


def count_of(amount: float, unit: str) -> str:
    return f"1 {unit}" if amount == 1 else f"{amount:g} {unit}s"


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
    has_conda: bool = False
    """Whether it had micromamba, mamba or conda when it joined."""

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
    separated: bool = False
    """Whether it may run only on nodes that keep uploaded code apart."""
    needs_conda: bool = False

    def __str__(self) -> str:
        each = f"{count_of(self.cpus, 'CPU')} and {count_of(self.gpus, 'GPU')}"
        return each if self.processes == 1 else f"{self.processes} ranks of {each}"

    @property
    def strategy(self) -> str:
        return "STRICT_PACK" if self.one_node else "PACK"

    @property
    def bundles(self) -> list[dict[str, float]]:
        """As Ray's placement groups name them."""
        return [{"CPU": self.cpus, "GPU": self.gpus} for _ in range(self.processes)]

    @property
    def label_selectors(self) -> list[dict[str, str]] | None:
        """The labels that Ray demands of each bundle's node."""
        needs = {SEPARATES_LABEL: self.separated, CONDA_LABEL: self.needs_conda}
        labels = {label: "true" for label, is_needed in needs.items() if is_needed}
        return [dict(labels) for _ in self.bundles] if labels else None

    def may_run_on(self, node: Node) -> bool:
        return (node.separates_code or not self.separated) and (
            node.has_conda or not self.needs_conda
        )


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
                return count_of(limit, unit)
        return None
