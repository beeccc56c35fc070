"""A trial's whole state in one file, which loads without running any code."""

import pickle
from collections.abc import Sequence
from pathlib import Path

import torch

from depthsweep.trainers.loop.lane import State

FORMAT = 1
FILE = "state.pt"


def write(folder: Path, epoch: int, seeds: Sequence[int], states: Sequence[State]) -> None:
    content = {"format": FORMAT, "epoch": epoch, "seeds": list(seeds), "states": list(states)}
    torch.save(content, folder / FILE)


def read(folder: Path, seeds: Sequence[int], like: State) -> tuple[int, list[State]]:
    """The epochs done and those seeds' states, which must fit the network that `like` is from."""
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
    return content["epoch"], states


def _shapes(state: State) -> dict[str, torch.Size]:
    return {name: tensor.shape for name, tensor in state.items() if name.startswith("network.")}
