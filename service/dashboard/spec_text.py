"""A stored spec as a user would write it."""

import io
import re
from collections.abc import Mapping
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.representer import SafeRepresenter

from depthsweep.service.presentation.spec_keys import without_unused_keys
from depthsweep.sweeps.spec.model import Spec


class _Representer(SafeRepresenter):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_str(self, data: str) -> Any:
        """Our reader takes more words and numbers for what they look like than this writer."""
        is_plain = re.fullmatch(r"(?!(?i:true|false|null|nan|infinity)$)[A-Za-z][\w./-]*", data)
        return self.represent_scalar("tag:yaml.org,2002:str", data, None if is_plain else '"')


_Representer.add_representer(str, _Representer.represent_str)


def as_yaml(stored: Mapping[str, Any]) -> str:
    """Without the keys that have their defaults, and with the short forms of parameters."""
    defaults = Spec().to_json() | {"method": None, "metric": None}
    spec = without_unused_keys(
        {k: value for k, value in stored.items() if value != defaults.get(k)}
    )
    if "metrics" in spec:
        del spec["metric"]
    if "parameters" in spec:
        spec["parameters"] = {name: _short(entry) for name, entry in spec["parameters"].items()}
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.Representer = _Representer
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.width, yaml.allow_unicode = 4096, True
    yaml.dump(spec, text)
    return text.getvalue().replace("\xa0", "\\_")  # Which the reader would take for a space.


def _short(entry: dict[str, Any]) -> Any:
    if entry.keys() == {"value"} and isinstance(entry["value"], str | int | float):
        return entry["value"]
    return entry["values"] if entry.keys() == {"values"} else entry
