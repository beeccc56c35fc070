"""The model of a checked spec. The ledger stores its JSON, which is itself a valid spec."""

import json
import posixpath
from collections.abc import Mapping, Sequence
from functools import lru_cache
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

from depthsweep.sweeps.domain.amendments import Amendment
from depthsweep.sweeps.domain.constraints import Constraint
from depthsweep.sweeps.domain.errors import BadInput, Mistake
from depthsweep.sweeps.domain.objective import TIE_BREAKERS, Objective
from depthsweep.sweeps.domain.records import SearchId, Sweep
from depthsweep.sweeps.domain.replicates import replicate_seeds
from depthsweep.sweeps.domain.replication import Replication
from depthsweep.sweeps.spec import defaults
from depthsweep.sweeps.spec.diagnostics import explain, normalize_name
from depthsweep.sweeps.spec.document import dotted
from depthsweep.sweeps.spec.environment import Environment
from depthsweep.sweeps.spec.fields import (
    Count,
    Duration,
    Gpus,
    Line,
    Seeds,
    Trials,
    web_address,
)
from depthsweep.sweeps.spec.goals import Bounds, Metric
from depthsweep.sweeps.spec.imported import CANNOT_RUN, Imported
from depthsweep.sweeps.spec.limits import (
    MAX_PROCESSES,
    MAX_REPEATS,
    MAX_RULES,
    MAX_SEEDS,
    MAX_TRIALS,
)
from depthsweep.sweeps.spec.parameter import Condition, ParameterSpec, Section
from depthsweep.sweeps.spec.scalars import AS_REAL, AS_WHOLE, one_of
from depthsweep.sweeps.spec.variants import Variants
from depthsweep.sweeps.spec.warm_start import Source, WarmStart
from depthsweep.trainers.data.dataset import DataInfo
from depthsweep.trainers.interface import Trainer

VERSION = 1

Method = Literal["grid", "random", "bayes", "gp", "qmc", "cmaes", "auto", "pbt"]
StoppingRule = Literal["hyperband", "median", "auto", "folds", "none"]
ADAPTIVE = ("bayes", "gp", "cmaes", "auto")
"""These methods choose their points by the results so far."""


class ResourceRequest(Section):
    """The resources of each job. A job runs some replicates (seeds) of one trial on one worker."""

    cpus: Annotated[float, Field(ge=0.01, le=1024), AS_REAL] = 1.0
    gpus: Gpus = "auto"
    processes: Annotated[int, Field(ge=1, le=MAX_PROCESSES), AS_WHOLE] | None = None
    """Starts a script as this many ranks, as torchrun would. `cpus` and `gpus` are each rank's."""
    one_node: bool = False
    """Keeps a trial's ranks on one node."""

    @field_validator("cpus")
    @classmethod
    def _whole_above_one(cls, cpus: float) -> float:
        if cpus > 1 and not cpus.is_integer():
            raise ValueError("should be a fraction below 1, or a whole number")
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
        """Return whether the rule has a check before epoch `end`, and so can stop such a trial."""
        first = self.rungs()[:1] if self.type != "median" else [self.min_iter or 1]
        return any(epoch < end for epoch in first)

    @property
    def share(self) -> float:
        """The share of trials that continue at a rung. `auto` checks later, so it keeps fewer."""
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
    """Reruns the best trials on fresh seeds when the search ends, and then the best of them."""

    top: Annotated[int, Field(ge=1, le=100), AS_WHOLE] = 3
    seeds: Seeds = 10
    winner_seeds: Annotated[int, Field(ge=0, le=MAX_SEEDS), AS_WHOLE] = 5
    """For a second rerun of the winner, which picks nothing and so gives a fair score."""
    set: dict[Line, JsonValue] = Field(default_factory=dict, max_length=MAX_RULES)
    """Other values for the reruns, such as more epochs."""
    defaults: bool = False
    """Reruns the defaults beside the leaders, to measure the gain over them."""


