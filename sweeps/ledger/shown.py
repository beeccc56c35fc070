"""Trials and sweeps as users see them. The ledger stores this form too: see its `rendered.py`."""

from datetime import UTC, datetime
from typing import Any, Self

from pydantic import BaseModel, Field

from depthsweep.sweeps.analysis.summary import Summary, summarize
from depthsweep.sweeps.domain import records
from depthsweep.sweeps.domain.pace import seconds_left, total_trials
from depthsweep.sweeps.domain.states import SweepState, TrialState
from depthsweep.trainers.data.dataset import DataInfo
from depthsweep.trainers.interface import Metrics


class Trial(BaseModel):
    number: int
    state: TrialState
    reason: str | None
    params: dict[str, Any]
    epochs_done: int
    metrics: dict[str, Summary]
    seeds: list[int]
    confirms: int | None = Field(description="The trial that this one reruns on fresh seeds.")
    seconds: float = Field(description="Training time, all replicates together.")
    details: dict[str, Any] = Field(description="Node, device, versions and model size.")
    has_model: bool
    mlflow_run_id: str | None

    @classmethod
    def of(cls, trial: records.Trial) -> Self:
        known = vars(trial) | {"has_model": trial.model is not None}
        return cls(**known | {"metrics": summaries(trial.metrics)})


class Sweep(BaseModel):
    id: str
    name: str
    state: SweepState
    reason: str | None
    spec: dict[str, Any]
    warnings: list[str]
    data: DataInfo | None
    planned: int | None = Field(description="Trials that the search will make, when known.")
    total: int | None = Field(description="`planned`, with the confirmations so far.")
    counts: dict[str, int]
    best: Trial | None
    slots: int = Field(description="Trials that it may run at once just now.")
    seconds: float = Field(description="Time spent running, which `time_budget` limits.")
    seconds_left: float | None = Field(description="A guess, from the pace so far.")
    created_at: datetime
    ended_at: datetime | None
    mirrored: bool = Field(description="Whether MLflow has all that is known of the sweep.")
    mlflow_url: str | None
    mlflow_run_id: str | None

    @classmethod
    def of(cls, sweep: records.Sweep, mlflow_url: str) -> Self:
        derived = {
            "total": total_trials(sweep),
            "seconds_left": seconds_left(sweep),
            "best": sweep.best and Trial.of(sweep.best),
            "created_at": datetime.fromtimestamp(sweep.created_at, UTC),
            "ended_at": sweep.ended_at and datetime.fromtimestamp(sweep.ended_at, UTC),
            "mirrored": sweep.mirrored_revision == sweep.revision,
            "mlflow_url": run_url(mlflow_url, sweep.mlflow_experiment_id, sweep.mlflow_run_id),
        }
        return cls(**vars(sweep) | derived)


def run_url(mlflow_url: str, experiment: str | None, run: str | None) -> str | None:
    return run and f"{mlflow_url}/#/experiments/{experiment}/runs/{run}"


def summaries(metrics: Metrics) -> dict[str, Summary]:
    return {name: summarize(values) for name, values in metrics.items()}
