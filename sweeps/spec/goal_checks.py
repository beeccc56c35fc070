"""Checks that a spec's goals and constraints agree with its trainer and its other keys."""

from collections.abc import Sequence
from pathlib import PurePosixPath

from depthsweep.sweeps.domain.constraints import MODEL_SIZE
from depthsweep.sweeps.spec.diagnostics import Diagnostics, spelling, suggest
from depthsweep.sweeps.spec.document import Path
from depthsweep.sweeps.spec.formula import Formula
from depthsweep.sweeps.spec.goals import Metric
from depthsweep.sweeps.spec.metric_names import default_goal, names_test_data
from depthsweep.sweeps.spec.model import Spec
from depthsweep.trainers.interface import Trainer
from depthsweep.trainers.metric_words import is_held_out, normalize_metric_name

_SELECTS_ON_TEST = (
    "{} would select on test data, which makes the test result too good; "
    "use a validation metric, such as val_error, or set metric.on_test_data: true"
)
_OF_A_SCRIPT = {"pattern": "prints", "file": "writes", "runs": "logs"}
_OF_THE_FIRST_GOAL = ("pattern", "file", "expression", "step", "runs", "window", "test")


def check(spec: Spec, trainer: Trainer | None, diagnostics: Diagnostics) -> None:
    """Check the goals and constraints, and spell each metric's name as the trainer does."""
    known = trainer.metrics if trainer else None
    measurable = None if known is None else [*known, MODEL_SIZE]
    if diagnostics.failed("metrics"):
        return
    path: Path = ("metrics", 0) if spec.metrics else ("metric",)
    _check_reading(spec, path, diagnostics)
    if step := spec.metric.step:
        spec.metric.step = _spelt(step, (*path, "step"), known, diagnostics)
    if spec.metric.expression:
        _check_expression(spec, (*path, "expression"), measurable, diagnostics)
    spec.metric = _checked(
        spec.metric, path, None if spec.metric.expression else known, diagnostics
    )
    if spec.metrics:
        later = enumerate(spec.metrics[1:], 1)
        others = [_checked(goal, ("metrics", k), measurable, diagnostics) for k, goal in later]
        spec.metrics = [spec.metric, *others]
        _check_several(spec, spec.metrics, diagnostics)
    constraints = {}
    for name, bounds in spec.constraints.items():
        if names_test_data(name) and not spec.metric.on_test_data:
            diagnostics.refuse(("constraints", name), _SELECTS_ON_TEST.format(name))
        else:
            constraints[_spelt(name, ("constraints", name), measurable, diagnostics)] = bounds
    spec.constraints = constraints
    if held_out := spec.metric.test:
        spec.metric.test = _spelt(held_out, (*path, "test"), known, diagnostics)
        _check_that_it_never_picks(spec, held_out, (*path, "test"), diagnostics)


def _check_that_it_never_picks(
    spec: Spec, held_out: str, path: Path, diagnostics: Diagnostics
) -> None:
    metric = spec.metric
    inputs = Formula(metric.expression).names if metric.expression else ()
    uses = {
        "a goal": [goal.name for goal in spec.metrics or [metric]],
        "a constraint": list(spec.constraints),
        "part of the goal's expression": list(inputs),
        "the step of early stopping": [metric.step] if metric.step else [],
    }
    for use, names in uses.items():
        if normalize_metric_name(held_out) in map(normalize_metric_name, names):
            message = f"{held_out} is {use}, so it helps to pick the winner and is not held out"
            diagnostics.refuse(path, message)


def with_default_summary(spec: Spec) -> Spec:
    """Give the goal of a script's new sweep `summary: auto`, unless it names a summary.

    A goal on held-out data is left alone: it is not measured on one noisy batch, so its last
    report is its result. That is also what a stored spec without a summary means.
    """
    if spec.metric.summary or is_held_out(spec.metric.name):
        return spec
    metric = spec.metric.model_copy(update={"summary": "auto"})
    metrics = spec.metrics and [metric, *spec.metrics[1:]]
    return spec.model_copy(update={"metric": metric, "metrics": metrics})


