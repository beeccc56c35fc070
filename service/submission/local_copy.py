"""Tells whether the script in the user's folder is the one that the service would run."""

import ast
import hashlib
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from depthsweep.sweeps.domain.errors import BadInput, Mistake

_MOST_FILES = 300
_CONFIGURATION = (".yaml", ".yml", ".toml", ".json", ".gin", ".sh")


def _hash(path: Path) -> str:
    return hashlib.sha256(path.read_bytes().replace(b"\r\n", b"\n")).hexdigest()[:16]


def fingerprints(folder: Path, named: Sequence[str]) -> dict[str, str]:
    """Of the `named` files, and of the modules and configuration files that they name in turn."""
    found: dict[str, str] = {}
    waiting = [folder / name for name in named]
    beside_program = waiting[0].parent
    while waiting and len(found) < _MOST_FILES:
        path = waiting.pop(0)
        with suppress(OSError, ValueError, SyntaxError, RecursionError):
            name = Path(os.path.normpath(path)).relative_to(folder).as_posix()
            if name not in found and path.is_file():
                found[name] = _hash(path)
                places = dict.fromkeys([beside_program, folder, path.parent])
                mentioned = _mentioned(path) if path.suffix == ".py" else ()
                waiting += [place / other for other in mentioned for place in places]
    return found


def _mentioned(source: Path) -> Iterator[str]:
    for node in ast.walk(ast.parse(source.read_bytes())):
        if isinstance(node, ast.Constant) and str(node.value).endswith(_CONFIGURATION):
            yield str(node.value)
        elif isinstance(node, ast.Import | ast.ImportFrom):
            up = "../" * (getattr(node, "level", 0) - 1)
            for alias in node.names:
                parts = f"{getattr(node, 'module', None) or ''}.{alias.name}".strip(".").split(".")
                for module in ("/".join(parts[: k + 1]) for k in range(len(parts))):
                    yield from (f"{up}{module}.py", f"{up}{module}/__init__.py")


def check_same(expected: Mapping[str, str], root: Path, files: Mapping[Path, int]) -> None:
    """`files` are the operator's. One that they lack cannot be taken for the user's."""
    ours = (name for name in expected if Path(name) in files)
    if differing := [name for name in ours if _hash(root / name) != expected[name]]:
        names = ", ".join(differing[:5]) + (", …" if len(differing) > 5 else "")
        why = f"the service's copy of {names} differs from yours, and it would run its own"
        advice = "update that copy, or ask the operator to set DEPTHSWEEP_ALLOW_CODE=true"
        raise BadInput(Mistake("program", f"{why}; {advice}"))
