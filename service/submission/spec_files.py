"""Finds the spec that a command names: a file, a preset, or standard input."""

import sys
from importlib.resources import files
from pathlib import Path

from depthsweep.sweeps.domain.errors import BadInput, Mistake
from depthsweep.sweeps.spec.limits import MAX_SPEC_BYTES
from depthsweep.trainers.error_text import did_you_mean


def presets() -> dict[str, str]:
    """Each preset's name and text."""
    found = sorted(files("depthsweep.sweeps.presets").iterdir(), key=lambda file: file.name)
    return {f.name[:-5]: f.read_text("utf-8") for f in found if f.name.endswith(".yaml")}


def read_spec(name: str) -> bytes:
    """No more than one byte past the limit, which is enough to refuse a larger file."""
    if name == "-":
        return sys.stdin.buffer.read(MAX_SPEC_BYTES + 1)
    try:
        with Path(name).open("rb") as file:
            return file.read(MAX_SPEC_BYTES + 1)
    except OSError as error:
        known = presets()
        if name.lower() in known:
            return known[name.lower()].encode()
        close = did_you_mean(name.lower(), known)
        hint = f"; {close} That is a preset." if close else ""
        raise BadInput(Mistake("", f"cannot read {name!r}: {error.strerror}{hint}")) from error


def script_folders(spec: str | Path) -> list[Path]:
    """Where a script is looked for: here, as W&B does, then beside the spec."""
    return [Path.cwd(), Path(spec).absolute().parent]
