"""The Optuna samplers that installed packages offer."""

from importlib.metadata import EntryPoint, entry_points
from typing import Any

GROUP = "depthsweep.samplers"


def installed() -> dict[str, EntryPoint]:
    return {entry.name: entry for entry in entry_points(group=GROUP)}


def make(name: str, seed: int) -> Any:
    """Build an installed sampler. Raises `LookupError`, or whatever the plug-in raises."""
    if (found := installed().get(name)) is None:
        raise LookupError(f"the sampler {name!r} is not installed")
    sampler = found.load()(seed=seed)
    if not hasattr(sampler, "sample_independent"):
        raise TypeError(f"it gives a {type(sampler).__name__}, which is no Optuna sampler")
    return sampler
