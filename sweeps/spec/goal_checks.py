"""What a spec's goals and constraints must agree on with its trainer and its other keys."""

from collections.abc import Sequence
from pathlib import PurePosixPath

from depthsweep.sweeps.domain.constraints import MODEL_SIZE
from depthsweep.sweeps.spec.document import Path
from depthsweep.sweeps.spec.findings import Findings, spelling, suggest
from depthsweep.sweeps.spec.formula import Formula
from depthsweep.sweeps.spec.goals import Metric
from depthsweep.sweeps.spec.metric_names import default_goal, names_test_data
from depthsweep.sweeps.spec.model import Spec
from depthsweep.trainers.interface import Trainer
from depthsweep.trainers.metric_words import fold, is_held_out

_SELECTS_ON_TEST = (
    "{} would select on test data, which makes the test result too good; "
    "use a validation metric, such as val_error, or set metric.on_test_data: true"
)
_OF_A_SCRIPT = {"pattern": "prints", "file": "writes", "runs": "logs"}
_OF_THE_FIRST_GOAL = ("pattern", "file", "expression", "step", "runs", "window")


def check(spec: Spec, trainer: Trainer | None, findings: Findings) -> None:
    """Also gives each name its trainer's spelling."""
    known = trainer.metrics if trainer else None
    measurable = None if known is None else [*known, MODEL_SIZE]
    if findings.failed("metrics"):
        return
    path: Path = ("metrics", 0) if spec.metrics else ("metric",)
    _check_reading(spec, path, findings)
    if step := spec.metric.step:
        spec.metric.step = _spelt(step, (*path, "step"), known, findings)
    if spec.metric.expression:
        _check_expression(spec, (*path, "expression"), measurable, findings)
    spec.metric = _checked(spec.metric, path, None if spec.metric.expression else known, findings)
    if spec.metrics:
        later = enumerate(spec.metrics[1:], 1)
        others = [_checked(one, ("metrics", k), measurable, findings) for k, one in later]
        spec.metrics = [spec.metric, *others]
        _check_several(spec, spec.metrics, findings)
    constraints = {}
    for name, bounds in spec.constraints.items():
        if names_test_data(name) and not spec.metric.on_test_data:
            findings.refuse(("constraints", name), _SELECTS_ON_TEST.format(name))
        else:
            constraints[_spelt(name, ("constraints", name), measurable, findings)] = bounds
    spec.constraints = constraints


def with_default_summary(spec: Spec) -> Spec:
    """For a script's new sweep. A stored spec with no summary means the last report.

    What is measured on held-out data is no single batch's, so its last report stands too.
    """
    if spec.metric.summary or is_held_out(spec.metric.name):
        return spec
    metric = spec.metric.model_copy(update={"summary": "auto"})
    metrics = spec.metrics and [metric, *spec.metrics[1:]]
    return spec.model_copy(update={"metric": metric, "metrics": metrics})


def _check_reading(spec: Spec, path: Path, findings: Findings) -> None:
    metric = spec.metric
    if not spec.is_script:
        for key in (key for key in _OF_A_SCRIPT if getattr(metric, key)):
            message = f"reads what a script {_OF_A_SCRIPT[key]}, and there is no script"
            findings.refuse((*path, key), message)
        if metric.summary == "best":
            message = (
                "a trainer's kept model, and what it measures at its end, are its last epoch's"
            )
            findings.warn((*path, "summary"), message)
    for key in ("file", "expression"):
        if metric.pattern and getattr(metric, key):
            findings.refuse((*path, key), "cannot go with pattern, which gives the goal itself")
    if metric.file and any(map(PurePosixPath(metric.file).is_relative_to, spec.shared)):
        findings.refuse(
            (*path, "file"), "lies in a shared folder, where all runs would write to it"
        )
    if metric.window and metric.summary != "mean":
        findings.refuse((*path, "window"), f"goes with summary: mean, not {metric.summary}")
    if metric.step and fold(metric.step) == fold(metric.name):
        findings.refuse((*path, "step"), "is the goal itself; name a count, such as global_step")


def _check_expression(
    spec: Spec, path: Path, known: Sequence[str] | None, findings: Findings
) -> None:
    metric = spec.metric
    names = Formula(metric.expression or "").names
    parameters = {name.partition(".")[0] for name in spec.parameters}
    inputs = sorted(name for name in names if name.partition(".")[0] not in parameters)
    if "name" not in metric.model_fields_set:
        findings.refuse(path, "needs a name for its result; add one, such as name: utility")
    elif fold(metric.name) in map(fold, [*names, *(known or ())]):
        findings.refuse(path, f"{metric.name} is a metric already; give the result another name")
    if not inputs:
        findings.refuse(path, "names only parameters, and no metric")
    for name in inputs:
        if names_test_data(name) and not metric.on_test_data:
            findings.refuse(path, _SELECTS_ON_TEST.format(name))
        else:
            _spelt(name, path, known, findings)


def _spelt(name: str, path: Path, known: Sequence[str] | None, findings: Findings) -> str:
    if known is None or (found := spelling(name, known)) is None:
        if known is not None:
            findings.refuse(path, f"there is no {name}; {suggest(name, known)}")
        return name
    return found


def _checked(metric: Metric, path: Path, known: Sequence[str] | None, findings: Findings) -> Metric:
    name = metric.name
    if names_test_data(name) and not metric.on_test_data:
        findings.refuse((*path, "name"), _SELECTS_ON_TEST.format(name))
    elif findings.failed("metric", "name") or (
        findings.failed("metric") and not metric.model_fields_set
    ):
        return metric
    elif known is not None:
        name = _spelt(name, (*path, "name"), known, findings)
    elif "name" not in metric.model_fields_set:
        findings.warn((*path, "name"), f"not given, so each trial must report {name}")
    implied = default_goal(name)
    if implied and implied != metric.goal:
        message = f"{name} is {metric.goal}d, but its name suggests {implied}"
        findings.warn((*path, "goal"), message)
    elif not implied and "goal" not in metric.model_fields_set:
        message = f"{name} does not say which way is better; add goal: minimize or goal: maximize"
        if not any(findings.failed(*map(str, path), key) for key in ("name", "goal")):
            findings.refuse((*path, "goal"), message)
    return metric.model_copy(update={"name": name})


def _check_several(spec: Spec, goals: Sequence[Metric], findings: Findings) -> None:
    for index, goal in enumerate(goals):
        if goal.name in [earlier.name for earlier in goals[:index]]:
            findings.refuse(("metrics", index), f"{goal.name} is listed twice")
        if goal.target is not None:
            findings.refuse(("metrics", index, "target"), "is for one goal; use constraints")
        is_plain = not any(getattr(goal, key) for key in _OF_THE_FIRST_GOAL)
        if index and not (is_plain and goal.summary in (None, "last")):
            message = "only the first goal has a pattern or a summary, or any key but name and goal"
            findings.refuse(("metrics", index), message)
    by_one_goal = {
        "early_terminate": spec.stopping,
        "versus": spec.versus,
        "seeds: auto": not isinstance(spec.seeds, int),
        f"method: {spec.method}": spec.method in ("cmaes", "pbt"),
    }
    for key in (key for key, used in by_one_goal.items() if used):
        advice = "keep one goal, and bound the others under constraints"
        findings.refuse(("metrics",), f"cannot go with {key}, which goes by one goal; {advice}")
