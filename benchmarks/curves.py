"""Real learning curves over a whole grid, so that searches of it can be replayed for nothing.

`python -m benchmarks.curves` trains every point again and rewrites curves.csv, in about ten
minutes of one core. The file holds each epoch's validation error, in percent, and no test error.
"""

import csv
import itertools
import tempfile
from contextlib import closing
from pathlib import Path

from depthsweep.trainers.data.store import DataStore
from depthsweep.trainers.interface import Context
from depthsweep.trainers.sresnet import SResNetTrainer

FILE = Path(__file__).with_suffix(".csv")
GRID: dict[str, list[float]] = {
    "lr": [0.0001, 0.0003, 0.001, 0.003, 0.01, 0.03, 0.1],
    "depth": [6, 8, 12],
    "width": [4, 8, 16],
    "p_h": [0.0, 0.3, 0.6],
    "batch_size": [64, 128],
}
FIXED = {"fc_units": 64, "epochs": 12}
VALIDATION = 0.3
"""More than the default, whose 144 images would leave most good points tied."""

Curves = dict[tuple[float, ...], list[float]]
"""By the point's values, in the order of `GRID`."""


def read() -> Curves:
    with FILE.open(newline="") as file:
        rows = [list(map(float, row)) for row in itertools.islice(csv.reader(file), 1, None)]
    return {tuple(row[: len(GRID)]): row[len(GRID) :] for row in rows}


def record() -> None:
    with tempfile.TemporaryDirectory() as folder:
        store = DataStore(Path(folder), None)
        data = store.load(store.fetch("digits").fingerprint)
    trainer = SResNetTrainer()
    context = Context(seeds=(0,), data=data, validation=VALIDATION)
    rows = [[*GRID, *(f"epoch_{n + 1}" for n in range(FIXED["epochs"]))]]
    for point in itertools.product(*GRID.values()):
        params = trainer.resolve(dict(zip(GRID, point, strict=True)) | FIXED, data.info)
        with closing(trainer.start(params, context)) as training:
            errors = [f"{epoch['val_error'][0]:.2f}" for epoch in iter(training.train_epoch, None)]
        rows.append([*map(str, point), *errors])
        print(*rows[-1], flush=True)
    with FILE.open("w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows(rows)


if __name__ == "__main__":
    record()
