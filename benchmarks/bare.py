"""The floor for a sweep: our trainer alone, a process for each core, recording nothing.

Run as `python -m benchmarks.bare SPEC HOME CORES`, where the spec is a grid over `lr`.
"""

import json
import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from functools import cache, partial
from pathlib import Path
from statistics import fmean

from depthsweep.trainers.data.dataset import Dataset
from depthsweep.trainers.data.store import DataStore
from depthsweep.trainers.interface import Context, Params
from depthsweep.trainers.sresnet import SResNetTrainer


@cache
def _load(home: str, name: str) -> Dataset:
    store = DataStore(Path(home))
    return store.load(store.fetch(name).fingerprint)


def train(home: str, name: str, params: Params) -> float:
    """Returns the seconds that the last epoch took."""
    data, trainer = _load(home, name), SResNetTrainer()
    context = Context(seeds=(0,), data=data)
    with closing(trainer.start(trainer.resolve(params, data.info), context)) as training:
        marks = [time.perf_counter()]
        while training.train_epoch():
            marks.append(time.perf_counter())
        training.finish()
    return marks[-1] - marks[-2]


def main() -> None:
    file, home, cores = sys.argv[1:]
    os.environ["OMP_NUM_THREADS"] = "1"
    spec = json.loads(Path(file).read_text())
    trials = [spec["parameters"] | {"lr": lr} for lr in spec["parameters"]["lr"]]
    with ProcessPoolExecutor(int(cores)) as pool:
        print(fmean(pool.map(partial(train, home, spec["dataset"]), trials)))


if __name__ == "__main__":
    main()
