"""The runs that a client sends to be imported, with the role of each value decided."""

from typing import Annotated, Literal

from pydantic import ConfigDict, Field, JsonValue
from pydantic.dataclasses import dataclass

from depthsweep.sweeps.spec.fields import Line
from depthsweep.sweeps.spec.imported import Lengths
from depthsweep.sweeps.spec.limits import MAX_SEEDS, MAX_TABLE_RUNS
from depthsweep.sweeps.spec.parameter import Section
from depthsweep.sweeps.spec.scalars import LARGEST

Ending = Literal["complete", "diverged", "pruned", "failed", "cancelled"]
Sampling = Literal["grid", "random", "bayes"]
Text = Annotated[str, Field(max_length=200)]

SOURCE_RUNS, SOURCE_SEEDS = "source_runs", "source_seeds"
"""Among a trial's details: its replicates' names in the source, and the seeds that it gave."""


@dataclass(slots=True, kw_only=True, config=ConfigDict(extra="forbid", allow_inf_nan=False))
class Run:
    params: dict[str, JsonValue]
    metrics: dict[str, Annotated[float, Field(ge=-LARGEST, le=LARGEST)]]
    state: Ending = "complete"
    seed: int | Text | None = None
    name: Text | None = None
    """What the source calls it."""
    seconds: Annotated[float, Field(ge=0, le=1e9)] = 0.0


class ExistingRuns(Section):
    """Runs with equal parameters become the replicates of one trial."""

    source: Line
    """Where they are from, as messages are to call it."""
    name: Line | None = None
    metric: Line
    goal: Literal["minimize", "maximize"]
    test: Line | None = None
    """The held-out metric, which is quoted and never picks."""
    margin: Annotated[float, Field(gt=0, le=LARGEST)] | None = None
    method: Sampling | None = None
    """How the configurations were chosen. By default, it is judged from them."""
    is_from_a_search: bool = False
    """Whether a sampler chose them, which may have gone by their results."""
    is_a_whole_sweep: bool = False
    """Whether they are all the trials of one of our sweeps, whose spec varied only some values."""
    folds: Annotated[int, Field(ge=2, le=MAX_SEEDS)] | None = None
    """Set if the seeds stand for the folds of a cross-validation."""
    copies: Annotated[int, Field(ge=0)] = 0
    """How many duplicate rows the client has left out."""
    continued: Annotated[int, Field(ge=0)] = 0
    """How many rows it has left out since another row of the same run went further."""
    uneven_lengths: Lengths | None = None
    """Set if finished runs differ in length, and no parameter accounts for that."""
    runs: Annotated[list[Run], Field(min_length=1, max_length=MAX_TABLE_RUNS)]
