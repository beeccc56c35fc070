"""The spec as understood. Its JSON is what the ledger stores, and is itself a valid spec."""

import posixpath
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    JsonValue,
    TypeAdapter,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    field_validator,
    model_validator,
)

from depthsweep.sweeps.domain import records
from depthsweep.sweeps.domain.amendments import Amendment
from depthsweep.sweeps.domain.errors import BadInput, Mistake
from depthsweep.sweeps.domain.objective import Objective
from depthsweep.sweeps.domain.replicates import replicate_seeds
from depthsweep.sweeps.spec.document import dotted
from depthsweep.sweeps.spec.environment import Environment
from depthsweep.sweeps.spec.fields import (
    Count,
    Duration,
    Gpus,
    Line,
    Seeds,
    Trials,
    stored_if_used,
    web_address,
)
from depthsweep.sweeps.spec.findings import explain, fold
from depthsweep.sweeps.spec.goals import Bounds, Metric
from depthsweep.sweeps.spec.limits import MAX_PROCESSES, MAX_RULES, MAX_SEEDS, MAX_TRIALS
from depthsweep.sweeps.spec.parameter import Condition, ParameterSpec, Section
from depthsweep.sweeps.spec.scalars import AS_REAL, AS_WHOLE, one_of
from depthsweep.sweeps.spec.warm_start import Source, WarmStart
from depthsweep.trainers.interface import Trainer

VERSION = 1

Method = Literal["grid", "random", "bayes", "gp", "qmc", "cmaes", "auto", "pbt"]
StoppingRule = Literal["hyperband", "median", "auto", "none"]
ADAPTIVE = ("bayes", "gp", "cmaes", "auto")
"""The methods that learn from results."""


class Resources(Section):
    """What each job is granted. A job is some replicates (seeds) of one trial on one worker."""

    cpus: Annotated[float, Field(ge=0.01, le=1024), AS_REAL] = 1.0
    gpus: Gpus = "auto"
    processes: Annotated[int, Field(ge=1, le=MAX_PROCESSES), AS_WHOLE] | None = stored_if_used(None)
    """Starts a script as this many ranks, as torchrun would. `cpus` and `gpus` are each rank's."""
    one_node: bool = stored_if_used(False)
    """Keeps a trial's ranks on one node."""

    @field_validator("cpus")
    @classmethod
    def _whole_above_one(cls, cpus: float) -> float:
        if cpus > 1 and not cpus.is_integer():
            raise ValueError("should be a fraction below 1, or whole")
        return cpus


