import os
from pathlib import Path

import pytest

from depthsweep.sweeps.domain.errors import StorageError
from depthsweep.sweeps.storage.files import Storage
from tests.support.large_model import assert_streams


@pytest.fixture
def storage(tmp_path):
    return Storage(str(tmp_path), "sweep")


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in" / "state").write_bytes(b"first")
    return tmp_path / "in"


def test_a_folder_is_streamed_both_ways(storage, tmp_path):
    assert_streams(storage, tmp_path)


def test_a_failed_write_leaves_the_earlier_content(storage, folder):
    storage.write_folder("kept/a.zip", folder)
    before = storage.read("kept/a.zip")
    (folder / "vanished").symlink_to("nowhere")
    with pytest.raises(StorageError):
        storage.write_folder("kept/a.zip", folder)
    assert (storage.names("kept"), storage.read("kept/a.zip")) == (["kept/a.zip"], before)


def test_a_missing_or_damaged_archive_is_refused(storage, folder, tmp_path):
    storage.write_folder("whole.zip", folder)
    whole = storage.read("whole.zip")
    storage.write("cut.zip", whole[:-10])
    storage.write("changed.zip", whole.replace(b"first", b"frost"))
    for name in ("missing.zip", "cut.zip", "changed.zip"):
        assert not storage.read_folder(name, tmp_path / "out")
        assert storage.open_archive(name) is None


def test_a_file_is_synced_before_it_has_its_name_and_its_folders_after(
    tmp_path, folder, monkeypatch
):
    path, synced = Path(tmp_path, "sweeps", "sweep", "new", "a.zip"), []
    monkeypatch.setattr(os, "fsync", lambda fd: synced.append((os.fstat(fd).st_ino, path.exists())))
    storage = Storage(str(tmp_path), "sweep")
    storage.write_folder("new/a.zip", folder)
    folders = [(parent.stat().st_ino, True) for parent in path.parents[:4]]
    assert synced == [(path.stat().st_ino, False), *folders]
    storage.write("new/log", b"text", durable=False)
    assert (len(synced), storage.read("new/log")) == (5, b"text")
    storage.write("new/code", b"text")
    assert len(synced) == 7