class AutoSeeds(Section):
    """Adds seeds to the leaders until one is within the margin of the best, or up to `max`."""

    min: Annotated[int, Field(ge=2, le=MAX_SEEDS), AS_WHOLE] = 3
    max: Annotated[int, Field(ge=2, le=MAX_SEEDS), AS_WHOLE] = 40
    margin: Annotated[float, Field(ge=0), AS_REAL] | None = None
    """The least difference that matters, in the goal's units. By default, the spec's `margin`."""
    top: Annotated[int, Field(ge=2, le=100), AS_WHOLE] | None = None
    """How many of a search's best trials race; 8 by default."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.min > self.max:
            raise ValueError(f"min is {self.min}, which is above max")
        return self


_SEED_COUNT = TypeAdapter(Seeds)


def _seeds(value: Any, handler: ValidatorFunctionWrapHandler) -> Any:
    """Validate only the form that the user meant, so that a mistake is reported once."""
    if isinstance(value, str) and normalize_name(value) == "auto":
        return AutoSeeds()
    if isinstance(value, dict | AutoSeeds):
        return AutoSeeds.model_validate(value)
    return _SEED_COUNT.validate_python(value)


class Versus(Section):
    """Tunes each value of one parameter separately on equal budgets, and compares the winners."""

    parameter: Line
    repeats: Annotated[int, Field(ge=2, le=MAX_REPEATS), AS_WHOLE] = 5
    """How many searches each value has. `run_cap` is for each search."""
    margin: Annotated[float, Field(gt=0), AS_REAL] | None = None
    """The least difference that matters: in the held-out metric if any, else in the goal."""


class Pbt(Section):
    """Population-based training replaces the worst trials by mutated forks of the best."""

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
    config: Line | None = None
    """A YAML, JSON or TOML file. Each run's copy gets the parameters, in place of flags."""
    shared: list[Annotated[Line, AfterValidator(_not_the_project)]] = Field(
        default_factory=list, max_length=100
    )
    """Folders that all runs use as one, such as the one that the script downloads its data to."""
    reseed: bool = False
    """Shifts the constants that the script seeds with. The first replicate keeps them."""
    environment: Environment | None = None
    method: Annotated[Method, one_of(Method)] = "grid"
    """If it is left out: the grid where that fits the budget, and otherwise `auto`."""
    auto_picked: Literal["grid"] | None = None
    """Set by the service while `method: auto` runs the whole grid. A written value is ignored."""
    sampler: Line | None = None
    """An Optuna sampler that a package registers, for `bayes` to use in place of TPE."""
    pbt: Pbt | None = None
    metric: Metric = Metric()
    metrics: Annotated[list[Metric], Field(min_length=1, max_length=5)] | None = None
    """Several goals, in place of `metric`. The search looks for their Pareto front."""
    constraints: dict[Line, Bounds] = Field(default_factory=dict, max_length=10)
    """Bounds on reported metrics. A trial that breaks one is never the best."""
    parameters: dict[str, ParameterSpec] = Field(default_factory=dict)
    exclude: list[Condition] = Field(default_factory=list, max_length=MAX_RULES)
    """Combinations that are never tried."""
    require: list[str] = Field(default_factory=list, max_length=MAX_RULES)
    """Comparisons of parameters that every trial meets, such as `warmup < epochs`."""
    try_first: list[dict[str, JsonValue]] = Field(default_factory=list, max_length=MAX_RULES)
    """Points to start with. They may lie outside the ranges."""
    find_defaults: bool = True
    """Gives a parameter with no `default` the one of the script or the trainer."""
    found_defaults: dict[str, JsonValue] | None = None
    """Set by the service when the sweep is submitted. A written value is ignored."""
    seeds: Annotated[
        Seeds | AutoSeeds,
        WrapValidator(_seeds, json_schema_input_type=Seeds | AutoSeeds | Literal["auto"]),
    ] = 1
    """Replicates of each trial. On CPUs and for scripts each is a job; on a GPU they share one."""
    folds: Annotated[int, Field(ge=2, le=MAX_SEEDS), AS_WHOLE] | None = None
    """Cross-validation: a trial's replicates are this many folds."""
    seed: Annotated[int, Field(ge=0, lt=2**32), AS_WHOLE] = 0
    """Fixes the sampling and the replicates' seeds."""
    validation: Annotated[float, Field(ge=0, lt=1), AS_REAL] = 0.1
    """The share of the training set that is held out."""
    run_cap: Trials | None = None
    """The most trials to run."""
    patience: Trials | None = None
    """No new trial starts once this many have ended since the last gain."""
    time_budget: Duration | None = None
    """No new trial starts once the sweep has run this long."""
    trial_timeout: Duration | None = None
    """The longest that one job may train."""
    resources: ResourceRequest = ResourceRequest()
    max_concurrent: Trials | None = None
    """The most jobs to run at once."""
    priority: Annotated[float, Field(gt=0, le=10**6), AS_REAL] = 1.0
    """The sweep's weight when it shares the cluster."""
    early_terminate: EarlyTerminate | None = None
    confirm: Confirm | None = None
    versus: Versus | None = None
    variants: Variants | None = None
    """Named alternatives, each compared with the first. Parameters that vary are tuned for each."""
    margin: Annotated[float, Field(gt=0), AS_REAL] | None = None
    """The least difference that matters. By default, the standard deviation of one run."""
    warm_start: WarmStart | None = None
    """Results that guide the search: sweeps on the same data, CSV files or Optuna studies."""
    keep_models: Annotated[int, Field(ge=0, le=MAX_TRIALS), AS_WHOLE] = 3
    """How many of the best trials keep their model."""
    webhook: Annotated[str, Field(max_length=2000), AfterValidator(web_address)] | None = None
    """An address to notify when the sweep ends."""
    imported: Imported | None = None
    """Set by `depthsweep import`. A spec that has it cannot be run."""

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
        """Spell out every key, so that a later change of a default cannot change the sweep."""
        unused = {"trainer"} if self.has_no_trainer else set()
        return self.model_dump(
            mode="json", exclude=unused if self.imported else {*unused, "imported"}
        )

    @property
    def has_no_trainer(self) -> bool:
        """Whether its results come from a script or another tool, and not from a trainer."""
        return self.is_script or self.imported is not None

    @property
    def search_method(self) -> Method:
        """The method that chooses the points. Unlike `method`, it is `grid` if `auto` runs one."""
        return self.auto_picked or self.method

    @property
    def objective(self) -> Objective:
        metric, bounds = self.metric, self.constraints.items()
        return Objective(
            metric.name,
            metric.goal,
            others=tuple((other.name, other.goal) for other in (self.metrics or ())[1:]),
            constraints=tuple(Constraint(name, own.min, own.max) for name, own in bounds),
            step=metric.step,
            tie_breakers=tuple(name for name in TIE_BREAKERS if name != metric.test),
        )

    def has_validation(self, data: DataInfo | None) -> bool:
        return bool(self.validation or self.folds or (data and data.sizes.get("val")))

    def objective_on(self, data: DataInfo | None) -> Objective | None:
        """What a job on this data must report. None if no part of it is held out to judge by."""
        return self.objective if data is None or self.has_validation(data) else None

    @property
    def replication(self) -> Replication:
        return Replication(self.folds)

    @property
    def trains_replicates_apart(self) -> bool:
        """Whether each replicate is always a job of its own.

        They then never keep pace, so a trial's epochs are those of its first replicate.
        """
        return self.is_script or not self.replication.can_share_a_job

    @property
    def replicates_in_words(self) -> str:
        if isinstance(self.seeds, AutoSeeds):
            return f"up to {self.seeds.max} seeds"
        count = self.first_seeds
        return "1 seed" if count == 1 else f"{count} {self.replication.noun}"

    @property
    def fixed_seeds(self) -> int | None:
        """The number of seeds that every trial is to have, if the spec sets one."""
        return None if isinstance(self.seeds, AutoSeeds) else self.seeds

    @property
    def secret_names(self) -> list[str]:
        return self.environment.secrets if self.environment else []

    @property
    def stopping(self) -> EarlyTerminate | None:
        """The rule in force for stopping a trial between its epochs, or None."""
        if rule := self.early_terminate:
            return None if rule.type in ("folds", "none") else rule
        return EarlyTerminate(type="auto") if self.search_method == "auto" else None

    @property
    def drops_folds(self) -> bool:
        """Whether a hopeless trial ends after its first folds.

        Only an adaptive search does so unasked, since any other would lose its effects.
        """
        rule = self.early_terminate
        is_wanted = rule.type != "none" if rule else self.search_method in ADAPTIVE
        return bool(self.folds and is_wanted)

    def parameter_defaults(self, *, in_range: bool = True) -> dict[str, Any]:
        """The known default of each varied parameter, by dotted name. Some may have none.

        Arms that are tuned equally get none, since the defaults suit one of them.
        """
        if self.has_arms:
            return {}
        return defaults.known(self.parameters, self.found_defaults or {}, in_range=in_range)

    @property
    def has_arms(self) -> bool:
        return bool(self.versus or self.variants)

    def first_points(self) -> dict[int, dict[str, Any]]:
        """The points of `try_first` and then the defaults, by the index that their trials keep."""
        points: dict[int, dict[str, Any]] = dict(enumerate(self.try_first))
        if (values := self.parameter_defaults(in_range=False)) and self._tries_first(values):
            points[defaults.DEFAULTS_INDEX] = values
        return points

    def _tries_first(self, values: Mapping[str, Any]) -> bool:
        """Defaults that were only found go first where that guides a search or gives a baseline."""
        entries = [entry for _, entry, _ in defaults.varied(self.parameters)]
        if self.search_method in ADAPTIVE or any(entry.has_default for entry in entries):
            return True
        runs_them_anyway = self.search_method == "grid" and not (self.run_cap or self.time_budget)
        return len(values) == len(entries) and not runs_them_anyway

    @property
    def rerun_values(self) -> dict[str, JsonValue]:
        return self.confirm.set if self.confirm else {}

    def overrides(self) -> dict[tuple[str, ...], dict[str, JsonValue]]:
        """The values that some trials get in place of their parameters', by their place here."""
        found: dict[tuple[str, ...], dict[str, JsonValue]] = {("confirm", "set"): self.rerun_values}
        found |= {("variants", name, "set"): v.set for name, v in (self.variants or {}).items()}
        return {path: values for path, values in found.items() if values}

    @property
    def commits(self) -> list[str]:
        """The git revisions that its variants name."""
        return list(dict.fromkeys(v.commit for v in (self.variants or {}).values() if v.commit))

    def with_hashes(self, hashes: Mapping[str, str]) -> Self:
        """A branch may move, so the spec that is stored has each commit's full hash."""
        variants = {
            name: one.model_copy(update={"commit": hashes.get(one.commit or "", one.commit)})
            for name, one in (self.variants or {}).items()
        }
        return self.model_copy(update={"variants": variants or None})

    def overrides_at(self, commit: str | None) -> dict[tuple[str, ...], dict[str, JsonValue]]:
        """Those of `overrides` that this revision's code gets, or with None the working tree."""
        own = {name: one for name, one in (self.variants or {}).items() if one.commit == commit}
        return self.model_copy(update={"variants": own}).overrides()

    @property
    def arm_names(self) -> list[str]:
        """By the `arm` of a trial's group. Empty unless the spec names its alternatives."""
        return list(self.variants or ())

    def commit_of(self, search: SearchId | None) -> str | None:
        """The revision that this search's trials run, if that is not the working tree."""
        return list(self.variants.values())[search.arm].commit if self.variants and search else None

    @property
    def warm_starts(self) -> list[Source]:
        given = self.warm_start
        return given if isinstance(given, list) else [given] if given else []

    @property
    def exploring_seeds(self) -> int:
        """A search that races picks its leaders by one seed, which has no say in their race."""
        return int(isinstance(self.seeds, AutoSeeds) and self.search_method != "grid")

    @property
    def first_seeds(self) -> int:
        """How many replicates a new trial starts with."""
        if not isinstance(self.seeds, AutoSeeds):
            return self.folds or self.seeds
        return self.exploring_seeds or self.seeds.min

    @property
    def has_several_seeds(self) -> bool:
        return self.seeds != 1 or bool(self.confirm or self.versus or self.variants)

    def varies_seed(self, amendments: Sequence[Amendment], replicate: int, is_rerun: bool) -> bool:
        """Whether a script is given this run's seed in place of its own.

        Seeds that are added later leave each trial's first run with the script's own.
        """
        at_first = {
            change.key: change.old
            for change in reversed(amendments)
            if change.key in ("seeds", "confirm")
        }
        return bool(replicate or is_rerun or self.model_copy(update=at_first).has_several_seeds)

    @property
    def is_script(self) -> bool:
        return self.program is not None or self.command is not None

    def make_trainer(self) -> Trainer:
        """Build the spec's trainer. Raises `LookupError` if it is not installed."""
        if self.imported:
            raise LookupError(CANNOT_RUN)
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


def spec_of(sweep: Sweep) -> Spec:
    """The sweep's stored spec. It is shared between callers, so none may change it."""
    return read_stored(sweep.spec_text)


@lru_cache(maxsize=512)
def read_stored(stored: str) -> Spec:
    """Read a stored spec's JSON. The result is shared between callers, so none may change it."""
    return Spec.from_json(json.loads(stored))
