"""A kept model whose size shows in any process that holds it whole."""

import json
import tracemalloc

from depthsweep.sweeps.storage.files import Storage
from depthsweep.trainers.model import files

SIZE = 32 * 2**20


def store_large_model(storage_url, sweep, scratch):
    """In place of the best trial's. Its weights cannot be loaded."""
    folder = scratch / "large"
    folder.mkdir()
    config = {"format": 1, "trainer": "toy", "shape": [1, 2, 2], "classes": ["a", "b"]}
    config |= {"params": {}, "preprocessing": {}, "dataset": {}}
    (folder / files.CONFIG).write_text(json.dumps(config))
    (folder / files.WEIGHTS).write_bytes(bytes(SIZE))
    storage = Storage(storage_url, sweep.id)
    storage.write_folder(sweep.best.model, folder)
    return storage


def peak_bytes(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
