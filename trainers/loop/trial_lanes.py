"""The lanes of one trial: spare ones that fit, or else new ones, captured and checked."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor

from depthsweep.trainers.classifier import WEIGHT_AVERAGING
from depthsweep.trainers.interface import Context, Params
from depthsweep.trainers.loop import averaging, devices, graph, spare_lanes
from depthsweep.trainers.loop.attributes import attributes
from depthsweep.trainers.loop.determinism import nondeterministic_operations
from depthsweep.trainers.loop.lane import STATISTICS, STEP, Lane, State
from depthsweep.trainers.loop.randomness import EXCLUSIVE, drawing_from
from depthsweep.trainers.loop.tensors import Tensors
from depthsweep.trainers.model.preprocessing import Standardised
from depthsweep.trainers.networks.layers import adjustable_layers
from depthsweep.trainers.networks.residual import SResNet

_LOOP_INPUTS = ("lr", "schedule", "epochs", "weight_decay", WEIGHT_AVERAGING)
"""The training parameters that reach a captured step only through tensors."""


class Blueprint(NamedTuple):
    """What a replicate needs of a lane."""

    shape: object
    """All that a graph would freeze. None if that is not known, or no lanes are kept."""
    numbers: list[float]
    """For `Lane.adjust`."""


def blueprint(model: Standardised, params: Params, context: Context, keeps: bool) -> Blueprint:
    """The model is compared as well as the parameters, since `build` may read any, or the seed."""
    layers = adjustable_layers(model)
    numbers = [params["weight_decay"], *(getattr(layer, layer.adjustable) for layer in layers)]
    fingerprint = context.data.info.fingerprint if context.data else None
    if not (keeps and fingerprint) or None in (held := attributes(model)).values():
        return Blueprint(None, numbers)
    inputs = {*_LOOP_INPUTS, *(layer.adjustable for layer in layers)}
    fixed = {name: repr(value) for name, value in params.items() if name not in inputs}
    fixed[WEIGHT_AVERAGING] = repr(averaging.is_on(params))
    return Blueprint((fingerprint, context.fold or context.validation, fixed, held), numbers)


class TrialLanes:
    """`batches` serve to check a graph, and `splits` are those that each epoch evaluates."""

    def __init__(
        self,
        params: Params,
        context: Context,
        granted: list[torch.device],
        data: Tensors,
        *,
        blueprints: Sequence[Blueprint],
        new_model: Callable[[int], Standardised],
        batches: Tensor,
        splits: Sequence[str],
    ) -> None:
        self._params, self._context, self._devices, self._data = params, context, granted, data
        self._blueprints, self._new_model = blueprints, new_model
        self._batches, self._splits = batches, splits
        self._capture = graph.capture_for(granted[0])
        self._lanes: list[Lane] = []
        self._reused: list[Lane] = []
        self._in_good_order = True
        self.execution = "CUDA graph" if self._capture else "eager"
        self.nondeterministic: list[str] = []

    @contextmanager
    def open(self, states: Sequence[State], also_evaluates: Sequence[str]) -> Iterator[list[Lane]]:
        """A lane for each of these states. After an error in the block, none is kept."""
        was_in_good_order, self._in_good_order = self._in_good_order, False
        while (number := len(self._lanes)) < len(states):
            self._add(number, states[number])
        for lane, state, plan in zip(self._lanes, states, self._blueprints, strict=False):
            # A trial evaluates those only once, so a graph pays only in a lane that many use.
            missing = [split for split in also_evaluates if split not in lane.replays]
            if missing and self._capture and lane in self._reused:
                self._reused.remove(lane)
                graph.try_graphs(lane, state, self._batches, missing, self._capture)
            lane.adjust(plan.numbers)
        yield self._lanes
        self._in_good_order = was_in_good_order

    def _add(self, number: int, state: State) -> None:
        device = self._devices[number % len(self._devices)]
        shape = self._blueprints[number].shape
        if self._capture and shape and (lane := spare_lanes.take(shape, device)):
            self._lanes.append(lane)
            self._reused.append(lane)
            self._say_if_nondeterministic(lane.nondeterministic)
            return
        model = self._new_model(self._context.seeds[number])
        with EXCLUSIVE:
            if devices.keeps_lanes(device):
                spare_lanes.make_room(device, shared=self._context.gpus < 1)
            lane = Lane(model, self._params, self._data.to(device), device, self._batches.shape[1])
            self._lanes.append(lane)
        if not self._capture:
            return
        if number == 0 and type(model.network) is not SResNet:
            self._say_if_nondeterministic(self._find_nondeterministic(lane, state))
        lane.nondeterministic = self.nondeterministic
        works = [STEP, *([STATISTICS] if lane.has_statistics else []), *self._splits]
        if reason := graph.try_graphs(lane, state, self._batches, works, self._capture):
            self._capture, self.execution = None, f"eager, because {reason}"
            self._context.log(f"Training without a CUDA graph, because {reason}")
            self._drop()  # The check may have left its mark on what the network holds in Python.

    def _find_nondeterministic(self, lane: Lane, state: State) -> list[str]:
        lane.load(state)
        lane.begin(self._batches, torch.zeros(0), seed=0)
        with lane.active(), drawing_from(lane.generators):
            found = nondeterministic_operations(lane.loss)
            lane.model.zero_grad()
            lane.regain_tensors()
        return found

    def _say_if_nondeterministic(self, operations: list[str]) -> None:
        if operations and not self.nondeterministic:
            self.nondeterministic = operations
            self._context.log(
                f"The network uses {', '.join(operations)}, which a GPU may add up in any order. "
                "So the same seed can give other results when it is rerun, resumed or packed."
            )

    def free_memory(self) -> None:
        """Also that of the spare lanes."""
        self._drop()
        self._in_good_order = True
        spare_lanes.release(self._devices)

    def close(self) -> None:
        while self._in_good_order and self._lanes:
            lane = self._lanes.pop()
            if (shape := self._blueprints[len(self._lanes)].shape) and lane.is_reusable():
                spare_lanes.keep(lane, shape)
            else:
                lane.close()
        if not self._in_good_order:
            self._drop()
            devices.release(self._devices)  # It may have failed by taking all the memory.

    def _drop(self) -> None:
        self._reused.clear()
        while self._lanes:
            self._lanes.pop().close()
