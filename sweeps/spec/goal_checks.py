"""What a spec's goals and constraints must agree on with its trainer and its other keys."""

from collections.abc import Sequence

from depthsweep.sweeps.domain.constraints import MODEL_SIZE
from depthsweep.sweeps.spec.document import Path
from depthsweep.sweeps.spec.findings import Findings, spelling, suggest
from depthsweep.sweeps.spec.goals import Metric
from depthsweep.sweeps.spec.metric_names import implied_goal, names_test_data, words_of
from depthsweep.sweeps.spec.model import Spec
from depthsweep.trainers.interface import Trainer

_SELECTS_ON_TEST = (
    "{} would select on test data, which makes the test result too good; "
    "use a validation metric, such as val_error, or set metric.on_test_data: true"
)


def check(spec: Spec, trainer: Trainer | None, findings: Findings) -> None:
    """Also gives each name its trainer's spelling."""
    known = trainer.metrics if trainer else None
    measurable = None if known is None else [*known, MODEL_SIZE]
    if findings.failed("metrics"):
        return
    path: Path = ("metrics", 0) if spec.metrics else ("metric",)
    if spec.metric.pattern and not spec.is_script:
        findings.refuse((*path, "pattern"), "reads what a script prints, and there is no script")
    if spec.metric.summary == "best" and not spec.is_script:
        message = "a trainer's kept model, and what it measures at its end, are its last epoch's"
        findings.warn((*path, "summary"), message)
    spec.metric = _checked(spec.metric, path, known, findings)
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
    implied = implied_goal(name) or ("minimize" if words_of(name)[-1:] == ["size"] else None)
    if implied and implied != metric.goal:
        message = f"{name} is {metric.goal}d, but its name suggests {implied}"
        findings.warn((*path, "goal"), message)
    elif not implied and "goal" not in metric.model_fields_set:
        message = f"not given, so {name} is minimized; write minimize or maximize"
        findings.warn((*path, "goal"), message)
    return metric.model_copy(update={"name": name})


def _check_several(spec: Spec, goals: Sequence[Metric], findings: Findings) -> None:
    for index, goal in enumerate(goals):
        if goal.name in [earlier.name for earlier in goals[:index]]:
            findings.refuse(("metrics", index), f"{goal.name} is listed twice")
        if goal.target is not None:
            findings.refuse(("metrics", index, "target"), "is for one goal; use constraints")
        if index and (goal.pattern or goal.summary != "last"):
            message = "only the first goal has a pattern or a summary; its epoch gives the others"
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
