"""Finds a trainer by the name that a spec gives it."""

from functools import cache
from importlib.metadata import EntryPoint, entry_points

from depthsweep.trainers.interface import Trainer

GROUP = "depthsweep.trainers"
_BUILT_IN = EntryPoint("sresnet", "depthsweep.trainers.sresnet:SResNetTrainer", GROUP)


@cache
def _entry_points() -> dict[str, EntryPoint]:
    return {point.name.lower(): point for point in (*entry_points(group=GROUP), _BUILT_IN)}


def trainer_names() -> list[str]:
    return sorted(_entry_points())


def find_trainer(name: str) -> Trainer:
    """Raises `LookupError` when no such trainer is installed, or when it cannot be loaded."""
    point = _entry_points().get(name.lower())
    if point is None:
        raise LookupError(f"no trainer is named {name!r}; installed: {', '.join(trainer_names())}")
    try:
        trainer = point.load()()
    except Exception as error:
        raise LookupError(f"the trainer {name!r} ({point.value}) fails to load: {error}") from error
    if not isinstance(trainer, Trainer):
        raise LookupError(f"the trainer {name!r} ({point.value}) is not a subclass of Trainer")
    trainer.name = name.lower()
    return trainer
