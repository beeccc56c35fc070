"""Takes secrets out of what a script says, since that is stored and shown to everyone."""

import json
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

SHORTEST_SECRET = 8
"""A shorter one could be part of a result, which masking would then change."""


class Mask:
    def __init__(self, secrets: Mapping[str, str]) -> None:
        forms = {}
        for name, value in secrets.items():
            # Output comes in lines, and is often a `repr`, JSON or a URL.
            written = value, repr(value)[1:-1], json.dumps(value)[1:-1], quote(value, safe="")
            for form in (*written, *map(str.strip, value.splitlines())):
                if len(value) >= SHORTEST_SECRET <= len(form):
                    forms[form] = f"${{envvar:{name}}}"
        self._forms = sorted(forms.items(), key=lambda pair: -len(pair[0]))

    def text(self, text: str) -> str:
        for form, stand_in in self._forms:
            text = text.replace(form, stand_in)
        return text

    def message(self, value: Any) -> Any:
        if self._forms and isinstance(value, dict):
            return {self.text(key): self.message(item) for key, item in value.items()}
        return self.text(value) if isinstance(value, str) else value
