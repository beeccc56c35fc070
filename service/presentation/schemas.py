"""The API's JSON: what the service answers, and what the client returns."""

import re
from dataclasses import dataclass, fields
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Literal, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, field_validator

from depthsweep.sweeps.analysis import scope
from depthsweep.sweeps.analysis.confirmation import confirmation
from depthsweep.sweeps.analysis.finding import Finding
from depthsweep.sweeps.analysis.ranking import Ranked, without_confirmed
from depthsweep.sweeps.analysis.time_left import seconds_left
from depthsweep.sweeps.domain import mlflow_pages, records
from depthsweep.sweeps.domain.amendments import Amendment
from depthsweep.sweeps.domain.hardware import Node
from depthsweep.sweeps.domain.mirror_lag import MirrorLag, behind_since
from depthsweep.sweeps.domain.pace import total_trials
from depthsweep.sweeps.domain.replication import Replication
from depthsweep.sweeps.domain.spec_tags import spec_tag
from depthsweep.sweeps.domain.states import SweepState, TrialState
from depthsweep.sweeps.domain.summary import Summary, summaries
from depthsweep.sweeps.domain.users import ADMIN
from depthsweep.sweeps.report.exports import Results, study_tables
from depthsweep.sweeps.report.marks import Marks, marks_of
from depthsweep.sweeps.spec.model import spec_of
from depthsweep.sweeps.studies.capabilities import Capability
from depthsweep.sweeps.studies.kinds import study_of
from depthsweep.trainers.data.dataset import DataInfo

if TYPE_CHECKING:
    from depthsweep.sweeps.ledger.database import Database

Item = TypeVar("Item")
_USER_NAME = "[a-z][a-z0-9._-]{0,63}"


class Page(BaseModel, Generic[Item]):
    items: list[Item]
    next: str | None = Field(None, description="The `cursor` of the next page, if there is one.")


class Trial(BaseModel):
    number: int
    state: TrialState
    reason: str | None
    params: dict[str, Any]
    epochs_done: int
    metrics: dict[str, Summary]
    seeds: list[int]
    role: records.Role = Field(description="`search`, or a `rerun` or a `fork` of its `parent`.")
    parent: int | None = Field(description="The trial that it reruns, or was forked from.")
    group: records.SearchId | None = Field(
        None, description="Under `variants` or `versus`, the place of its arm, and its repeat."
    )
    confirms: int | None = Field(description="The trial that this one reruns on fresh seeds.")
    seconds: float = Field(description="Training time, all replicates together.")
    details: dict[str, Any] = Field(description="Node, device, versions and model size.")
    has_model: bool
    mlflow_run_id: str | None

    @classmethod
    def of(cls, trial: records.Trial) -> Self:
        known = vars(trial) | {"has_model": trial.has_model, "confirms": trial.confirms}
        return cls(**known | {"metrics": trial.summaries()})


class Sweep(BaseModel):
    id: str
    name: str
    owner: str = ADMIN.name
    code: records.Code | None = Field(None, description="The project that was uploaded for it.")
    state: SweepState
    reason: str | None
    spec: dict[str, Any]
    spec_tag: str = Field(
        "", description="For `If-Match`. A change or a cancel gives it a new one."
    )
    search_cancelled: bool = Field(False, description="Whether a cancel cut its search short.")
    running_statistics: bool = Field(
        False, description="Whether its networks are judged with batch normalisation unfitted."
    )
    arm_names: list[str] = Field([], description="Its variants, by the `arm` of a trial's group.")
    warnings: list[str]
    amendments: list[Amendment] = Field([], description="What was changed after its start.")
    data: DataInfo | None
    planned: int | None = Field(description="Trials that the search will make, when known.")
    total: int | None = Field(description="`planned`, with the confirmations so far.")
    counts: dict[str, int]
    best: Trial | None
    slots: int = Field(description="Jobs that it may run at once just now.")
    seconds: float = Field(description="Time spent running, which `time_budget` limits.")
    seconds_left: float | None = Field(description="A guess, from the pace so far.")
    created_at: datetime
    ended_at: datetime | None
    mirrored: bool = Field(description="Whether MLflow has all that is known of the sweep.")
    unmirrored_since: datetime | None = Field(
        None, description="MLflow may lack what changed after this time. Null if it has all."
    )
    mlflow_url: str | None
    mlflow_curves_url: str | None = Field(None, description="Its curves in MLflow.")
    mlflow_trials_url: str | None = Field(None, description="The table of its trials there.")
    mlflow_run_id: str | None

    # A client reads the spec key by key, since a newer service may send keys that `Spec` refuses.

    @property
    def metric_name(self) -> str:
        return str(self.spec["metric"]["name"])

    @property
    def is_script(self) -> bool:
        return bool(self.spec.get("program") or self.spec.get("command"))

    @property
    def replication(self) -> Replication:
        return Replication(self.spec.get("folds"))

    @property
    def secret_names(self) -> list[str]:
        return list((self.spec.get("environment") or {}).get("secrets") or ())

    def mlflow_url_of(self, trial: Trial) -> str | None:
        """The page of a trial's run, once MLflow has it."""
        run = trial.mlflow_run_id
        return self.mlflow_url and run and mlflow_pages.sibling_page(self.mlflow_url, run)

    @classmethod
    def of(cls, sweep: records.Sweep, mlflow_url: str) -> Self:
        return cls(**sweep_fields(sweep, mlflow_url), best=sweep.best and Trial.of(sweep.best))


