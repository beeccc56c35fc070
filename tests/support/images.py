"""Small data sets of noise, registered without the process that an upload takes."""

import io

import numpy as np

from depthsweep.trainers.data.store import DataStore


def noise(seed):
    """The bytes of an `.npz` file."""
    images = np.random.default_rng(seed).integers(0, 255, (40, 8, 8), dtype=np.uint8)
    np.savez(file := io.BytesIO(), images=images, labels=np.arange(40) % 2)
    return file.getvalue()


def register(home, name, seed=0, owner="admin"):
    store = DataStore(home)
    with store.scratch() as folder:
        (path := folder / "noise.npz").write_bytes(noise(seed))
        return store.add(name, [path], replace=True, owner=owner)
