"""Self-hosted hyperparameter sweeps that say whether a difference is real.

These names are the public interface for training code. They need only the standard library,
except for `run`, which is imported when it is first used.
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
    if name != "run":
        raise AttributeError(f"module 'depthsweep' has no attribute {name!r}")
    return import_module("depthsweep.service.python_api.running").run
