"""The models of a spec's `metric`, `metrics` and `constraints`."""

import re
from pathlib import PurePosixPath
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    PlainValidator,
    WithJsonSchema,
    model_validator,
)

from depthsweep.sweeps.spec.fields import Line
from depthsweep.sweeps.spec.formula import Formula
from depthsweep.sweeps.spec.parameter import Section
from depthsweep.sweeps.spec.scalars import AS_REAL, one_of, show
from depthsweep.trainers.metric_reading import MetricReading, Window

Goal = Literal["minimize", "maximize"]
MetricSummary = Literal["auto", "last", "best", "mean"]
SeveralRuns = Literal["mean", "last"]


def _one_group(pattern: str) -> str:
    try:
        groups = re.compile(pattern).groups
    except (re.error, RecursionError, OverflowError) as error:
        raise ValueError(f"is not a regular expression: {error}") from None
    if groups != 1:
        raise ValueError(rf"has {groups} groups, and needs one around the number: Loss: (\S+)")
    return pattern


def _own_file(name: str) -> str:
    path = PurePosixPath(name)
    if path.is_absolute() or ".." in path.parts or name.startswith("~") or not path.parts:
        raise ValueError("should lie in the script's working folder, which is each run's own")
    if "${" in name:
        raise ValueError("cannot hold a macro; write * for a part of the name that varies")
    return name


def _window(value: Any) -> int | str:
    text = str(value).replace(" ", "")
    if re.fullmatch(r"[1-9][0-9]{0,8}(\.0)?", text):
        return int(float(text))
    if re.fullmatch(r"[0-9]{1,3}(\.[0-9]{1,6})?%", text) and 0 < float(text[:-1]) <= 100:
        return text
    raise ValueError(f"write a number of reports, or a share such as 10%, not {show(value)}")


def _of_some_metric(text: str) -> str:
    if not Formula(text).names:
        raise ValueError("names no metric")
    return text


WindowSize = Annotated[
    int | str,
    PlainValidator(_window),
    WithJsonSchema({"type": ["integer", "string"], "examples": [10, "10%"]}),
]


class Metric(Section):
    """The metric by which the search, early stopping and the ranking compare trials."""

    name: Line = "val_error"
    goal: Annotated[Goal, one_of(Goal, minimise="minimize", maximise="maximize")] = "minimize"
    """By default, what the name implies: a loss is minimized, and an accuracy maximized."""
    target: Annotated[float, AS_REAL] | None = None
    """No new trial starts once a complete one has reached this."""
    summary: Annotated[MetricSummary, one_of(MetricSummary)] | None = None
    """A replicate's result. `auto` is its last report, or a mean if it logs each noisy batch."""
    window: WindowSize | None = None
    """For `summary: mean`, how many of the last reports count, or what share. By default, all."""
    step: Line | None = None
    """Early stopping compares trials at equal values of this metric, and counts in its units."""
    expression: Annotated[str, AfterValidator(_of_some_metric)] | None = None
    """Works the goal out from reported metrics and parameters; `name` names it."""
    file: Annotated[Line, AfterValidator(_own_file)] | None = None
    """A JSON, JSON lines or CSV file that a script writes the goal to. It may hold a `*`."""
    runs: Annotated[SeveralRuns, one_of(SeveralRuns)] | None = None
    """The result of a script that starts several wandb or MLflow runs: mean or last."""
    pattern: Annotated[str, Field(max_length=1000), AfterValidator(_one_group)] | None = None
    """A regular expression whose one group is the metric, in a line that a script prints."""
    test: Line | None = None
    """The held-out metric that findings and tables quote. It never picks a trial."""
    on_test_data: bool = False
    """Allows a goal with `test` in its name. Every finding then says so."""

    @property
    def best(self) -> str | None:
        """The goal's direction under `summary: best`, and None under any other summary."""
        return self.goal if self.summary == "best" else None

    @property
    def reading(self) -> MetricReading:
        return MetricReading(
            pattern=self.pattern,
            file=self.file,
            expression=Formula(self.expression) if self.expression else None,
            step=self.step,
            mean_of=self._mean_of() if self.summary == "mean" else None,
            averages_if_noisy=self.summary == "auto",
            runs=self.runs,
            needed=(self.test,) if self.test else (),
        )

    def _mean_of(self) -> Window:
        if isinstance(self.window, str):
            return Window(share=float(self.window[:-1]) / 100)
        return Window(reports=self.window)


class Bounds(Section):
    """Inclusive bounds on a metric's mean over a trial's seeds."""

    min: Annotated[float, AS_REAL] | None = None
    max: Annotated[float, AS_REAL] | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.min is None and self.max is None:
            raise ValueError("give min or max, as in {max: 1e6}")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError("min is above max")
        return self
