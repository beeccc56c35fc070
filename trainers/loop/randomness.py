"""Random streams that belong to one replicate, whatever else the process has drawn."""

import random
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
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


class Generators:
    """Stand-ins for each of the process's generators that a network may draw from."""

    def __init__(self, device: torch.device, seed: int = 0) -> None:
        self.on_device = torch.Generator(device)
        self._host: _HostGenerators | None = None
        self._drawn: set[str] = set()
        self.seed(seed)

    def seed(self, seed: int) -> None:
        self._drawn, self._host, self._seed = set(self.drawn_on_host()), None, seed
        self.on_device.manual_seed(seed)

    @property
    def host(self) -> "_HostGenerators":
        """Made on demand, since the replay of a graph needs none."""
        if self._host is None:
            self._host = _HostGenerators(self._seed, self.on_device.device)
        return self._host

    def drawn_on_host(self) -> list[str]:
        """The names of those that a graph cannot draw from, and that were ever drawn from."""
        return sorted(self._drawn.union(self._host.drawn() if self._host else ()))


class _HostGenerators:
    """All three are Mersenne Twisters, but each turns the seed into a state in its own way."""

    def __init__(self, seed: int, device: torch.device) -> None:
        self._torch = None if device.type == "cpu" else torch.Generator().manual_seed(seed)
        self._python = random.Random(seed).getstate()
        self._numpy = np.random.MT19937(seed)
        self._at_first = self._states()

    def _states(self) -> dict[str, object]:
        of_numpy = self._numpy.state["state"]
        return {
            "torch's CPU generator": self._torch and self._torch.get_state().numpy().tobytes(),
            "Python's random": self._python,
            "numpy.random": (of_numpy["key"].tobytes(), of_numpy["pos"]),
        }

    def drawn(self) -> list[str]:
        return [name for name, state in self._states().items() if state != self._at_first[name]]

    @contextmanager
    def in_place_of_defaults(self) -> Iterator[None]:
        python, numpy = random.getstate(), np.random.get_bit_generator()  # type: ignore[attr-defined]
        random.setstate(self._python)
        np.random.set_bit_generator(self._numpy)  # type: ignore[attr-defined]
        try:
            with _in_place_of_default(self._torch) if self._torch else nullcontext():
                yield
        finally:
            self._python = random.getstate()
            random.setstate(python)
            np.random.set_bit_generator(numpy)  # type: ignore[attr-defined]


@contextmanager
def drawing_from(generators: Generators) -> Iterator[None]:
    """Every thread shares the default generators, so only one at a time may stand in for them."""
    host = generators.host
    with EXCLUSIVE, _in_place_of_default(generators.on_device), host.in_place_of_defaults():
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
