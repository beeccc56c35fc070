"""Reads everything in a spec but its search space, keeping whatever is right."""

from typing import Any

from pydantic import ValidationError

from depthsweep.sweeps.spec.document import Path
from depthsweep.sweeps.spec.findings import Findings, explain, spelling
from depthsweep.sweeps.spec.model import (
    AutoSeeds,
    Confirm,
    EarlyTerminate,
    Metric,
    Resources,
    Spec,
    Versus,
)
from depthsweep.sweeps.spec.parameter import Section
from depthsweep.sweeps.spec.values import is_number

SPACE_KEYS = ("parameters", "exclude", "try_first")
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
"""Keys of W&B and of editors that mean nothing here."""
SHORTHAND = {"metric": "name", "early_terminate": "type", "versus": "parameter"}
"""Sections that may be written as the value of their main key."""

_SECTIONS: dict[str, type[Section]] = {
    "metric": Metric,
    "resources": Resources,
    "early_terminate": EarlyTerminate,
    "confirm": Confirm,
    "seeds": AutoSeeds,
    "versus": Versus,
}
_TEXTS = ("name", "description", "dataset", "trainer", "program", "warm_start")


def read_settings(findings: Findings) -> tuple[Spec, dict[str, Any]]:
    """The spec with defaults in place of its mistakes, and the keys of its space as given."""
    given = _section(findings.document.value, Spec, (), findings)
    space = {key: given.pop(key) for key in SPACE_KEYS if key in given}

    def as_typed(value: Any, path: Path) -> Any:
        return findings.unquoted(path) or (str(value) if is_number(value) else value)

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
            given[key] = _section(given[key], model, (key,), findings)
    for key in ("time_budget", "trial_timeout"):
        if is_number(span := given.get(key, 0)) and 0 < span < 60:
            findings.warn((key,), f"{span:g} means seconds; for minutes write {span:g}m")
    while True:
        try:
            return Spec.model_validate(given), space
        except ValidationError as error:
            for path, message in explain(error):
                findings.refuse(path, message)
                key, *inner = map(str, path)
                if key == "metric" and inner and isinstance(given.get(key), dict):
                    given[key].pop(inner[0], None)  # a wrong goal must not hide a wrong name
                else:
                    given.pop(key, None)


def _section(
    given: dict[str, Any], model: type[Section], path: Path, findings: Findings
) -> dict[str, Any]:
    kept = {}
    for key, value in given.items():
        if not spelling(key, IGNORED.get(model, ())):
            kept[key] = value
        elif key != "$schema":
            findings.warn((*path, key), "has no meaning here and is ignored")
    normalized = findings.normalize_keys(kept, model.model_fields, path)
    return {key: value for key, value in normalized.items() if value is not None}
