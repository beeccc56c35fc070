"""`--set KEY=VALUE`: changes to a spec before it is checked."""

from typing import Any

from depthsweep.sweeps.domain.errors import BadInput, Mistake
from depthsweep.sweeps.spec.diagnostics import spelling
from depthsweep.sweeps.spec.document import Document, Path, decode, parse, why_not_text
from depthsweep.sweeps.spec.limits import MAX_DEPTH


def apply_override(document: Document, override: str) -> None:
    """Set one dotted path to a YAML value. Any mistake is added to the document's mistakes."""
    key, equals, text = override.partition("=")
    key = key.strip()
    steps = key.split(".")
    try:
        if not equals or not all(steps) or len(steps) > MAX_DEPTH or not key.isprintable():
            raise ValueError("write KEY=VALUE, such as seeds=3 or parameters.lr=1e-3")
        if why := why_not_text(text):
            raise ValueError(why)
        given = parse(decode(text.encode()))
        holder, path = _find(document.value, steps)
    except (ValueError, BadInput) as error:
        messages = [m.message for m in error.mistakes] if isinstance(error, BadInput) else [error]
        document.mistakes += [Mistake(key[:200], f"in --set: {m}") for m in messages]
        return
    holder[path[-1]] = given.value
    document.mistakes += [Mistake(key, f"in --set: {m.field} {m.message}") for m in given.mistakes]
    document.unquoted = {p: text for p, text in document.unquoted.items() if p[: len(path)] != path}
    document.unquoted |= {(*path, *place): text for place, text in given.unquoted.items()}
    document.overridden.append(path)


def _find(holder: dict[str, Any], steps: list[str]) -> tuple[dict[Any, Any], Path]:
    path: Path = ()
    while True:
        # A parameter's own name may hold dots, so the longest key that exists wins.
        for end in range(len(steps), 0, -1):
            if key := spelling(".".join(steps[:end]), holder):
                break
        else:
            if path and isinstance(holder.get("parameters"), dict) and steps[0] != "when":
                holder, path = holder["parameters"], (*path, "parameters")
                continue
            key = steps[0]
        path, steps = (*path, key), steps[end:]
        if not steps:
            return holder, path
        if holder.get(key) is None:
            holder[key] = {}
        if not isinstance(holder := holder[key], dict):
            raise ValueError(f"{key} is not a mapping, so set the whole of it")
