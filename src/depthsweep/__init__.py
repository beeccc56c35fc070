"""Self-hosted hyperparameter sweeps that say whether a difference is real.

These names are the public interface for training code. They need only the standard library.
"""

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
