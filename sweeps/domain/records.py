"""The ledger's contents as plain records, which every decision is a function of."""

from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

from depthsweep.sweeps.domain.states import SweepState, TrialState
from depthsweep.trainers.data.dataset import DataInfo
from depthsweep.trainers.interface import Metrics, Params


@dataclass(frozen=True, kw_only=True)
class Trial:
    number: int
    state: TrialState
    params: Params
    """Complete, defaults included; a parameter with no effect is absent."""
    reason: str | None = None
    draw: dict[str, Any] = field(default_factory=dict)
    """What the search needs to rebuild this point after a restart. Opaque to all else."""
    confirms: int | None = None
    """The trial that this one reruns on fresh seeds. Such a trial is no part of the search."""
    seeds: list[int] = field(default_factory=list)
    """One per replicate. Two trials are paired wherever their seeds are equal."""
    seeds_done: int = 0
    """Replicates that are fully trained; short of `seeds` after seeds were added."""
    epochs_done: int = 0
    metrics: Metrics = field(default_factory=dict)
    """Final values when complete, else the latest epoch's. Always finite."""
    seconds: float = 0.0
    """Training time, all replicates together."""
    details: dict[str, Any] = field(default_factory=dict)
    """`node`, `device`, `versions`, `model_size` and whatever else the trainer tells."""
    model: str | None = None
    """Where the kept model is, relative to the storage root."""
    crashes: int = 0
    """Workers that died under this trial since it last got further than ever."""
    started_at: float | None = None
    ended_at: float | None = None
    revision: int = 0
    mlflow_run_id: str | None = None


@dataclass(frozen=True, kw_only=True)
class Epoch:
    trial: int
    epoch: int
    """Counted from 1."""
    metrics: Metrics
    seconds: float = 0.0
    recorded_at: float = 0.0


@dataclass(frozen=True, kw_only=True)
class Sweep:
    id: str
    name: str
    state: SweepState
    spec: dict[str, Any]
    """The spec as understood; `Spec.from_json` reads it."""
    reason: str | None = None
    warnings: list[str] = field(default_factory=list)
    data: DataInfo | None = None
    planned: int | None = None
    """Trials that the search will make, when that is known."""
    searched: int = 0
    """Trials that the search has made, which leaves out confirmations."""
    closed: bool = False
    """Whether the search has stopped short of `planned`, for its target or its time budget."""
    counts: dict[str, int] = field(default_factory=dict)
    best: Trial | None = None
    slots: int = 0
    """Trials that it may run at once: its present share of the cluster."""
    seconds: float = 0.0
    """Time spent running, which is what `time_budget` limits."""
    created_at: float = 0.0
    ended_at: float | None = None
    endings: int = 0
    """How often it has ended; more than once if it was extended or retried."""
    revision: int = 0
    """Grows with every change to the sweep, its trials or their epochs."""
    mirrored_revision: int = -1
    mlflow_experiment_id: str | None = None
    mlflow_run_id: str | None = None


def rank_key(trial: Trial, metric: str, goal: str) -> tuple[float, float, int] | None:
    """What trials are sorted by, best first; None for one that can never be best.

    Error rates on a small validation split often tie, so validation loss breaks ties.
    """
    values = trial.metrics.get(metric)
    if trial.state is not TrialState.COMPLETE or not values:
        return None
    # Rounded, so that equal error counts tie whatever order they were summed in.
    score = float(f"{fmean(values):.12g}") * (-1 if goal == "maximize" else 1)
    return score, fmean(trial.metrics.get("val_loss") or [0.0]), trial.number