def sweep_fields(sweep: records.Sweep, mlflow_url: str) -> dict[str, Any]:
    """All of a `Sweep` but its `best`."""
    stored, run = vars(sweep), sweep.mlflow_run_id
    since = behind_since(sweep)
    return {name: stored[name] for name in _AS_STORED} | {
        "spec_tag": spec_tag(sweep),
        "arm_names": spec_of(sweep).arm_names,
        "total": total_trials(sweep),
        "seconds_left": seconds_left(sweep),
        "created_at": datetime.fromtimestamp(sweep.created_at, UTC),
        "ended_at": sweep.ended_at and datetime.fromtimestamp(sweep.ended_at, UTC),
        "mirrored": sweep.mirrored_revision == sweep.revision,
        "unmirrored_since": since and datetime.fromtimestamp(since, UTC),
        "mlflow_url": run and mlflow_pages.summary_page(mlflow_url, sweep),
        "mlflow_curves_url": run and mlflow_pages.curves_page(mlflow_url, sweep),
        "mlflow_trials_url": run and mlflow_pages.trials_page(mlflow_url, sweep),
    }


_AS_STORED = [
    f.name for f in fields(records.Sweep) if f.name in Sweep.model_fields.keys() - {"best"}
]


class Replicate(BaseModel):
    index: int
    seed: int
    state: TrialState
    reason: str | None
    epochs_done: int
    seconds: float = Field(description="Training time; its share, where seeds train together.")
    metrics: dict[str, float] = Field(description="Final when it is complete, else the latest.")
    checkpoint: str | None = Field(description="What it would go on from, in the storage.")
    attempt: int = Field(description="How often it was retried.")


class Epoch(BaseModel):
    epoch: int
    metrics: dict[str, Summary]
    seconds: float

    @classmethod
    def of(cls, epoch: records.Epoch) -> Self:
        return cls(epoch=epoch.epoch, metrics=summaries(epoch.metrics), seconds=epoch.seconds)


class Steps(BaseModel):
    name: str
    steps: list[int]
    values: list[float]
    seconds: list[float | None] = Field(
        [], description="For how long the job had run. Null for steps that an earlier release kept."
    )
    total: int = Field(description="How many points there are before thinning.")


class TextTable(BaseModel):
    title: str
    header: list[str]
    rows: list[list[str]]


class Standings(BaseModel):
    finding: str
    conclusion: Finding = Field(description="The finding as data, as `/finding` gives it.")
    ranking: list[Ranked]
    confirmation: list[Ranked] = Field(description="The leaders' reruns on fresh seeds.")
    add_seeds: int | None = Field(None, description="The total of seeds that the finding advises.")
    front: list[int] = Field([], description="With several goals, the trials on the Pareto front.")
    warnings: list[str] = Field([], description="Of ranges whose edge the best trials lie at.")
    comparable: bool = Field(True, description="False if the trials are of separate searches.")
    tables: list[TextTable] = Field([], description="Those that its kind of study adds.")
    marks: Marks = Field(description="The held-out metric's name, and the numbers to doubt.")

    @property
    def unconfirmed(self) -> list[Ranked]:
        return without_confirmed(self.ranking, self.confirmation)

    @classmethod
    def read(cls, db: "Database", sweep_id: str) -> Self:
        # The client imports this module, and may be installed without SQLAlchemy.
        from depthsweep.sweeps.ledger import reading
        from depthsweep.sweeps.report.results import finding_of

        sweep, trials = reading.sweep(db, sweep_id), reading.trials(db, sweep_id)
        return cls.of(sweep, trials, finding_of(db, sweep, trials))

    @classmethod
    def of(
        cls, sweep: records.Sweep, trials: list[records.Trial], finding: Finding | None = None
    ) -> Self:
        """Without a `finding`, it draws one that knows nothing of the trials' histories."""
        study, objective = study_of(sweep), scope.objective(sweep)
        finding = finding or study.conclude(sweep, trials)
        seeds = ((finding.next and finding.next.change) or {}).get("seeds")
        front = objective.front(scope.searched(trials)) if objective.others else []
        return cls(
            front=[trial.number for trial in front],
            finding=str(finding),
            conclusion=finding,
            ranking=study.ranking(sweep, trials),
            add_seeds=seeds if isinstance(seeds, int) else None,
            marks=marks_of(sweep, trials),
            confirmation=confirmation(sweep, trials),
            warnings=study.edge_warnings(sweep, trials),
            comparable=study.supports(Capability.RANKING),
            tables=[
                TextTable(title=view.title, header=list(view.table.header), rows=view.table.texts())
                for view in (study_tables(Results(sweep, trials)) if sweep.state.ended else [])
            ],
        )


