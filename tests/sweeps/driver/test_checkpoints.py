"""A worker that outlives its node loses its folder, and must not store what is left of it."""

import shutil
from types import SimpleNamespace

import pytest

from depthsweep.sweeps.domain.errors import StorageError
from depthsweep.sweeps.domain.jobs import JobId
from depthsweep.sweeps.driver.checkpoints import Checkpoints, Position
from depthsweep.sweeps.storage.files import Storage

WHOLE = SimpleNamespace(
    save=lambda folder: (folder / "weights").touch(), restore=lambda folder: None
)


@pytest.fixture
def saved(tmp_path):
    (scratch := tmp_path / "job").mkdir()
    storage = Storage(str(tmp_path), "sweep")
    checkpoints = Checkpoints(storage, JobId(0, 0), scratch / "checkpoint")
    checkpoints.save(WHOLE, Position(epoch=1))
    return checkpoints, storage, scratch


@pytest.mark.parametrize("when", ["before", "while the trainer saves", "while it is stored"])
def test_no_checkpoint_is_stored_from_a_folder_that_was_removed(saved, monkeypatch, when):
    checkpoints, storage, scratch = saved

    def save(folder):
        if when == "while the trainer saves":
            shutil.rmtree(scratch)
        folder.mkdir(parents=True, exist_ok=True)

    def write_folder(name, folder, real=storage.write_folder):
        if when == "while it is stored":
            shutil.rmtree(scratch)
        real(name, folder)

    monkeypatch.setattr(storage, "write_folder", write_folder)
    if when == "before":
        shutil.rmtree(scratch)
    with pytest.raises((StorageError, FileNotFoundError)):
        checkpoints.save(SimpleNamespace(save=save), Position(epoch=2))
    assert storage.names("checkpoints/0/0") == ["checkpoints/0/0/00000001.zip"]


def test_an_empty_checkpoint_gives_way_to_the_one_before(saved, tmp_path):
    checkpoints, storage, _ = saved
    (tmp_path / "empty").mkdir()
    storage.write_folder(empty := "checkpoints/0/0/00000002.zip", tmp_path / "empty")
    assert checkpoints.restore(WHOLE) == (Position(epoch=1), [empty])
