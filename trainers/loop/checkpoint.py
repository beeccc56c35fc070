"""A trial's whole state in one file, which loads without running any code."""

import pickle
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import torch

from depthsweep.trainers.loop.lane import State
from depthsweep.trainers.loop.own_attributes import Changes

FORMAT = 2
FILE = "state.pt"


class Saved(NamedTuple):
    epoch: int
    states: list[State]
    best_models: dict[int, State]
    """By replicate, under `metric.summary: best`. Format 1 has none."""
    attributes: dict[int, Changes]
    """By replicate, if a plug-in's network has changed any."""


def write(folder: Path, seeds: Sequence[int], saved: Saved) -> None:
    content = {"format": FORMAT, "epoch": saved.epoch, "seeds": list(seeds), "states": saved.states}
    best = {seeds[replicate]: model for replicate, model in saved.best_models.items()}
    changed = {seeds[replicate]: changes for replicate, changes in saved.attributes.items()}
    torch.save(content | {"best_models": best, "attributes": changed}, folder / FILE)


def read(folder: Path, seeds: Sequence[int], like: State) -> Saved:
    """What was saved of those seeds, which must fit the network that `like` is from."""
    path = folder / FILE
    try:
        content = torch.load(path, map_location="cpu", weights_only=True)
    except (OSError, RuntimeError, EOFError, pickle.UnpicklingError) as error:
        raise ValueError(f"cannot read the checkpoint {path}: {error}") from error
    if content["format"] > FORMAT:
        raise ValueError(
            f"the checkpoint {path} has format {content['format']}, and this release reads up to "
            f"{FORMAT}; upgrade depthsweep"
        )
    by_seed = dict(zip(content["seeds"], content["states"], strict=True))
    if missing := [seed for seed in seeds if seed not in by_seed]:
        raise ValueError(f"the checkpoint {path} has no replicate with seed {missing[0]}")
    states = [by_seed[seed] for seed in seeds]
    if _shapes(states[0]) != _shapes(like):
        raise ValueError(f"the checkpoint {path} is of another network")
    best = content.get("best_models", {})
    best_models = {replicate: best[seed] for replicate, seed in enumerate(seeds) if seed in best}
    changed = content.get("attributes", {})
    attributes = {number: changed[seed] for number, seed in enumerate(seeds) if seed in changed}
    return Saved(content["epoch"], states, best_models, attributes)


def _shapes(state: State) -> dict[str, torch.Size]:
    return {name: tensor.shape for name, tensor in state.items() if name.startswith("network.")}
