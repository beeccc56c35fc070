"""All that a sweep knows about the code it trains.

A `Trainer` describes a family of models and is cheap to import: the service asks it about
parameters at submission. Its `start` runs on a worker and returns one trial's `Training`.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from depthsweep.trainers.metric_reading import MetricReading

if TYPE_CHECKING:
    from depthsweep.trainers.data.dataset import DataInfo, Dataset

Params = dict[str, Any]
"""Parameter names and their JSON values."""

Metrics = dict[str, list[float]]
"""Metric names and their values, one for each replicate, in the order of the seeds.

A trainer that takes its seeds in turn gives only the first one's until it finishes.
"""

GRADIENT_NORM = "grad_norm/"
"""Followed by a block's number, from 1, this names a metric that is plotted against that number."""

FLAW = "flaw"
"""Among a finished trial's details: how it shows that it learnt nothing, or exploded."""

TEST_MISTAKES = "test_mistakes"
"""Among a finished trial's details: by seed, the test images that it got wrong. See `mistakes`."""

CALIBRATED_LOSS = "val_calibrated_loss"
"""The validation loss at the best temperature, which scaling the logits does not change."""

UNREAD_PARAMETERS = "unread_parameters"
"""Among a trial's details: the parameters that its script is known never to have read."""

OUTSIDE_FILES = "outside_files"
"""Among a trial's details: files outside its folder that it wrote over those of another run."""

LEFTOVER_FILES = "leftover_files"
"""Among a trial's details: files of the project's that it read and then wrote, as in resuming."""

UNCHECKED_RESUME = "unchecked_resume"
"""Among a trial's details: its script went on from its own files, and numbers no epochs."""

UNSOUND = "unsound"
"""Among a failed trial's details: why its result would not have been what it gives by hand."""

REPORTS_AVERAGED, RUNS_AVERAGED = "reports_averaged", "runs_averaged"
"""Among a trial's details: how many reports, or runs of a logger, its result is the mean of."""

REPORT_NOISE = "report_noise"
"""Among a trial's details: how far its result may lie from the trend of its last reports."""

REPORTS_EACH = "reports_each"
"""Among a trial's details: `epoch`, if its script numbers each report of the goal as one."""

AT_BEST_EPOCH = "at_best_epoch"
"""Among a trial's details: its trainer measured and kept the best epoch's model."""

AFTER_BEST_EPOCH = "after_best_epoch"
"""Among a trial's details: the held-out metrics that it measured later than its best epoch."""


class Outlook(StrEnum):
    """Whether another epoch follows the newest."""

    ENDING = "ending"
    UNKNOWN = "unknown"
    PLANS_MORE = "plans more"
    GOES_ON = "goes on"
    """The next one has begun."""


class Diverged(Exception):
    """The loss or the goal is NaN or infinite. The trial ends as `diverged`."""


class Failed(Exception):
    """The trial cannot go on. The message alone is its reason, with no traceback."""


class Crashed(Failed):
    """One of the trial's processes was killed, or its node was lost. The trial is started again."""


class Crowded(Crashed):
    """The trial lacks memory on a GPU that it shares. It is started again on a whole one."""


class Unsound(Failed):
    """What would be recorded is not what ran. Other trials would be alike, so the sweep stops."""


class StartOver(Exception):
    """The trial cannot go on from its checkpoint, and starts again without one."""


class Interrupted(Exception):
    """A long call gave up because `Context.should_stop` asked it to. The trial goes on later."""


@dataclass(frozen=True, kw_only=True)
class Parameter:
    """One thing that a spec may set. Bounds are inclusive unless marked open."""

    name: str
    kind: Literal["int", "float", "bool", "choice"]
    default: Any = None
    low: float | None = None
    high: float | None = None
    low_open: bool = False
    high_open: bool = False
    choices: tuple[Any, ...] = ()
    nullable: bool = False
    help: str = ""


@dataclass(frozen=True, kw_only=True)
class Objection:
    """Something wrong or doubtful about one parameter of a trial."""

    parameter: str
    message: str
    fatal: bool = True


@dataclass(frozen=True, kw_only=True)
class Host:
    """A node that runs some of a script's ranks."""

    address: str
    ranks: int
    gpus: tuple[str, ...] | None
    """Those of all these ranks. None for whichever are visible."""
    follower: Callable[..., Any] | None = None
    """Calls a method of the `Follower` there, by its name. None for the first host, this node."""


class Fold(NamedTuple):
    """The part of the training set to validate on, counted from 0, and how many parts there are."""

    number: int
    of: int


