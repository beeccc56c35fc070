"""A job is some replicates of one trial, on one worker. This is what the ledger hears of one."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from depthsweep.sweeps.domain.hardware import GpuFault
from depthsweep.sweeps.domain.states import TrialState
from depthsweep.trainers.interface import Metrics, Outlook

STOPS_NEXT = "stops_next"
"""Among a running trial's details: why it is to be pruned, once it is known to have more epochs."""


class JobId(NamedTuple):
    trial: int
    first_replicate: int

    @property
    def stem(self) -> str:
        """What its log and its model are called in the storage."""
        return f"{self.trial}-{self.first_replicate}" if self.first_replicate else str(self.trial)

    @classmethod
    def of_stem(cls, stem: str) -> "JobId":
        trial, _, replicate = stem.partition("-")
        return cls(int(trial), int(replicate or 0))


@dataclass(frozen=True, kw_only=True)
class Report:
    """One step of a job: an epoch, a change of state, or both."""

    epoch: int | None = None
    metrics: Metrics = field(default_factory=dict)
    """That epoch's, or the final ones when the job is complete."""
    earlier: Sequence[Metrics] = ()
    """The epochs just before that one, if they came too quickly to be told one by one."""
    result: Metrics | None = None
    """A complete job's, where that is not `metrics` but its best epoch's."""
    seconds: float = 0.0
    details: dict[str, Any] = field(default_factory=dict)
    state: TrialState = TrialState.RUNNING
    """`pending` when the job has stopped, and goes on later."""
    reason: str | None = None
    checkpoint: str | None = None
    """The newest, which is safe in the storage by now."""
    starts_over: bool = False
    """It trains from its first epoch again, so the epochs that were recorded are not its own."""
    unstored: dict[str, Any] | None = None
    """Its result, if it has finished and its files could not be stored."""
    model: str | None = None
    model_replicate: int = 0
    """The index of the replicate that `model` is of."""
    seconds_left: float | None = None
    """Until its timeout."""
    resumable: bool = True
    outlook: Outlook = Outlook.UNKNOWN
    """Whether it has an epoch after `epoch`, or after the last that it reported."""
    fault: str | None = None
    """Trouble that is not the trial's own, for which the sweep must pause."""
    needs_more_memory: bool = False
    """It ran out of memory on a GPU that it shares."""
    crash: str | None = None
    """Why it ended as if its worker had died: it lost a rank, or a shared process lost CUDA."""
    gpu_faults: Sequence[GpuFault] = ()
    ends_worker: bool = False
    """Its worker is not fit for another job."""
    preparing: str | None = None
    """What it does while its script cannot start yet. Such a step is not recorded."""
    packages: dict[str, str] | None = None
    """Those that its environment has turned out to have."""
    sweep_failure: str | None = None
    """Why no job of the sweep can run."""