def _check_reading(spec: Spec, path: Path, diagnostics: Diagnostics) -> None:
    metric = spec.metric
    if not spec.is_script:
        for key in (key for key in _OF_A_SCRIPT if getattr(metric, key)):
            message = f"reads what a script {_OF_A_SCRIPT[key]}, and there is no script"
            diagnostics.refuse((*path, key), message)
    for key in ("file", "expression"):
        if metric.pattern and getattr(metric, key):
            diagnostics.refuse((*path, key), "cannot go with pattern, which gives the goal itself")
    if metric.file and any(map(PurePosixPath(metric.file).is_relative_to, spec.shared)):
        diagnostics.refuse(
            (*path, "file"), "lies in a shared folder, where all runs would write to it"
        )
    if metric.window and metric.summary != "mean":
        diagnostics.refuse((*path, "window"), f"goes with summary: mean, not {metric.summary}")
    if metric.step and normalize_metric_name(metric.step) == normalize_metric_name(metric.name):
        diagnostics.refuse((*path, "step"), "is the goal itself; name a count, such as global_step")


def _check_expression(
    spec: Spec, path: Path, known: Sequence[str] | None, diagnostics: Diagnostics
) -> None:
    metric = spec.metric
    names = Formula(metric.expression or "").names
    parameters = {name.partition(".")[0] for name in spec.parameters}
    inputs = sorted(name for name in names if name.partition(".")[0] not in parameters)
    if "name" not in metric.model_fields_set:
        diagnostics.refuse(path, "needs a name for its result; add one, such as name: utility")
    elif normalize_metric_name(metric.name) in map(normalize_metric_name, [*names, *(known or ())]):
        diagnostics.refuse(path, f"{metric.name} is a metric already; give the result another name")
    if not inputs:
        diagnostics.refuse(path, "names only parameters, and no metric")
    for name in inputs:
        if names_test_data(name) and not metric.on_test_data:
            diagnostics.refuse(path, _SELECTS_ON_TEST.format(name))
        else:
            _spelt(name, path, known, diagnostics)


def _spelt(name: str, path: Path, known: Sequence[str] | None, diagnostics: Diagnostics) -> str:
    if known is None or (found := spelling(name, known)) is None:
        if known is not None:
            diagnostics.refuse(path, f"there is no {name}; {suggest(name, known)}")
        return name
    return found


def _checked(
    metric: Metric, path: Path, known: Sequence[str] | None, diagnostics: Diagnostics
) -> Metric:
    name = metric.name
    if names_test_data(name) and not metric.on_test_data:
        diagnostics.refuse((*path, "name"), _SELECTS_ON_TEST.format(name))
    elif diagnostics.failed("metric", "name") or (
        diagnostics.failed("metric") and not metric.model_fields_set
    ):
        return metric
    elif known is not None:
        name = _spelt(name, (*path, "name"), known, diagnostics)
    elif "name" not in metric.model_fields_set:
        diagnostics.warn((*path, "name"), f"not given, so each trial must report {name}")
    implied = default_goal(name)
    if implied and implied != metric.goal:
        message = f"{name} is {metric.goal}d, but its name suggests {implied}"
        diagnostics.warn((*path, "goal"), message)
    elif not implied and "goal" not in metric.model_fields_set:
        message = f"{name} does not say which way is better; add goal: minimize or goal: maximize"
        if not any(diagnostics.failed(*map(str, path), key) for key in ("name", "goal")):
            diagnostics.refuse((*path, "goal"), message)
    return metric.model_copy(update={"name": name})


def _check_several(spec: Spec, goals: Sequence[Metric], diagnostics: Diagnostics) -> None:
    for index, goal in enumerate(goals):
        if goal.name in [earlier.name for earlier in goals[:index]]:
            diagnostics.refuse(("metrics", index), f"{goal.name} is listed twice")
        is_plain = not any(getattr(goal, key) for key in _OF_THE_FIRST_GOAL)
        if index and not (is_plain and goal.summary in (None, "last")):
            message = "only the first goal has a pattern or a summary, or any key but name and goal"
            diagnostics.refuse(("metrics", index), message)
