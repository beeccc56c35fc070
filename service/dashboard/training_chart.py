"""The lines of the live chart of training, which a page asks for again every second."""

import math
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Annotated, Any

import numpy as np
import orjson
from fastapi import APIRouter, Query, Response
from pydantic import BaseModel, Field, StringConstraints

from depthsweep.service.api.deps import TheService
from depthsweep.service.dashboard.routing import PageRoute
from depthsweep.service.home.training_runs import Axis, Run, TrainingRuns, Values
from depthsweep.sweeps.analysis import scope
from depthsweep.sweeps.analysis.sentences import in_percent
from depthsweep.sweeps.analysis.training_curves import Line, line_of, mean_of, thinned, within
from depthsweep.sweeps.domain.errors import BadInput, Mistake
from depthsweep.sweeps.domain.records import Sweep, Trial
from depthsweep.sweeps.domain.states import TrialState
from depthsweep.sweeps.ledger import reading

MOST_TRIALS = 200
MOST_STEP_BYTES = 500 * 2**20
"""Of several trials together, since a request holds all of their steps in memory."""
_POINTS_IN_A_LINE, _FEWEST_POINTS, _POINTS_IN_ALL = 1600, 200, 16_000
router = APIRouter(prefix="/ui/sweeps/{id}", route_class=PageRoute)

TrialNumbers = Annotated[str, StringConstraints(pattern=r"^[0-9]{1,9}(,[0-9]{1,9})*$")]


class Choices(BaseModel):
    group: list[TrialNumbers] = []
    """Each is drawn as one line: the mean of those trials."""
    metric: str | None = None
    axis: Axis | None = None
    smoothing: float = Field(0.0, ge=0, lt=1)
    each_seed: bool = False
    start: float | None = Field(None, allow_inf_nan=False)
    end: float | None = Field(None, allow_inf_nan=False)
    seen: str = ""
    """The stamp of the last answer to the same choices. If that still holds, the answer is 204."""


@router.get("/training")
def training(service: TheService, id: str, choices: Annotated[Choices, Query()]) -> Response:
    groups = [list(map(int, group.split(","))) for group in choices.group]
    if sum(map(len, groups)) > MOST_TRIALS:
        raise BadInput(Mistake("group", f"a chart shows at most {MOST_TRIALS} trials"))
    sweep, numbers = reading.sweep(service.db, id), {n for group in groups for n in group}
    runs = TrainingRuns(service.db, service.settings.storage_url, id, numbers)
    if (stamp := runs.stamp()) == choices.seen:
        return Response(status_code=204)
    trials = [_counted([runs.trials[n] for n in group if n in runs.trials]) for group in groups]
    chart = _chart(sweep, runs, trials, choices) | {"stamp": stamp}
    text = orjson.dumps(chart, option=orjson.OPT_SERIALIZE_NUMPY)
    return Response(text, headers={"Cache-Control": "no-store"}, media_type="application/json")


def _counted(group: list[Trial]) -> list[Trial]:
    """Reruns would count the best configurations twice in a group's mean."""
    return [trial for trial in group if not trial.is_rerun] or group


def _chart(
    sweep: Sweep, runs: TrainingRuns, groups: list[list[Trial]], choices: Choices
) -> dict[str, Any]:
    trials = [trial for group in groups for trial in group]
    if len(trials) > 1 and runs.step_bytes() > MOST_STEP_BYTES:
        why = "These trials logged too many steps to draw together. Select fewer in the table."
        return {"metrics": [], "lines": [], "why_empty": why}
    all_runs = [run for trial in trials for run in runs.of(trial)]
    by_step = dict.fromkeys(name for run in all_runs for name in run.step_names)
    names = {name for run in all_runs for name in run.epochs.metrics} | by_step.keys()
    goal, is_running = scope.objective(sweep)[0], any(t.state is TrialState.RUNNING for t in trials)
    if not names:
        return {"metrics": [], "lines": [], "why_empty": _why_empty(sweep, trials)}
    losses = sorted(name for name in by_step if "loss" in name.lower())
    preferred = [choices.metric, *(losses if is_running else []), goal, *losses, *sorted(names)]
    metric = next(name for name in preferred if name is not None and name in names)
    logged = {
        trial.number: [(run, found) for run in runs.of(trial) if (found := run.values(metric))]
        for trial in trials
    }
    all_values = [values for of_trial in logged.values() for _, values in of_trial]
    axes = [axis for axis in Axis if any(_has_place(values, axis) for values in all_values)]
    usual = Axis.STEP if any(values.are_steps for values in all_values) else Axis.EPOCH
    axis = choices.axis if choices.axis in axes else usual
    if choices.axis not in (None, axis):  # The range was one of another axis.
        choices = choices.model_copy(update={"start": None, "end": None})
    count = len(all_values) if choices.each_seed else len(groups)
    most = max(_FEWEST_POINTS, min(_POINTS_IN_A_LINE, _POINTS_IN_ALL // count))
    lines = [
        line | {"group": place}
        for place, group in enumerate(groups)
        for line in _lines([logged[trial.number] for trial in group], axis, choices, most)
    ]
    ordered = sorted(names, key=lambda name: (name != goal, name))
    return {
        "metrics": [(name, f"{name} (%)" if in_percent(sweep, name) else name) for name in ordered],
        "metric": metric,
        "is_stopgap": metric not in (choices.metric, goal, *losses),
        "axes": axes,
        "axis": axis,
        "lines": lines,
    }


def _why_empty(sweep: Sweep, trials: Sequence[Trial]) -> str:
    if not trials:
        return "There is no trial to draw." if sweep.state.ended else "No trial has started yet."
    if all(trial.state.ended for trial in trials):
        return "No value was logged during training."
    return "Waiting for the first logged value."


def _has_place(values: Values, axis: Axis) -> bool:
    return not np.isnan(values.places[axis]).all()


def _lines(
    group: Sequence[Sequence[tuple[Run, Values]]], axis: Axis, choices: Choices, most: int
) -> Iterator[dict[str, Any]]:
    """A group's mean weighs its trials alike, however many seeds each has."""
    start = -math.inf if choices.start is None else choices.start
    end = math.inf if choices.end is None else choices.end

    def line(values: Values) -> Line:
        return within(line_of(values.places[axis], values.values, choices.smoothing), start, end)

    of_each = (
        [(run.name, line(values)) for run, values in runs if _has_place(values, axis)]
        for runs in group
    )
    trials = [runs for runs in of_each if runs]
    if choices.each_seed:
        for name, of_run in chain.from_iterable(trials):
            yield _as_json(of_run, most) | {"run": name, "trials": 1, "runs": 1}
    elif trials:
        means = [mean_of([of_run for _, of_run in runs], most) for runs in trials]
        counts = {"trials": len(trials), "runs": sum(map(len, trials))}
        yield _as_json(mean_of(means, most), most) | counts


def _as_json(line: Line, most: int) -> dict[str, Any]:
    """Rows of x, y, the least value, the greatest, and how many runs have one there."""
    return {"points": np.ascontiguousarray(np.column_stack(thinned(line, most)))}
