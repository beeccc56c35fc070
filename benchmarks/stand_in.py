"""Data for timing. Random images of a named set's size and number need no download."""

import os
import tempfile
from pathlib import Path

import numpy as np

from depthsweep.trainers.data.dataset import DataInfo, Dataset, Split

SIZES = {"digits": (1438, 359, 8), "usps": (7291, 2007, 16), "mnist": (60000, 10000, 28)}
"""Training images, test images, and their side."""


def random_images(name: str) -> Dataset:
    train, test, side = SIZES[name]
    rng = np.random.default_rng(0)

    def split(count: int) -> Split:
        images = rng.integers(0, 256, (count, 1, side, side), dtype=np.uint8)
        return Split(images=images, labels=np.arange(count) % 10)

    info = DataInfo(
        name=f"{name}-sized-noise",
        shape=[1, side, side],
        classes=list("0123456789"),
        sizes={"train": train, "test": test},
        fingerprint=f"random {name}",
    )
    return Dataset(info=info, train=split(train), test=split(test))


def load(name: str) -> Dataset:
    """The real data set if DEPTHSWEEP_DATA_DIR has it, else random images."""
    if (data_dir := _folder_with(name)) is None:
        return random_images(name)
    from depthsweep.trainers.data.store import DataStore

    with tempfile.TemporaryDirectory() as home:
        store = DataStore(Path(home), data_dir)
        return store.load(store.fetch(name).fingerprint)


def keep_usps(home: Path) -> str:
    """Store USPS or its stand-in in a home, and return its name there."""
    from depthsweep.trainers.data.store import DataStore

    if data_dir := _folder_with("usps"):
        return DataStore(home, data_dir).fetch("usps").name
    data, file = random_images("usps"), home / "noise.npz"
    train, test = data.train, data.test
    np.savez(
        file, x_train=train.images, y_train=train.labels, x_test=test.images, y_test=test.labels
    )
    return DataStore(home).add(data.info.name, [file]).name


def _folder_with(name: str) -> Path | None:
    folder = os.environ.get("DEPTHSWEEP_DATA_DIR")
    return Path(folder).absolute() if folder and any(Path(folder, name).glob("*")) else None
