"""A kept model whose size shows in any process that holds it whole."""

import json
import tracemalloc
from unittest.mock import patch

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


def assert_streams(storage, scratch):
    source, target = scratch / "source", scratch / "target"
    source.mkdir()
    content = b"weights" * (SIZE // 7)
    (source / "state").write_bytes(content)
    with patch("depthsweep.sweeps.storage.files._CHUNK_BYTES", SIZE // 8):
        assert peak_bytes(lambda: storage.write_folder("large.zip", source)) < SIZE / 2
        assert peak_bytes(lambda: storage.read_folder("large.zip", target)) < SIZE / 2
        assert peak_bytes(lambda: storage.open_archive("large.zip").close()) < SIZE / 2
    assert (target / "state").read_bytes() == content


def peak_bytes(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
