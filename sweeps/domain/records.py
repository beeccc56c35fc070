"""The ledger's contents as plain records, which every decision is a function of."""

import json
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import Any, NamedTuple

from depthsweep.sweeps.domain.amendments import Amendment
from depthsweep.sweeps.domain.replication import Replication
from depthsweep.sweeps.domain.states import SweepState, TrialState
from depthsweep.sweeps.domain.summary import Summary, summaries, summarize
from depthsweep.sweeps.domain.users import ADMIN
from depthsweep.trainers.data.dataset import DataInfo
from depthsweep.trainers.interface import TEST_MISTAKES, Metrics, Params

PARENT, FORKED_AT = "parent", "forked_at"
"""Among a fork's details: the trial and the epoch that it went on from."""
PAUSED_AT = "paused_at"
"""Among the details of a trial that trains in segments: the epoch at which it last paused."""
RETRAINED = "retrained"
"""Among a winner's details: how the run went that was repeated to bring its files back."""
RETRIED = "retried"
"""Among the details of a trial whose study had failed runs tried again: why one had failed."""
LOST_RUNS = "lost_runs"
"""Among the details of a trial that diverged or failed: its runs, counted by how they ended."""
FILES_LOST = "files_lost"
"""Among a trial's details: a run's files were gone from their node before they could be stored."""


class Role(StrEnum):
    """How a trial came to be."""

    SEARCH = "search"
    """The search proposed it."""
    FORK = "fork"
    """It went on from its parent's checkpoint, and counts as one of the search's trials."""
    RERUN = "rerun"
    """It trains its parent's configuration on fresh seeds, and is no part of the search."""


class SearchId(NamedTuple):
    """One of several searches in a sweep. Its trials are judged only against each other."""

    arm: int
    repeat: int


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
    epochs_lost: int = 0
    """The furthest that it had come when it had to start again from nothing."""
    unstored: dict[str, Any] | None = None
    """Its job's result, if that job has finished and its files still wait for the storage."""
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
    """What the search needs to rebuild this point."""
    role: Role = Role.SEARCH
    parent: int | None = None
    """The trial that it reruns, or that it was forked from."""
    group: SearchId | None = None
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
    def is_rerun(self) -> bool:
        return self.role is Role.RERUN

    @property
    def confirms(self) -> int | None:
        """The trial that it reruns, under the name that the API and the exports use."""
        return self.parent if self.is_rerun else None

    @property
    def readable_details(self) -> dict[str, Any]:
        """Without those that are encoded for programs."""
        return {name: value for name, value in self.details.items() if name != TEST_MISTAKES}

    @property
    def paused_at(self) -> int:
        return int(self.details.get(PAUSED_AT, 0))

    @property
    def forked_at(self) -> int:
        return int(self.details[FORKED_AT]) if self.role is Role.FORK else 0

    @property
    def folds(self) -> int | None:
        """Set if its replicates are the folds of a cross-validation."""
        return self.draw.get("folds")

    @property
    def replication(self) -> Replication:
        return Replication(self.folds)

    def summary(self, metric: str) -> Summary:
        return summarize(self.metrics[metric], self.folds)

    def summaries(self) -> dict[str, Summary]:
        return summaries(self.metrics, self.folds)

    @property
    def has_model(self) -> bool:
        """Until the trial is complete, `model` is only the best of its seeds so far."""
        return self.model is not None and self.state is TrialState.COMPLETE

    @property
    def lost_its_model(self) -> bool:
        return self.model is None and (
            "model_replicate" in self.details or FILES_LOST in self.details
        )


def by_group(trials: Iterable[Trial]) -> dict[SearchId, list[Trial]]:
    groups = defaultdict(list)
    for trial in trials:
        if trial.group is not None:
            groups[trial.group].append(trial)
    return dict(sorted(groups.items()))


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
    from_member: bool = False
    """Whether a member submitted it, this time or first. It outlasts that first sweep."""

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
    """The spec as understood; `spec_of` reads it."""
    owner: str = ADMIN.name
    code: Code | None = None
    reason: str | None = None
    pause_now: bool = False
    """While it is pausing: whether jobs that cannot resume are stopped too."""
    warnings: list[str] = field(default_factory=list)
    amendments: list[Amendment] = field(default_factory=list)
    data: DataInfo | None = None
    planned: int | None = None
    """Trials that the search will make, when that is known."""
    searched: int = 0
    """Trials that the search has made, which leaves out reruns."""
    closed: bool = False
    """Whether the search has stopped short of `planned`, for its target or its time budget."""
    search_cancelled: bool = False
    """Whether a cancel cut the search short. Only a new budget starts it again."""
    counts: dict[str, int] = field(default_factory=dict)
    open_jobs: int = 0
    winner: int | None = None
    """The trial that its study has picked, if it has."""
    best: Trial | None = None
    """The winner, or else the search's leader."""
    slots: int = 0
    """Jobs that it may run at once: its present share of the cluster."""
    workers: int = 0
    """Those that have its jobs. They outnumber `slots` until a job can give way."""
    whole_gpus: bool = False
    """Whether it has lacked memory on part of a GPU, or met a GPU that cannot be shared."""
    running_statistics: bool = False
    """Whether its first trials were judged with batch normalisation's running statistics alone."""
    seconds: float = 0.0
    """Time spent running, which is what `time_budget` limits."""
    created_at: float = 0.0
    ended_at: float | None = None
    endings: int = 0
    """How often it has ended; more than once if it was extended or retried."""
    revision: int = 0
    """Grows with every change to the sweep, its trials or their epochs."""
    mirrored_revision: int = -1
    unmirrored_since: float | None = None
    """MLflow has every change from before this time. None if it lacks no change."""
    mlflow_experiment_id: str | None = None
    mlflow_run_id: str | None = None

    @cached_property
    def spec_text(self) -> str:
        """The spec's JSON, under which its parsed form is cached."""
        return json.dumps(self.spec)
