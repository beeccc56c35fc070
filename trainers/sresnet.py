"""The built-in trainer: S-ResNet, its baselines and its rivals."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import fields, replace
from typing import TYPE_CHECKING, Any

from depthsweep.trainers.classifier import ClassifierTrainer
from depthsweep.trainers.interface import Objection, Parameter, Params
from depthsweep.trainers.networks.layout import Layout, Size

if TYPE_CHECKING:
    from torch import nn

    from depthsweep.trainers.data.dataset import DataInfo

MAX_WEIGHTS = 50_000_000
MIN_SIDE = 4
LOW_P_S = 0.2
SMALL_IMAGE = 16
"""Up to this side the paper's USPS sizes are the defaults, and above it its MNIST sizes."""


class SResNetTrainer(ClassifierTrainer):
    name = "sresnet"
    axes = ("depth", "p_s")
    network_parameters = (
        Parameter(
            name="arch",
            kind="choice",
            default="sresnet",
            choices=("sresnet", "resnet", "plain", "highway", "stochastic_depth"),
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
        Parameter(
            name="survival",
            kind="float",
            default=0.5,
            low=0,
            high=1,
            low_open=True,
            help="Under stochastic_depth, the chance to keep the last block. It falls from 1.",
        ),
        Parameter(
            name="pools",
            kind="choice",
            default="even",
            choices=("even", "early"),
            help="Pool after each third of the blocks, or early, which costs about half as much.",
        ),
        Parameter(
            name="widen",
            kind="float",
            default=1.0,
            low=1,
            high=16,
            help="The factor by which the filters grow after each pool.",
        ),
        Parameter(
            name="shortcut",
            kind="choice",
            default="zero_pad",
            choices=("zero_pad", "projection"),
            help="Where channels widen, the shortcut adds zeros or is a 1×1 convolution.",
        ),
        Parameter(
            name="block",
            kind="choice",
            default="post_activation",
            choices=("post_activation", "pre_activation"),
            help="A ReLU after each block's sum, or before each of its convolutions.",
        ),
        Parameter(
            name="init",
            kind="choice",
            default="scaled",
            choices=("scaled", "he", "glorot", "uniform"),
            help="How filters start. scaled is He's, with each residual divided by the blocks.",
        ),
        Parameter(
            name="conv_bn",
            kind="bool",
            default=False,
            help="Batch normalisation after each convolution.",
        ),
        Parameter(
            name="log_gradients",
            kind="bool",
            default=False,
            help="After each epoch, record the norm of the gradient at each block's output.",
        ),
    )

    def resolve(self, params: Mapping[str, Any], data: DataInfo | None) -> Params:
        resolved = super().resolve(params, data)
        small = data is None or max(data.shape[1:]) <= SMALL_IMAGE
        resolved["kernel"] = resolved["kernel"] or (2 if small else 3)
        resolved["fc_units"] = resolved["fc_units"] or (300 if small else 500)
        return {name: resolved[name] for name in resolved if _has_effect(name, resolved)}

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
        size = _size(params, data)
        if size.weights <= MAX_WEIGHTS:
            return []
        defaults = self.resolve({}, data)
        culprit = min(
            ("width", "fc_units", "kernel", "depth", "widen"),
            key=lambda name: replace(size, **{name: defaults[name]}).weights,
        )
        message = (
            f"the network would have {size.weights:,} weights, and the limit is {MAX_WEIGHTS:,}; "
            "lower width, widen, fc_units, kernel or depth, or use smaller images"
        )
        return [Objection(parameter=culprit, message=message)]

    def cost(self, params: Params, data: DataInfo | None) -> float:
        images = data.sizes["train"] if data else 1
        return float(_size(params, data).products * images * params["epochs"])

    def build(self, params: Params, data: DataInfo) -> nn.Module:
        from depthsweep.trainers.networks.residual import SResNet

        of_network = {p.name: params[p.name] for p in self.network_parameters if p.name in params}
        of_network.pop("log_gradients", None)
        return SResNet(shape=data.shape, classes=len(data.classes), **of_network)


def _has_effect(name: str, params: Params) -> bool:
    layout, arch = Layout(params["depth"], params["pools"]), params["arch"]
    match name:
        case "p_s" | "eval_shortcuts":
            return bool(arch == "sresnet" and layout.input_shortcuts)
        case "survival":
            return bool(arch == "stochastic_depth" and layout.blocks)
        case "block":
            return bool(arch != "plain" and layout.blocks)
        case "shortcut":
            return arch != "plain" and len(set(layout.widths(params["width"], params["widen"]))) > 1
        case "pools":
            return replace(layout, pools="even").stages != replace(layout, pools="early").stages
        case "widen":
            return layout.blocks > 1
        case "log_gradients":
            return layout.blocks > 0
    return True


def _size(params: Params, data: DataInfo | None) -> Size:
    shape, classes = (data.shape, len(data.classes)) if data else ([1, 16, 16], 10)
    given = {field.name: params[field.name] for field in fields(Size) if field.name in params}
    return Size(shape=shape, classes=classes, **given)
