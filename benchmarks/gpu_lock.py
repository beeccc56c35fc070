"""How long each trial holds the lock that a GPU's packed trials share. This needs only torch.

It is the host's time that counts, so the simulated CUDA runtime serves as well as a GPU.
"""

import statistics
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from unittest.mock import patch

import numpy as np
import torch

from benchmarks import stand_in
from benchmarks.results import Row, spread, table
from depthsweep.trainers.data.dataset import Dataset
from depthsweep.trainers.interface import Context, Params, Training
from depthsweep.trainers.loop import randomness
from depthsweep.trainers.sresnet import SResNetTrainer

TRIALS = 32


class Stopwatch:
    """Stands in for the lock while trials run one at a time, and adds up the CPU time within it."""

    def __init__(self) -> None:
        self.seconds, self._depth = 0.0, 0

    def __enter__(self) -> None:
        if not self._depth:
            self.seconds -= time.process_time()
        self._depth += 1

    def __exit__(self, *_: object) -> None:
        self._depth -= 1
        if not self._depth:
            self.seconds += time.process_time()


def per_trial() -> list[Row]:
    if not torch.cuda.is_available():
        return [Row("The lock of a GPU's trials", "not measured: no CUDA device")]
    data, random = stand_in.load("usps"), np.random.default_rng(0)
    points = [
        {
            "depth": 54,
            "epochs": 2,
            "lr": 10 ** random.uniform(-3.5, -2),
            "p_s": random.uniform(0.5, 1),
            "p_h": random.uniform(0, 0.5),
            "weight_decay": 10 ** random.uniform(-5, -1),
        }
        for _ in range(TRIALS)
    ]
    # As in a pack, a neighbour keeps the process set up. It also does what a process does once.
    with closing(_start({"depth": 7}, data)) as neighbour:
        neighbour.train_epoch()
        first, second, *later = held = [_milliseconds(point, data) for point in points]
    subject = f"CPU time in the lock: {data.info.name}, depth 54, one seed"
    return [
        Row(f"{subject}, the first trial", spread([first], " ms")),
        Row("The second", spread([second], " ms")),
        Row("Each later one", spread(later, " ms"), target="30 ms"),
        Row(f"The mean of all {len(held)}", spread([statistics.mean(held)], " ms")),
    ]


def _start(point: Params, data: Dataset) -> Training:
    trainer = SResNetTrainer()
    return trainer.start(trainer.resolve(point, data.info), Context(seeds=(0,), data=data, gpus=1))


def _milliseconds(point: Params, data: Dataset) -> float:
    with _timed_lock() as stopwatch, closing(_start(point, data)) as trial:
        while trial.train_epoch():
            pass
        trial.finish()
    return 1000 * stopwatch.seconds


@contextmanager
def _timed_lock() -> Iterator[Stopwatch]:
    lock, stopwatch = randomness.EXCLUSIVE, Stopwatch()
    ours = [module for name, module in sys.modules.items() if name.startswith("depthsweep.")]
    with lock, ExitStack() as patches:
        for module in ours:
            if vars(module).get("EXCLUSIVE") is lock:
                patches.enter_context(patch.object(module, "EXCLUSIVE", stopwatch))
        yield stopwatch


if __name__ == "__main__":
    print(table(per_trial()))