class Best(BaseModel):
    """The winning trial's best run, which is the one whose model is kept."""

    trial: int
    replicate: int
    params: dict[str, Any]
    seed: int | str | None = Field(description="Only an imported run's may be text, or unknown.")
    fold: int | None
    metric: str
    value: float | None = Field(description="What this run gave, and not the trial's mean.")
    command: str | None = Field(
        description="One line for a shell, which reruns it. Null if imported."
    )
    source_run: str | None = Field(None, description="If imported, what its source calls it.")
    folder: str | None = Field(description="Where the script worked, unless it came over HTTP.")


class Outputs(BaseModel):
    """What one run of a script wrote."""

    trial: int
    replicate: int
    seed: int
    files: dict[str, int] = Field(description="Each one's size in bytes, by its path.")
    dropped: str | None = Field(description="Why these files can no longer be had.")
    left_out: dict[str, str] = Field(description="The first files that were never stored, and why.")
    left_out_count: int


class Plan(BaseModel):
    spec: dict[str, Any] = Field(description="The spec as understood.")
    trials: int | None = Field(description="Null when only time limits their number.")
    warnings: list[str]
    samples: list[dict[str, Any]]
    picked: str | None = Field(None, description="What `method: auto` will do, and the defaults.")


class Envelope(BaseModel):
    """A spec with overrides that are too long for a query, such as the tables of `warm_start`."""

    media_type: ClassVar[str] = "application/vnd.depthsweep.envelope+json"
    spec: str
    overrides: list[str]


class Change(BaseModel):
    """New totals, not increments. Null lifts a limit."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    run_cap: int | None = None
    time_budget: float | str | None = None
    max_concurrent: int | None = None
    priority: float | None = None
    seeds: int | None = None
    repeats: int | None = Field(None, description="The searches of each value of `versus`.")
    patience: int | None = None
    continue_search: bool | None = Field(
        None, description="`true` has a cancelled sweep go on from where it was stopped."
    )
    confirm: dict[str, Any] | Literal[True] | None = Field(
        None, description="As in a spec, or true for what it takes to score the winner fairly."
    )
    parameters: dict[str, Any] | None = Field(
        None, description="New entries, as in a spec. A range keeps the keys that are left out."
    )
    try_first: list[dict[str, Any]] | None = Field(None, description="Points to add.")


class Share(BaseModel):
    sweep_id: str
    name: str
    owner: str = ADMIN.name
    state: SweepState
    priority: float
    slots: int
    running: int


class Cluster(BaseModel):
    ready: bool
    reason: str | None
    drain: Literal["draining", "drained"] | None = Field(
        None, description="Set while the service starts no jobs; `drained` once none runs."
    )
    mirror_error: str | None = Field(description="Why MLflow cannot be written to just now.")
    mirror_lag: MirrorLag = Field(description="How far MLflow is behind the ledger.")
    nodes: list[Node]
    sweeps: list[Share]


@dataclass(frozen=True, kw_only=True)
class Dataset(DataInfo):
    owner: str


class Limits(BaseModel):
    """The most that all of a user's sweeps may use at once."""

    model_config = ConfigDict(extra="forbid")

    max_cpus: int | None = Field(None, ge=1, le=10**6)
    max_gpus: int | None = Field(None, ge=0, le=10**6)


class UserChange(Limits):
    """What is left out stays as it is."""

    admin: bool = Field(default_factory=bool, description="False makes them a member.")


class NewUser(Limits):
    name: str = Field(examples=["member-1"], json_schema_extra={"pattern": f"^{_USER_NAME}$"})
    admin: bool = False
    take_over: bool = Field(False, description="Give them what a removed user of this name owns.")

    @field_validator("name")
    @classmethod
    def _plain(cls, name: str) -> str:
        if not re.fullmatch(_USER_NAME, name):
            raise ValueError("use up to 64 of a-z, 0-9, '.', '_' and '-', starting with a letter")
        return name


class Token(BaseModel):
    name: str
    token: str


class Identity(BaseModel):
    name: str
    admin: bool
    may_upload: bool = Field(description="Whether the service takes code.")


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
