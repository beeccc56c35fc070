"""Reads everything in a spec but its search space, keeping whatever is right."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

from pydantic import ValidationError

from depthsweep.sweeps.domain.errors import BadInput
from depthsweep.sweeps.spec.diagnostics import Diagnostics, explain, spelling
from depthsweep.sweeps.spec.document import Path, decode, parse
from depthsweep.sweeps.spec.environment import Environment
from depthsweep.sweeps.spec.goals import Bounds, Metric
from depthsweep.sweeps.spec.metric_names import default_goal
from depthsweep.sweeps.spec.model import (
    AutoSeeds,
    Confirm,
    EarlyTerminate,
    Pbt,
    ResourceRequest,
    Spec,
    Versus,
)
from depthsweep.sweeps.spec.overrides import apply_override
from depthsweep.sweeps.spec.parameter import Section
from depthsweep.sweeps.spec.values import is_number
from depthsweep.sweeps.spec.variants import Variant

SPACE_KEYS = ("parameters", "exclude", "require", "try_first")
IGNORED: dict[type[Section], tuple[str, ...]] = {
    Spec: (
        "entity",
        "project",
        "controller",
        "scheduler",
        "job",
        "apiVersion",
        "$schema",
        "kind",
        "image_uri",
    ),
    Metric: ("impute", "impute_while_running"),
    EarlyTerminate: ("strict",),
}
"""These keys of W&B and of editors are accepted, but mean nothing here."""
SHORTHAND = {"metric": "name", "early_terminate": "type", "versus": "parameter"}
"""Sections that may be written as the value of their main key."""

_SECTIONS: dict[str, type[Section]] = {
    "metric": Metric,
    "resources": ResourceRequest,
    "early_terminate": EarlyTerminate,
    "confirm": Confirm,
    "seeds": AutoSeeds,
    "versus": Versus,
    "pbt": Pbt,
    "environment": Environment,
}
_TEXTS = ("name", "description", "dataset", "trainer", "program", "warm_start")


def read_settings(diagnostics: Diagnostics) -> tuple[Spec, dict[str, Any]]:
    """Read every key but those of the search space, which are returned as they were given.

    A key with a mistake gets its default, so that the later checks can still run.
    """
    given = _section(diagnostics.document.value, Spec, (), diagnostics)
    space = {key: given.pop(key) for key in SPACE_KEYS if key in given}

    def as_typed(value: Any, path: Path) -> Any:
        return diagnostics.unquoted(path) or (str(value) if is_number(value) else value)

    for key in given.keys() & _TEXTS:
        given[key] = as_typed(given[key], (key,))
    if given.get("name") == "":
        del given["name"]
    if isinstance(given.get("command"), list):
        command = enumerate(given["command"])
        given["command"] = [as_typed(word, ("command", i)) for i, word in command]
    for key, model in _SECTIONS.items():
        if key in SHORTHAND and isinstance(given.get(key), str):
            given[key] = {SHORTHAND[key]: given[key]}
        if isinstance(given.get(key), dict):
            given[key] = _section(given[key], model, (key,), diagnostics)
    _read_goals(given, diagnostics)
    _read_variants(given, diagnostics)
    if isinstance(environment := given.get("environment"), dict):
        if "python" in environment:  # 3.10 is not 3.1.
            environment["python"] = as_typed(environment["python"], ("environment", "python"))
        if isinstance(variables := environment.get("variables"), dict):
            for name, value in variables.items():
                text = as_typed(value, ("environment", "variables", name))
                variables[name] = str(text).lower() if isinstance(text, bool) else text
    for key in ("time_budget", "trial_timeout"):
        if is_number(span := given.get(key, 0)) and 0 < span < 60:
            diagnostics.warn((key,), f"{span:g} means seconds; for minutes write {span:g}m")
    while True:
        try:
            return _with_first_goal(Spec.model_validate(given), diagnostics), space
        except ValidationError as error:
            for path, message in explain(error):
                diagnostics.refuse(path, message)
                key, *inner = map(str, path)
                if key == "metric" and inner and isinstance(given.get(key), dict):
                    given[key].pop(inner[0], None)  # a wrong goal must not hide a wrong name
                else:
                    given.pop(key, None)


def _read_goals(given: dict[str, Any], diagnostics: Diagnostics) -> None:
    def read(entry: Any, model: type[Section], *path: str | int) -> Any:
        return _section(entry, model, path, diagnostics) if isinstance(entry, dict) else entry

    if isinstance(goals := given.get("metrics"), list):
        named = ({"name": goal} if isinstance(goal, str) else goal for goal in goals)
        given["metrics"] = [read(goal, Metric, "metrics", k) for k, goal in enumerate(named)]
    if isinstance(limits := given.get("constraints"), dict):
        given["constraints"] = {k: read(v, Bounds, "constraints", k) for k, v in limits.items()}


def _read_variants(given: dict[str, Any], diagnostics: Diagnostics) -> None:
    variants = given.get("variants")
    for name, entry in variants.items() if isinstance(variants, dict) else ():
        if isinstance(entry, dict | None):
            path = "variants", name
            entry = given["variants"][name] = _section(entry or {}, Variant, path, diagnostics)
            if is_number(commit := entry.get("commit")):  # A short hash may look like a number.
                entry["commit"] = diagnostics.unquoted((*path, "commit")) or str(commit)


def _fill_in(metric: Metric) -> None:
    """Set the goal and the summary that the other keys imply, so that they are stored."""
    given = metric.model_fields_set
    if "name" in given and "goal" not in given and (implied := default_goal(metric.name)):
        metric.goal = "maximize" if implied == "maximize" else "minimize"
    if metric.window and not metric.summary:
        metric.summary = "mean"


def _with_first_goal(spec: Spec, diagnostics: Diagnostics) -> Spec:
    """`metric` is always the first goal, and `metrics` is set only if there are several."""
    for metric in [spec.metric, *(spec.metrics or ())]:
        _fill_in(metric)
    if spec.metrics:
        first, *others = spec.metrics
        if "metric" in spec.model_fields_set and spec.metric.model_dump() != first.model_dump():
            diagnostics.refuse(("metric",), "cannot go with metrics; list all the goals there")
        spec.metric, spec.metrics = first, spec.metrics if others else None
    return spec


def read_leniently(raw: bytes, overrides: Sequence[str]) -> Spec | None:
    """Read a spec for a client, leaving its mistakes to the service. Return None if unreadable."""
    return parts[0] if (parts := read_parts(raw, overrides)) else None


@contextmanager
def with_lines(raw: bytes, overrides: Sequence[str]) -> Iterator[None]:
    """Gives lines to the mistakes that are found after the spec has been read."""
    try:
        yield
    except BadInput as error:
        try:
            document = parse(decode(raw))
        except BadInput:
            raise error from None
        for override in overrides if isinstance(document.value, dict) else ():
            apply_override(document, override)
        line = Diagnostics(document).line
        placed = (replace(m, line=m.line or line((*m.field.split("."),))) for m in error.mistakes)
        raise BadInput(*placed) from None


def read_parts(raw: bytes, overrides: Sequence[str]) -> tuple[Spec, dict[str, Any]] | None:
    """Do as `read_leniently` does, and also return the keys of the search space as given."""
    with suppress(BadInput):
        if isinstance((document := parse(decode(raw))).value, dict):
            for override in overrides:
                apply_override(document, override)
            parts = read_settings(diagnostics := Diagnostics(document))
            return None if diagnostics.failed("program") or diagnostics.failed("command") else parts
    return None


def _section(
    given: dict[str, Any], model: type[Section], path: Path, diagnostics: Diagnostics
) -> dict[str, Any]:
    kept = {}
    for key, value in given.items():
        if not spelling(key, IGNORED.get(model, ())):
            kept[key] = value
        elif key != "$schema":
            diagnostics.warn((*path, key), "has no meaning here and is ignored")
    normalized = diagnostics.normalize_keys(kept, model.model_fields, path)
    return {key: value for key, value in normalized.items() if value is not None}