@dataclass(frozen=True, kw_only=True)
class Context:
    """What a worker grants one trial."""

    seeds: tuple[int, ...]
    trial: int = 0
    first_replicate: int = 0
    """The index, among its trial's replicates, of the one with the first of `seeds`."""
    several_seeds: bool = False
    """Whether the sweep runs, or may come to run, a trial on more than one seed."""
    data: Dataset | None = None
    validation: float = 0.1
    """The share of the training set to hold out, when the data has no validation split."""
    fold: Fold | None = None
    """Under `folds`, in place of `validation`. There is then one seed."""
    running_statistics: bool = False
    """Whether to leave batch normalisation's statistics unfitted, as earlier trials did."""
    goes_on: bool = False
    """Under `method: pbt`, whether a later generation goes on from where this one ends."""
    generation_end: int | None = None
    """Under `method: pbt`, the last epoch of this generation."""
    metric: str | None = None
    """The sweep's goal; None when there is no validation data to judge by."""
    reading: MetricReading = field(default_factory=MetricReading)
    best: str | None = None
    """Under `metric.summary: best`, which way is better: `minimize` or `maximize`."""
    scratch: Path | None = None
    """A folder that is removed when the trial leaves the worker."""
    threads: int = 1
    gpus: float = 0.0
    """GPUs granted: 0, a fraction of one, or several. Only those are visible."""
    may_claim_whole_gpu: bool = False
    """Whether it shares its GPU only by the service's choice, and so may raise `Crowded`."""
    hosts: Sequence[Host] = ()
    """Where a script's ranks run. `threads` and `gpus` are each rank's."""
    log: Callable[[str], None] = print
    log_build: Callable[[str], None] = lambda line: None
    """Also given those lines of the `log` that come from building a script's environment."""
    log_step: Callable[[int, Mapping[str, float]], None] = lambda step, values: None
    """Stores finite values from within an epoch, such as a batch's loss. They decide nothing."""
    log_epoch_end: Callable[[int, int | None], None] = lambda epoch, step: None
    """For a training that `runs_between_calls`: this epoch has ended, at this step if known."""
    should_stop: Callable[[], bool] = lambda: False
    """True once the trial should give way. Only calls that outlast an epoch need to ask."""
    checkpoint: Callable[[], None] = lambda: None
    """Has `Training.save` called now, if a checkpoint is due. Also only for such calls."""


class Training(ABC):
    """One trial's replicates, trained side by side.

    A replicate's results must depend on its own seed alone, not on its neighbours.
    """

    picks_best_epoch = False
    """Whether `finish` itself heeds `Context.best`. Otherwise the sweep does."""

    runs_between_calls = False
    """Whether it goes on training between calls, so that this time counts as its own."""

    @property
    def backlog(self) -> int:
        """How many epochs `train_epoch` could give at once. They are recorded together."""
        return 0

    @property
    def outlook(self) -> Outlook:
        """A trial of unknown length is stopped early only once it is known to have more epochs."""
        return Outlook.GOES_ON if self.backlog else Outlook.UNKNOWN

    @property
    def resumable(self) -> bool:
        """Whether `save` would keep the work so far. If not, the trial is never displaced."""
        return True

    @property
    def has_state(self) -> bool:
        """Whether `save` is worth calling, even if it may not keep all the work."""
        return self.resumable

    @abstractmethod
    def train_epoch(self) -> Metrics | None:
        """Train every replicate for one more epoch; None when there are no more epochs.

        Raises `Diverged` when any replicate does. Must not look at test data.
        """

    @abstractmethod
    def save(self, folder: Path) -> None:
        """Write the whole state into an empty folder."""

    @abstractmethod
    def restore(self, folder: Path) -> None:
        """Go on from what `save` wrote, as if there had been no break."""

    def forget_results(self) -> None:  # noqa: B027
        """What was restored is another trial's. A training that `picks_best_epoch` starts anew."""

    def keep_as_best(self, replicate: int) -> None:  # noqa: B027
        """Under `metric.summary: best`, the epoch just trained is this replicate's best so far.

        A trainer may set that model aside, `save` it with the rest, and use it in `finish` and
        `export`. It then says so in `has_best_models`.
        """

    @property
    def has_best_models(self) -> bool:
        """Whether `finish` and `export` use, for every replicate, what `keep_as_best` set aside."""
        return False

    def finish(self) -> Metrics:
        """Measure the final models. These values are laid over the last epoch's."""
        return {}

    def export(self, folder: Path, replicate: int) -> None:  # noqa: B027
        """Write one replicate's final model into an empty folder, if there is one to keep."""

    def export_outputs(self, folder: Path) -> dict[str, str]:
        """Write what else it has made into an empty folder, once it is complete or has failed.

        Returns the names of the files that are left out, each with the reason.
        """
        return {}

    def details(self) -> dict[str, Any]:
        """Facts to record with the trial, such as `device` and `model_size` (in weights)."""
        return {}

    def close(self) -> None:  # noqa: B027
        """Free what the trial holds. The worker lives on and trains others."""


class Trainer(ABC):
    """A family of models: the parameters it takes, the metrics it gives, and how to start one."""

    name: str = ""
    """What specs call it. Set when the trainer is looked up."""
    parameters: Sequence[Parameter] | None = None
    """None accepts any name and any JSON value."""
    metrics: Sequence[str] | None = None
    """The per-epoch metrics that a spec may take as its goal. None accepts any name."""
    axes: Sequence[str] = ()
    """Parameters that curves are drawn over by default. Empty means the varied ones."""
    needs_data: bool = False
    packs_trials: bool = False
    """Whether several of its trials may share a GPU from one process, each on its own thread."""

    def resolve(self, params: Mapping[str, Any], data: DataInfo | None) -> Params:
        """Fill in the defaults, and drop the parameters that have no effect in this trial."""
        return {p.name: p.default for p in self.parameters or ()} | dict(params)

    def objections(self, params: Params, data: DataInfo | None) -> list[Objection]:
        """Check resolved parameters for what their bounds cannot say.

        A spec is checked at the corners of its space, so a rule that holds at both ends of a
        range must hold between them.
        """
        return []

    def epochs(self, params: Params) -> int | None:
        """How many epochs the trial will take, when that is known beforehand."""
        epochs = params.get("epochs")
        return epochs if isinstance(epochs, int) else None

    def cost(self, params: Params, data: DataInfo | None) -> float:
        """The trial's relative length, so that a grid can start its longest trials first."""
        return float(self.epochs(params) or 1)

    @abstractmethod
    def start(self, params: Params, context: Context) -> Training:
        """Build a fresh trial."""
