import itertools
import shutil

import pytest

from depthsweep.trainers.data.errors import DataError
from depthsweep.trainers.data.options import ReadOptions
from depthsweep.trainers.data.store import DataStore


@pytest.fixture
def store(tmp_path):
    return DataStore(tmp_path / "home")


@pytest.fixture
def add(store, tmp_path):
    """Write one file's content, or {path: content}, then register and load it."""
    serial = itertools.count()

    def add(files, **options):
        folder = tmp_path / str(next(serial))
        files = files if isinstance(files, dict) else {"data": files}
        for name, content in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        paths = [folder / top for top in dict.fromkeys(name.split("/")[0] for name in files)]
        try:
            return store.load(store.add(folder.name, paths, ReadOptions(**options)).fingerprint)
        finally:
            shutil.rmtree(folder)

    return add


@pytest.fixture
def refusal(add, tmp_path):
    """The message that the files are refused with, having checked that nothing was left."""

    def refusal(files, **options):
        before = set((tmp_path / "home/datasets").rglob("*"))
        with pytest.raises(DataError) as caught:
            add(files, **options)
        assert set((tmp_path / "home/datasets").rglob("*")) == before
        assert "\n" not in str(caught.value)
        return str(caught.value)

    return refusal
