"""Keeps the plain attributes of a plug-in's network with the replicate that they belong to.

A lane's `load` replaces only parameters and buffers. So replicates whose attributes differ or
change cannot take turns in one lane, and what has changed must be put into any new lane.
"""

from collections.abc import Mapping, Sequence
from typing import TypedDict

import torch
from torch import Tensor, nn

from depthsweep.trainers.loop.attributes import attributes
from depthsweep.trainers.loop.lane import STEP, Lane
from depthsweep.trainers.loop.randomness import EXCLUSIVE
from depthsweep.trainers.model.preprocessing import Standardised
from depthsweep.trainers.networks.residual import SResNet

_HOST = torch.device("cpu")


class Changes(TypedDict):
    """The attributes of one replicate that are no longer as built, by dotted name."""

    values: dict[str, object]
    unsaved: list[str]
    """Those that a checkpoint cannot hold."""


class OwnAttributes:
    def __init__(self, models: Sequence[Standardised]) -> None:
        self._is_plug_in = type(models[0].network) is not SResNet
        built = [attributes(model) for model in models] if self._is_plug_in else []
        self.are_alike = all(one == built[0] and None not in one.values() for one in built)
        """Whether the networks are known to be built alike, but for their tensors' values."""
        differing = (
            name
            for one in built
            for name, value in one.items()
            if value != built[0].get(name) and "_hooks" not in name  # Each hook has a new number.
        )
        self.unshareable = next(differing, None)
        """The name of one that is known to differ between replicates, or to change."""
        self.changes: dict[int, Changes] = {}
        """By replicate, as of the last whole epoch."""
        self._to_put_back: dict[int, Changes] = {}

    def read(self, group: Sequence[tuple[Lane, int]]) -> dict[int, Changes]:
        found = {}
        for lane, replicate in group:
            runs_python = self._is_plug_in and STEP not in lane.replays
            if runs_python and (names := lane.changed_attributes()):
                self.unshareable = self.unshareable or names[0]
                found[replicate] = _changes(lane, names)
        return found

    def resume_from(self, changes: Mapping[int, Changes], after: str) -> None:
        """Call this when the lanes that made these changes are gone."""
        for one in changes.values():
            if one["unsaved"]:
                raise ValueError(
                    f"cannot go on after {after}: the network changes `{one['unsaved'][0]}`, "
                    "which cannot be saved; keep it in a buffer"
                )
            self.unshareable = self.unshareable or next(iter(one["values"]))
        self.changes, self._to_put_back = dict(changes), dict(changes)

    def put_back(self, lane: Lane, replicate: int) -> None:
        if changes := self._to_put_back.pop(replicate, None):
            with EXCLUSIVE, lane.active():
                for name, value in changes["values"].items():
                    setattr(*_place(lane, name), _copy(value, _HOST, lane.device))


def _changes(lane: Lane, names: Sequence[str]) -> Changes:
    changes = Changes(values={}, unsaved=[])
    with EXCLUSIVE, lane.active():
        for name in names:
            try:
                changes["values"][name] = _copy(getattr(*_place(lane, name)), lane.device, _HOST)
            except TypeError:
                changes["unsaved"].append(name)
    return changes


def _place(lane: Lane, name: str) -> tuple[nn.Module, str]:
    path, _, attribute = name.rpartition(".")
    return lane.model.get_submodule(path), attribute


def _copy(value: object, source: torch.device, target: torch.device) -> object:
    """Only of what loads from a checkpoint without running code."""
    if value is None or type(value) in (bool, int, float, str, torch.Size):
        return value
    if type(value) is Tensor and value.device == source:
        return value.detach().to(target, copy=True)
    if type(value) is list or type(value) is tuple:
        return type(value)(_copy(item, source, target) for item in value)
    raise TypeError(f"cannot save a {type(value).__name__}")