class EarlyTerminate(Section):
    """Stops trials that trail the others, on the mean of their seeds (a script's first seed)."""

    type: Annotated[StoppingRule, one_of(StoppingRule)]
    min_iter: Count | None = None
    """The first epoch at which a trial may be stopped."""
    max_iter: Count | None = None
    """No trial is stopped from this epoch on."""
    s: Annotated[int, Field(ge=1, le=100), AS_WHOLE] | None = None
    """hyperband: the number of checks, counted down from `max_iter`."""
    eta: Annotated[float, Field(ge=1.1, le=1000), AS_REAL] = 3.0
    """hyperband: the best 1/eta of the trials continue at each check."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.s and (not self.max_iter or self.type != "hyperband"):
            raise ValueError("s goes with hyperband and max_iter")
        if self.max_iter and not self.checks_before(self.max_iter):
            raise ValueError("max_iter leaves no epoch to check at; raise it")
        return self

    def checks_before(self, end: int) -> bool:
        """Whether a trial of this many epochs can be stopped at all."""
        first = self.rungs()[:1] if self.type != "median" else [self.min_iter or 1]
        return any(epoch < end for epoch in first)

    @property
    def share(self) -> float:
        """Of the trials, that goes on at a rung. `auto` looks later, and so can keep fewer."""
        return 1 / (2 * self.eta - 1 if self.type == "auto" else self.eta)

    def rungs(self) -> list[int]:
        """The epochs at which trials are compared. Epoch 1 is often a warm-up, so `auto` waits."""
        if self.max_iter and self.type != "auto" and (self.s or not self.min_iter):
            epochs = [self.max_iter / self.eta**k for k in range(1, (self.s or 100) + 1)]
        else:
            first = self.min_iter or (2 if self.type == "auto" else 1)
            epochs = [first * self.eta**k for k in range(100)]
        return sorted({int(e + 1e-9) for e in epochs if 1 <= e + 1e-9 < (self.max_iter or 10**9)})


class Confirm(Section):
    """Reruns the best trials on fresh seeds when the search ends."""

    top: Annotated[int, Field(ge=1, le=100), AS_WHOLE] = 3
    seeds: Seeds = 10
    set: dict[Line, JsonValue] = stored_if_used({}, max_length=MAX_RULES)
    """Other values for the reruns, such as more epochs."""


class AutoSeeds(Section):
    """Adds seeds to the leaders until one is ahead, they are equal, or `max` is reached."""

    min: Annotated[int, Field(ge=2, le=MAX_SEEDS), AS_WHOLE] = 3
    max: Annotated[int, Field(ge=2, le=MAX_SEEDS), AS_WHOLE] = 40
    margin: Annotated[float, Field(ge=0), AS_REAL] | None = None
    """The least difference that matters, in the goal's units. By default, the noise of one run."""
    top: Annotated[int, Field(ge=2, le=100), AS_WHOLE] | None = stored_if_used(None)
    """How many of a search's best trials race; 8 by default."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.min > self.max:
            raise ValueError(f"min is {self.min}, which is above max")
        return self


_SEED_COUNT = TypeAdapter(Seeds)


def _seeds(value: Any, handler: ValidatorFunctionWrapHandler) -> Any:
    """So that a mistake is told for the form that was meant, and not for both."""
    if isinstance(value, str) and fold(value) == "auto":
        return AutoSeeds()
    if isinstance(value, dict | AutoSeeds):
        return AutoSeeds.model_validate(value)
    return _SEED_COUNT.validate_python(value)


class Versus(Section):
    """Tunes each value of one parameter apart, with equal budgets, and compares the winners."""

    parameter: Line
    repeats: Annotated[int, Field(ge=2, le=100), AS_WHOLE] = 5
    """How many searches each value has. `run_cap` is for each search."""
    margin: Annotated[float, Field(gt=0), AS_REAL] | None = stored_if_used(None)
    """The least difference that matters: in test_error if the trials have one, else in the goal."""


class Pbt(Section):
    """Population-based training: the worst trials give way to changed forks of the best."""

    population: Annotated[int, Field(ge=2, le=1000), AS_WHOLE] = 8
    every: Count = 2
    """The epochs in a generation."""
    mutate: list[Line] | None = None
    """The parameters that a fork may change. By default, those with a real range."""
    epochs_parameter: Line = "epochs"
    """The parameter that tells a script up to which epoch to train."""


def _not_the_project(name: str) -> str:
    if set(PurePosixPath(posixpath.normpath(name)).parts) <= {"..", "/", "//"}:
        raise ValueError("holds the whole project; name the folders in it that runs may share")
    return name


class Spec(Section):
    """A depthsweep sweep."""

    version: Annotated[int, Field(ge=1), AS_WHOLE] = VERSION
    """The version of the spec format."""
    name: Line | None = None
    description: str | None = None
    dataset: Line | None = None
    """A built-in data set or a registered one."""
    trainer: Line = "sresnet"
    """The built-in trainer or a plug-in."""
    program: Annotated[str, Field(min_length=1)] | None = None
    """A script to run in place of a trainer."""
    command: Annotated[list[str], Field(min_length=1)] | None = None
    """How to run the script, with W&B's macros."""
    config: Line | None = stored_if_used(None)
    """A YAML, JSON or TOML file. Each run's copy gets the parameters, in place of flags."""
    shared: list[Annotated[Line, AfterValidator(_not_the_project)]] = stored_if_used(
        [], max_length=100
    )
    """Folders that all runs use as one, such as the one that the script downloads its data to."""
    reseed: bool = stored_if_used(False)
    """Shifts the constants that the script seeds with. The first replicate keeps them."""
    environment: Environment | None = None
    method: Annotated[Method, one_of(Method)] = "grid"
    sampler: Line | None = stored_if_used(None)
    """An Optuna sampler that a package registers, for `bayes` to use in place of TPE."""
    pbt: Pbt | None = stored_if_used(None)
    metric: Metric = Metric()
    metrics: Annotated[list[Metric], Field(min_length=1, max_length=5)] | None = stored_if_used(
        None
    )
    """Several goals, in place of `metric`. The search looks for their Pareto front."""
    constraints: dict[Line, Bounds] = stored_if_used({}, max_length=10)
    """Bounds on reported metrics. A trial that breaks one is never the best."""
    parameters: dict[str, ParameterSpec] = Field(default_factory=dict)
    exclude: list[Condition] = Field(default_factory=list, max_length=MAX_RULES)
    """Combinations that are never tried."""
    require: list[str] = stored_if_used([], max_length=MAX_RULES)
    """Comparisons of parameters that every trial meets, such as `warmup < epochs`."""
    try_first: list[dict[str, JsonValue]] = Field(default_factory=list, max_length=MAX_RULES)
    """Points to start with. They may lie outside the ranges."""
    seeds: Annotated[
        Seeds | AutoSeeds,
        WrapValidator(_seeds, json_schema_input_type=Seeds | AutoSeeds | Literal["auto"]),
    ] = 1
    """Replicates of each trial. On CPUs and for scripts each is a job; on a GPU they share one."""
    folds: Annotated[int, Field(ge=2, le=MAX_SEEDS), AS_WHOLE] | None = stored_if_used(None)
    """Cross-validation: a trial's replicates are this many folds."""
    seed: Annotated[int, Field(ge=0, lt=2**32), AS_WHOLE] = 0
    """Fixes the sampling and the replicates' seeds."""
    validation: Annotated[float, Field(ge=0, lt=1), AS_REAL] = 0.1
    """The share of the training set that is held out."""
    run_cap: Trials | None = None
    """The most trials to run."""
    patience: Trials | None = stored_if_used(None)
    """No new trial starts once this many have ended since the last gain."""
    time_budget: Duration | None = None
    """No new trial starts once the sweep has run this long."""
    trial_timeout: Duration | None = None
    """The longest that one job may train."""
    resources: Resources = Resources()
    max_concurrent: Trials | None = None
    """The most jobs to run at once."""
    priority: Annotated[float, Field(gt=0, le=10**6), AS_REAL] = 1.0
    """The sweep's weight when it shares the cluster."""
    early_terminate: EarlyTerminate | None = None
    confirm: Confirm | None = None
    versus: Versus | None = stored_if_used(None)
    warm_start: WarmStart | None = None
    """Results that guide the search: sweeps on the same data, CSV files or Optuna studies."""
    keep_models: Annotated[int, Field(ge=0, le=MAX_TRIALS), AS_WHOLE] = 3
    """How many of the best trials keep their model."""
    webhook: Annotated[str, Field(max_length=2000), AfterValidator(web_address)] | None = None
    """An address to notify when the sweep ends."""

    @field_validator("version")
    @classmethod
    def _not_newer(cls, version: int) -> int:
        if version > VERSION:
            raise ValueError(f"this release reads specs up to version {VERSION}; upgrade it")
        return version

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        """Read what `to_json` wrote; raises `BadInput`. What users write goes to `make_plan`."""
        try:
            return cls.model_validate(stored)
        except ValidationError as error:
            raise BadInput(*(Mistake(dotted(path), why) for path, why in explain(error))) from None

    def to_json(self) -> dict[str, Any]:
        unused = {"trainer": self.is_script, "environment": True}
        stored = self.model_dump(mode="json", exclude={key for key in unused if unused[key]})
        environment = self.environment and self.environment.model_dump(exclude_defaults=True)
        return stored | ({"environment": environment} if environment else {})

    @property
    def objective(self) -> Objective:
        return Objective.of(self.model_dump(include={"metric", "metrics", "constraints"}))

    @property
    def stopping(self) -> EarlyTerminate | None:
        """The rule in force. A trial that trails in one of several goals may lead in another."""
        if rule := self.early_terminate:
            return None if rule.type == "none" else rule
        is_implied = self.method == "auto" and not self.metrics
        return EarlyTerminate(type="auto") if is_implied else None

    @property
    def drops_folds(self) -> bool:
        """Whether a hopeless trial ends after its first folds."""
        refused = self.early_terminate and not self.stopping
        return bool(self.folds and not refused and not self.metrics)

    @property
    def warm_starts(self) -> list[Source]:
        given = self.warm_start
        return given if isinstance(given, list) else [given] if given else []

    @property
    def first_seeds(self) -> int:
        return records.first_seeds(self.model_dump(include={"seeds", "method", "folds"}))

    @property
    def has_several_seeds(self) -> bool:
        return self.seeds != 1 or bool(self.confirm or self.versus)

    def varies_seed(self, amendments: Sequence[Amendment], replicate: int, is_rerun: bool) -> bool:
        """Whether a script is given this run's seed in place of its own.

        Seeds that are added later leave each trial's first run with the script's own.
        """
        at_first = {
            one.key: one.old for one in reversed(amendments) if one.key in ("seeds", "confirm")
        }
        return bool(replicate or is_rerun or self.model_copy(update=at_first).has_several_seeds)

    @property
    def is_script(self) -> bool:
        return self.program is not None or self.command is not None

    def make_trainer(self) -> Trainer:
        """Raises `LookupError` for a trainer that is not installed."""
        if self.is_script:
            from depthsweep.trainers.script.trainer import ScriptTrainer

            recipe = self.environment.recipe if self.environment else None
            return ScriptTrainer(
                self.program,
                self.command,
                self.resources.processes,
                recipe,
                config=self.config,
                reseed=self.reseed,
                shared=self.shared,
                first_seed=replicate_seeds(self.seed, 1)[0],
            )
        from depthsweep.trainers import registry

        return registry.find_trainer(self.trainer)
