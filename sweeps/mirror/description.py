"""The finding's place in the description of a sweep's summary run, which users may also edit."""

import re

TAG = "mlflow.note.content"
_START, _END = "<!-- depthsweep's finding -->", "<!-- end of the finding -->"
_LONGEST = 5000
"""The limit of MLflow's oldest stores."""


def with_finding(markdown: str, description: str) -> str:
    """Puts the finding first, in the place of an earlier one. An empty one only removes that."""
    rest = re.sub(rf"{_START}.*?{_END}\s*", "", description, flags=re.DOTALL)
    lines = markdown.splitlines()
    while lines:
        whole = "\n\n".join([_START, "\n".join(lines), _END, rest])
        if len(whole) <= _LONGEST:
            return whole
        lines.pop()
    return rest
