"""The API's JSON: what the service answers, and what the client returns."""

from typing import Any, Generic, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field

from depthsweep.sweeps.analysis.finding import finding
from depthsweep.sweeps.analysis.ranking import Ranked, confirmation, ranking
from depthsweep.sweeps.analysis.summary import Summary
from depthsweep.sweeps.domain import records
from depthsweep.sweeps.domain.states import SweepState
from depthsweep.sweeps.ledger.shown import Sweep as Sweep
from depthsweep.sweeps.ledger.shown import Trial as Trial
from depthsweep.sweeps.ledger.shown import summaries
from depthsweep.sweeps.scheduling.sharing import Node

Item = TypeVar("Item")


class Page(BaseModel, Generic[Item]):
    items: list[Item]
    next: str | None = Field(None, description="The `cursor` of the next page, if there is one.")


class Epoch(BaseModel):
    epoch: int
    metrics: dict[str, Summary]
    seconds: float

    @classmethod
    def of(cls, epoch: records.Epoch) -> Self:
        return cls(epoch=epoch.epoch, metrics=summaries(epoch.metrics), seconds=epoch.seconds)


class Standings(BaseModel):
    finding: str
    ranking: list[Ranked]
    confirmation: list[Ranked] = Field(description="The leaders' reruns on fresh seeds.")

    @classmethod
    def of(cls, sweep: records.Sweep, trials: list[records.Trial]) -> Self:
        return cls(
            finding=finding(sweep, trials),
            ranking=ranking(sweep, trials),
            confirmation=confirmation(sweep, trials),
        )


class Plan(BaseModel):
    spec: dict[str, Any] = Field(description="The spec as understood.")
    trials: int | None = Field(description="Null when only time limits their number.")
    warnings: list[str]
    samples: list[dict[str, Any]]


class Change(BaseModel):
    """New totals, not increments. Null lifts a limit."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    run_cap: int | None = None
    time_budget: float | str | None = None
    max_concurrent: int | None = None
    priority: float | None = None
    seeds: int | None = None


class Share(BaseModel):
    sweep_id: str
    name: str
    state: SweepState
    priority: float
    slots: int
    running: int


class Cluster(BaseModel):
    ready: bool
    reason: str | None
    mirror_error: str | None = Field(description="Why MLflow cannot be written to just now.")
    nodes: list[Node]
    sweeps: list[Share]


class FieldError(BaseModel):
    field: str
    message: str
    line: int | None = None


class Problem(BaseModel):
    """An error, as RFC 9457 has it."""

    type: str = "about:blank"
    title: str
    status: int
    detail: str
    errors: list[FieldError] = []
