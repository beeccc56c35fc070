"""What a driver tells its workers."""

import platform
from dataclasses import dataclass
from enum import StrEnum
from functools import cache
from importlib.metadata import distributions
from itertools import islice
from typing import Any

from depthsweep import __version__
from depthsweep.sweeps.domain.hardware import Resources
from depthsweep.sweeps.domain.jobs import JobId
from depthsweep.sweeps.domain.objective import Objective
from depthsweep.trainers.interface import Fold, Params, Trainer
from depthsweep.trainers.metric_reading import MetricReading


@dataclass(frozen=True, kw_only=True, repr=False)
class Job:
    """Some replicates of one trial, to be trained from their last checkpoint."""

    sweep_id: str
    id: JobId
    attempt: int
    trainer: Trainer
    is_script: bool
    params: Params
    seeds: tuple[int, ...]
    several_seeds: bool
    epochs_recorded: int
    unstored: dict[str, Any] | None = None
    """Its result, if it has been trained, and only its files remain to be stored."""
    objective: Objective | None
    """None when there is no validation data to judge by."""
    reading: MetricReading
    best: str | None
    """Which way is better, if the result is the best epoch's."""
    validation: float
    fold: Fold | None = None
    """Under cross-validation, the fold of its one replicate."""
    running_statistics: bool = False
    pause_at: int | None = None
    """The end of its generation, where it saves and waits for the rest of the population."""
    generation_end: int | None = None
    """Also in the last generation, which ends with no pause."""
    is_fork: bool = False
    is_retrained: bool = False
    """It repeats a complete run to bring back its files, so what it logs is not recorded."""
    resources: Resources
    may_have_gpu: bool
    """It has part of a GPU by our choice, so it is due a whole one if memory runs out."""
    packed: bool
    """Whether other jobs may train in its process."""
    alone_until: int | None
    """Once it is past this epoch it stops, to be packed again."""
    timeout: float | None
    """The spec's `trial_timeout`."""
    keep_model: bool
    storage_url: str
    checkpoint_seconds: float
    versions: dict[str, str]

    @property
    def seconds_allowed(self) -> float | None:
        """On CPUs, seeds that happen to share a job have as long as they would apart."""
        return self.timeout and self.timeout * (1 if self.resources.gpus else len(self.seeds))

    @property
    def timed_out(self) -> str:
        """The reason to give if it does."""
        return f"the trial outlived its trial_timeout of {self.timeout:g} s"


class Signal(StrEnum):
    YIELD = "yield"
    """Save and stop, unless that would lose work."""
    STOP = "stop"
    """Save what can be saved, and stop."""
    STOP_IF_IT_GOES_ON = "stop if it goes on"
    """It has fallen behind, but is complete if the epoch that it has reported was its last."""


CODE_ARCHIVE = "code.zip"
"""A script's code as it was at submission, which Ray unpacks for the sweep's workers."""

MARKER = "marker"
"""A file that the driver writes. A worker that cannot see it has some other storage."""


@cache
def versions() -> dict[str, str]:
    names = ("torch", "ray", "optuna", "numpy")
    found = {
        name: package.version for name in names for package in islice(distributions(name=name), 1)
    }
    return {"depthsweep": __version__, "python": platform.python_version()} | found
