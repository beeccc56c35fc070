"""Self-hosted hyperparameter sweeps that say whether a difference is real.

These names are the public interface for training code. They need only the standard library,
except for `run`, `load` and `Sampler`, which are imported when they are first used.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from depthsweep.trainers.classifier import ClassifierTrainer
from depthsweep.trainers.interface import (
    Context,
    Diverged,
    Failed,
    Interrupted,
    Objection,
    Parameter,
    Trainer,
    Training,
)
from depthsweep.trainers.script.reports import report

if TYPE_CHECKING:
    from depthsweep.service.python_api.running import run as run
    from depthsweep.service.python_api.stored import load as load
    from depthsweep.sweeps.search.sampler import Sampler as Sampler

__version__ = "0.1.0"
__all__ = [
    "ClassifierTrainer",
    "Context",
    "Diverged",
    "Failed",
    "Interrupted",
    "Objection",
    "Parameter",
    "Trainer",
    "Training",
    "report",
]


def __getattr__(name: str) -> Any:
    module = {
        "run": "service.python_api.running",
        "load": "service.python_api.stored",
        "Sampler": "sweeps.search.sampler",
    }.get(name)
    if module is None:
        raise AttributeError(f"module 'depthsweep' has no attribute {name!r}")
    return getattr(import_module(f"depthsweep.{module}"), name)
