"""Random streams that belong to one replicate, whatever else the process has drawn."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum

import numpy as np
import torch

EXCLUSIVE = threading.RLock()
"""Held while a trial relies on what the whole process shares: the default generators, torch's
settings, and a GPU on which no other thread captures a graph or frees memory."""


class Purpose(IntEnum):
    WEIGHTS = 0
    ORDER = 1
    MASKS = 2


def derive_seed(seed: int, purpose: Purpose, epoch: int = 0) -> int:
    """Each epoch is seeded afresh, so a checkpoint needs no generator state."""
    sequence = np.random.SeedSequence(seed % 2**64, spawn_key=(int(purpose), epoch))
    return int(sequence.generate_state(1)[0])


@contextmanager
def drawing_from(generator: torch.Generator) -> Iterator[None]:
    """Stand in for the device's default generator, which is the one that `nn.Dropout` uses."""
    with EXCLUSIVE, _in_place_of_default(generator):
        yield


@contextmanager
def _in_place_of_default(generator: torch.Generator) -> Iterator[None]:
    if generator.device.type == "cuda":
        default = torch.cuda.default_generators[generator.device.index]
        shared = default.graphsafe_get_state()
        # This shares the state rather than copying it: a graph captured now keeps drawing from it.
        default.graphsafe_set_state(generator)
        try:
            yield
        finally:
            default.graphsafe_set_state(shared)
    else:
        saved = torch.get_rng_state()
        torch.set_rng_state(generator.get_state())
        try:
            yield
        finally:
            generator.set_state(torch.get_rng_state())
            torch.set_rng_state(saved)
