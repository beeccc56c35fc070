"""What passes between a driver and its workers."""

import platform
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cache
from importlib.metadata import version
from typing import Any

from depthsweep import __version__
from depthsweep.sweeps.domain.states import TrialState
from depthsweep.trainers.interface import Metrics, Params, Trainer


@dataclass(frozen=True, kw_only=True, repr=False)
class Job:
    """One trial, or the seeds that were added to it, to be trained from its last checkpoint."""

    sweep_id: str
    number: int
    trainer: Trainer
    params: Params
    seeds: tuple[int, ...]
    first_replicate: int
    epochs_recorded: int
    metric: str | None
    """None when there is no validation data to judge by."""
    goal: str
    validation: float
    cpus: float
    gpus: float
    may_have_gpu: bool
    """It has part of a GPU by our choice, so it is due a whole one if memory runs out."""
    timeout: float | None
    keep_model: bool
    storage_url: str
    checkpoint_seconds: float
    versions: dict[str, str]

    def __repr__(self) -> str:
        return f"trial-{self.number}"


@dataclass(frozen=True, kw_only=True)
class Report:
    """One step of a trial: an epoch, a change of state, or both."""

    epoch: int | None = None
    metrics: Metrics = field(default_factory=dict)
    seconds: float = 0.0
    details: dict[str, Any] = field(default_factory=dict)
    state: TrialState = TrialState.RUNNING
    """`pending` when the trial has given way, and goes on later."""
    reason: str | None = None
    final: Metrics = field(default_factory=dict)
    model: str | None = None
    resumable: bool = True
    fault: str | None = None
    """Trouble that is not the trial's own, for which the sweep must pause."""
    crowded: bool = False
    """It ran out of memory on part of a GPU, and waits for a whole one."""


class Signal(StrEnum):
    YIELD = "yield"
    """Make room for another sweep, unless that would lose work."""
    STOP = "stop"
    """Save what can be saved, and stop."""


CODE_ARCHIVE = "code.zip"
"""A script's code as it was at submission, which Ray unpacks for the sweep's workers."""

MARKER = "marker"
"""A file that the driver writes. A worker that cannot see it has some other storage."""


@cache
def versions() -> dict[str, str]:
    found = {name: version(name) for name in ("torch", "ray", "optuna", "numpy")}
    return {"depthsweep": __version__, "python": platform.python_version()} | found
