"""A stored spec as a user would write it."""

import io
from collections.abc import Mapping
from typing import Any

from ruamel.yaml import YAML

from depthsweep.sweeps.spec.model import Spec


def as_yaml(stored: Mapping[str, Any]) -> str:
    """Without the keys that have their defaults, and with the short forms of parameters."""
    defaults = Spec().to_json() | {"method": None, "metric": None}
    spec = {key: value for key, value in stored.items() if value != defaults.get(key)}
    if "metrics" in spec:
        del spec["metric"]
    for key, section in spec.items():
        if key != "parameters" and isinstance(section, dict):
            spec[key] = {name: value for name, value in section.items() if value is not None}
    if "parameters" in spec:
        spec["parameters"] = {name: _short(entry) for name, entry in spec["parameters"].items()}
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.representer.ignore_aliases = lambda data: True
    yaml.width = 4096
    yaml.dump(spec, text)
    return text.getvalue()


def _short(entry: dict[str, Any]) -> Any:
    if entry.keys() == {"value"} and isinstance(entry["value"], str | int | float):
        return entry["value"]
    return entry["values"] if entry.keys() == {"values"} else entry
