"""The built-in trainer: S-ResNet, ResNet and the plain network."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from depthsweep.trainers.classifier import ClassifierTrainer
from depthsweep.trainers.interface import Objection, Parameter, Params
from depthsweep.trainers.networks.layout import Layout, count_products, count_weights

if TYPE_CHECKING:
    from torch import nn

    from depthsweep.trainers.data.dataset import DataInfo

MAX_WEIGHTS = 50_000_000
MIN_SIDE = 4
LOW_P_S = 0.2
SMALL_IMAGE = 16
"""Up to this side the paper's USPS sizes are the defaults, and above it its MNIST sizes."""

_SIZES = ("depth", "width", "kernel", "fc_units")


class SResNetTrainer(ClassifierTrainer):
    name = "sresnet"
    axes = ("depth", "p_s")
    network_parameters = (
        Parameter(
            name="arch",
            kind="choice",
            default="sresnet",
            choices=("sresnet", "resnet", "plain"),
            help="resnet has no input shortcuts, and plain no shortcuts at all.",
        ),
        Parameter(
            name="depth",
            kind="int",
            default=14,
            low=5,
            high=2000,
            help="The convolutions, plus 2 pools and 2 fully connected layers.",
        ),
        Parameter(name="width", kind="int", default=16, low=1, help="Filters in a convolution."),
        Parameter(
            name="kernel",
            kind="int",
            low=1,
            help="A filter's side. By default 2 for images up to 16×16, else 3.",
        ),
        Parameter(
            name="fc_units",
            kind="int",
            low=1,
            help="Units in a fully connected layer. By default 300 up to 16×16, else 500.",
        ),
        Parameter(
            name="p_s",
            kind="float",
            default=0.8,
            low=0,
            high=1,
            help="The chance to keep an input shortcut, for each sample and block.",
        ),
        Parameter(
            name="p_h",
            kind="float",
            default=0.4,
            low=0,
            high=1,
            high_open=True,
            help="The chance to drop a fully connected unit.",
        ),
        Parameter(
            name="eval_shortcuts",
            kind="choice",
            default="all",
            choices=("all", "expected"),
            help="In evaluation, add every input shortcut whole, or scaled by p_s.",
        ),
    )

    def resolve(self, params: Mapping[str, Any], data: DataInfo | None) -> Params:
        resolved = super().resolve(params, data)
        small = data is None or max(data.shape[1:]) <= SMALL_IMAGE
        resolved["kernel"] = resolved["kernel"] or (2 if small else 3)
        resolved["fc_units"] = resolved["fc_units"] or (300 if small else 500)
        if resolved["arch"] != "sresnet" or not Layout(resolved["depth"]).input_shortcuts:
            del resolved["p_s"], resolved["eval_shortcuts"]
        return resolved

    def objections(self, params: Params, data: DataInfo | None) -> list[Objection]:
        found = []
        if params["batch_size"] < 2:
            message = "batch normalisation needs a batch_size of at least 2"
            found.append(Objection(parameter="batch_size", message=message))
        if params.get("eval_shortcuts") == "all" and params["p_s"] < LOW_P_S:
            message = (
                f"with p_s below {LOW_P_S}, evaluation adds input shortcuts that training hardly "
                "saw, so the error may be very high; use `arch: resnet` for no input shortcuts, "
                "or `eval_shortcuts: expected`"
            )
            found.append(Objection(parameter="p_s", message=message, fatal=False))
        if data is None:
            return found
        if min(data.shape[1:]) < MIN_SIDE:
            message = (
                f"two 2×2 pools need images of at least {MIN_SIDE}×{MIN_SIDE} pixels, "
                f"but those of {data.name} are {data.shape[1]}×{data.shape[2]}"
            )
            found.append(Objection(parameter="arch", message=message))
        return found + self._too_large(params, data)

    def _too_large(self, params: Params, data: DataInfo) -> list[Objection]:
        def weights(**changes: int) -> int:
            sizes = {name: params[name] for name in _SIZES} | changes
            return count_weights(**sizes, shape=data.shape, classes=len(data.classes))

        if weights() <= MAX_WEIGHTS:
            return []
        defaults = self.resolve({}, data)
        culprit = min(
            ("width", "fc_units", "kernel", "depth"),
            key=lambda name: weights(**{name: defaults[name]}),
        )
        message = (
            f"the network would have {weights():,} weights, and the limit is {MAX_WEIGHTS:,}; "
            "lower width, fc_units, kernel or depth, or use smaller images"
        )
        return [Objection(parameter=culprit, message=message)]

    def cost(self, params: Params, data: DataInfo | None) -> float:
        shape, images = (data.shape, data.sizes["train"]) if data else ([1, 16, 16], 1)
        products = count_products(**{name: params[name] for name in _SIZES}, shape=shape)
        return float(products * images * params["epochs"])

    def build(self, params: Params, data: DataInfo) -> nn.Module:
        from depthsweep.trainers.networks.residual import SResNet

        own = {p.name: params[p.name] for p in self.network_parameters if p.name in params}
        return SResNet(shape=data.shape, classes=len(data.classes), **own)
