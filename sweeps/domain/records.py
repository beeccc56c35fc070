"""The ledger's contents as plain records, which every decision is a function of."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from depthsweep.sweeps.domain.amendments import Amendment
from depthsweep.sweeps.domain.states import SweepState, TrialState
from depthsweep.sweeps.domain.summary import Summary, summaries, summarize
from depthsweep.sweeps.domain.users import ADMIN
from depthsweep.trainers.data.dataset import DataInfo
from depthsweep.trainers.interface import Metrics, Params


@dataclass(frozen=True, kw_only=True)
class Replicate:
    """One run of a trial with one seed. Once it has ended, it never changes."""

    trial: int
    index: int
    seed: int
    job: int
    """The index of the first of the replicates that train in one process with it."""
    attempt: int = 0
    """How often it was retried. Each attempt is a row, which starts as the last one ended."""
    state: TrialState = TrialState.PENDING
    reason: str | None = None
    epochs_done: int = 0
    metrics: dict[str, float] = field(default_factory=dict)
    """Final values when complete, else the latest of each. Always finite."""
    seconds: float = 0.0
    """Its share of its job's training time."""
    checkpoint: str | None = None
    """Where its job's newest checkpoint is, relative to the sweep's folder in the storage."""
    crashes: int = 0
    """Workers that died under it since it last got further than ever."""
    started_at: float | None = None
    ended_at: float | None = None


@dataclass(frozen=True, kw_only=True)
class Trial:
    """One configuration. Its state and results are derived from its replicates."""

    number: int
    state: TrialState
    params: Params
    """Complete, defaults included; a parameter with no effect is absent."""
    reason: str | None = None
    draw: dict[str, Any] = field(default_factory=dict)
    """What the search needs to rebuild this point. Under `versus`, also which search made it."""
    confirms: int | None = None
    """The trial that this one reruns on fresh seeds. Such a trial is no part of the search."""
    seeds: list[int] = field(default_factory=list)
    """Those that `metrics` are of. Two trials are paired wherever their seeds are equal."""
    first_seeds: int = 1
    """How many replicates it began with. It is complete once they are, whatever is added later."""
    open_jobs: int = 0
    """Its jobs that are pending or running."""
    epochs_done: int = 0
    curve_replicates: list[int] = field(default_factory=list)
    """The replicates whose epochs make up its history."""
    settled_epochs: int = 0
    """The epochs that all of those have reached."""
    metrics: Metrics = field(default_factory=dict)
    """Final values when complete, else the latest epoch's. Always finite."""
    seconds: float = 0.0
    """Training time, all replicates together."""
    details: dict[str, Any] = field(default_factory=dict)
    """`node`, `device`, `versions`, `model_size` and whatever else the trainer tells."""
    model: str | None = None
    """Where the kept model is, relative to the storage root."""
    started_at: float | None = None
    ended_at: float | None = None
    revision: int = 0
    mlflow_run_id: str | None = None

    @property
    def folds(self) -> int | None:
        """Set if its replicates are the folds of a cross-validation."""
        return self.draw.get("folds")

    def summary(self, metric: str) -> Summary:
        return summarize(self.metrics[metric], self.folds)

    def summaries(self) -> dict[str, Summary]:
        return summaries(self.metrics, self.folds)

    @property
    def has_model(self) -> bool:
        """Until the trial is complete, `model` is only the best of its seeds so far."""
        return self.model is not None and self.state is TrialState.COMPLETE


@dataclass(frozen=True, kw_only=True)
class Epoch:
    trial: int
    epoch: int
    """Counted from 1."""
    metrics: Metrics
    seconds: float = 0.0
    recorded_at: float = 0.0


@dataclass(frozen=True, kw_only=True)
class Code:
    """An uploaded project."""

    hash: str
    """Of its files' names and contents."""
    commit: str | None = None
    dirty: bool | None = None
    """Whether it differed from that git commit."""

    def __str__(self) -> str:
        changes = " with uncommitted changes" if self.dirty else ""
        return self.hash[:12] + (
            f", from commit {self.commit[:12]}{changes}" if self.commit else ""
        )


@dataclass(frozen=True, kw_only=True)
class Sweep:
    id: str
    name: str
    state: SweepState
    spec: dict[str, Any]
    """The spec as understood; `Spec.from_json` reads it."""
    owner: str = ADMIN.name
    code: Code | None = None
    reason: str | None = None
    warnings: list[str] = field(default_factory=list)
    amendments: list[Amendment] = field(default_factory=list)
    data: DataInfo | None = None
    planned: int | None = None
    """Trials that the search will make, when that is known."""
    searched: int = 0
    """Trials that the search has made, which leaves out confirmations."""
    closed: bool = False
    """Whether the search has stopped short of `planned`, for its target or its time budget."""
    search_cancelled: bool = False
    """Whether a cancel cut the search short. Only a new budget starts it again."""
    counts: dict[str, int] = field(default_factory=dict)
    open_jobs: int = 0
    best: Trial | None = None
    slots: int = 0
    """Jobs that it may run at once: its present share of the cluster."""
    workers: int = 0
    """Those that have its jobs. They outnumber `slots` until a job can give way."""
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


def is_script(spec: Mapping[str, Any]) -> bool:
    return bool(spec.get("program") or spec.get("command"))


def first_stands_for_all(spec: Mapping[str, Any]) -> bool:
    """Whether a trial's epochs are its first replicate's, since its replicates never keep pace."""
    return is_script(spec) or bool(spec.get("folds"))


def is_grid(spec: Mapping[str, Any]) -> bool:
    return bool(spec.get("method", "grid") == "grid")


def has_auto_seeds(spec: Mapping[str, Any]) -> bool:
    return isinstance(spec.get("seeds"), dict)


def first_seeds(spec: Mapping[str, Any]) -> int:
    """How many a new trial starts with. Under `seeds: auto`, a search explores on one."""
    seeds = spec.get("folds") or spec["seeds"]
    return int((seeds["min"] if is_grid(spec) else 1) if has_auto_seeds(spec) else seeds)


def most_seeds(spec: Mapping[str, Any]) -> int:
    seeds = spec["seeds"]
    return int(seeds["max"] + (not is_grid(spec)) if has_auto_seeds(spec) else seeds)


class SeedRequest(NamedTuple):
    """That a complete trial should have these seeds."""

    trial: int
    seeds: list[int]
    rerun: bool = False
    """Whether they go to a new trial with the same parameters, which confirms this one."""
    params: Params | None = None
    """The rerun's, where `confirm.set` makes them differ."""
