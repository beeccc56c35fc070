"""The base of every image classifier: give it a network, and it trains and keeps it.

Importing this does not import torch, so that checking a spec is instant.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from depthsweep.trainers.interface import (
    CALIBRATED_LOSS,
    Context,
    Parameter,
    Params,
    Trainer,
    Training,
)

if TYPE_CHECKING:
    from torch import nn

    from depthsweep.trainers.data.dataset import DataInfo

DEFAULT_LR = {"adamw": 3e-3, "adam": 3e-3, "sgd": 0.05}
WEIGHT_AVERAGING = "weight_averaging"

TRAINING_PARAMETERS = (
    Parameter(
        name="optimizer",
        kind="choice",
        default="adamw",
        choices=tuple(DEFAULT_LR),
        help="The optimiser.",
    ),
    Parameter(
        name="lr",
        kind="float",
        low=0,
        low_open=True,
        help="The peak learning rate. By default 0.003, or 0.05 under sgd.",
    ),
    Parameter(
        name="momentum",
        kind="float",
        default=0.9,
        low=0,
        high=1,
        high_open=True,
        help="The momentum of sgd.",
    ),
    Parameter(
        name="weight_decay",
        kind="float",
        default=0.0,
        low=0,
        help="Decoupled under adamw, an L2 penalty otherwise.",
    ),
    Parameter(
        name="schedule",
        kind="choice",
        default="one_cycle",
        choices=("one_cycle", "cosine", "step", "constant"),
        help="How the learning rate changes from step to step.",
    ),
    Parameter(name="batch_size", kind="int", default=64, low=1, help="Images in one step."),
    Parameter(name="epochs", kind="int", default=10, low=1, help="Passes over the training set."),
    Parameter(
        name="label_smoothing",
        kind="float",
        default=0.1,
        low=0,
        high=1,
        high_open=True,
        help="The share of each target that is spread over all classes.",
    ),
    Parameter(
        name="augment",
        kind="bool",
        default=False,
        help="Turn, zoom and shift each training image a little, at random.",
    ),
    Parameter(
        name=WEIGHT_AVERAGING,
        kind="float",
        default=0.0,
        low=0,
        high=1,
        help="Measure and keep the mean of the weights over about this last share of the steps.",
    ),
)


class ClassifierTrainer(Trainer):
    """Subclass this with `network_parameters` and `build` to sweep any `nn.Module`.

    The trainer's parameters are the network's and `TRAINING_PARAMETERS`. A network parameter
    with a training parameter's name replaces it, which is how to change a default.
    """

    network_parameters: Sequence[Parameter] = ()
    metrics = ("train_loss", "train_error", "val_loss", "val_error", CALIBRATED_LOSS)
    needs_data = True
    packs_trials = True

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "parameters" in vars(cls):
            raise TypeError(f"{cls.__name__} must declare `network_parameters`, not `parameters`")
        of_network = {parameter.name for parameter in cls.network_parameters}
        shared = [
            parameter for parameter in TRAINING_PARAMETERS if parameter.name not in of_network
        ]
        cls.parameters = (*cls.network_parameters, *shared)

    @abstractmethod
    def build(self, params: Params, data: DataInfo) -> nn.Module:
        """A fresh network, on the CPU, from standardised N × C × H × W images to logits.

        It must keep its state in parameters and buffers. The default generators of torch, Python
        and NumPy are seeded for it.
        """

    def resolve(self, params: Mapping[str, Any], data: DataInfo | None) -> Params:
        resolved = super().resolve(params, data)
        if resolved["lr"] is None:
            resolved["lr"] = DEFAULT_LR[resolved["optimizer"]]
        if resolved["optimizer"] != "sgd":
            del resolved["momentum"]
        # Stored trials lack it, and would seem to differ from those that their sweep runs next.
        is_declared = any(one.name == WEIGHT_AVERAGING for one in self.network_parameters)
        if WEIGHT_AVERAGING not in params and not is_declared:
            del resolved[WEIGHT_AVERAGING]
        return resolved

    def start(self, params: Params, context: Context) -> Training:
        from depthsweep.trainers.loop.training import ClassifierTraining

        return ClassifierTraining(self.name, self.build, params, context)
