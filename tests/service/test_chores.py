"""What is tidied away when a sweep ends."""

import os
import time

from depthsweep.service.supervisor import chores
from depthsweep.sweeps.storage.files import Storage
from depthsweep.trainers.data.store import DataStore
from tests.support.stack import toy_spec


def test_what_a_kill_left_is_removed_and_work_in_hand_is_not(rig, monkeypatch):
    monkeypatch.setattr(chores, "_LAST_WRITES_SECONDS", 0.0)
    ended, queued = rig.run(rig.submit(toy_spec())).id, rig.submit(toy_spec(x=1))
    home, two_days_ago = rig.settings.home, time.time() - 2 * 86_400
    with DataStore(home).scratch() as upload, DataStore(home).scratch() as abandoned:
        stale = [
            abandoned / "0",
            home / "datasets/copies/.old.part",
            home / f"sweeps/{ended}/logs/0.txt.0123abcd.part",
        ]
        old_but_wanted = [
            home / "datasets/copies/data.npz",
            home / f"sweeps/{queued}/logs/0.txt.0123abcd.part",
        ]
        fresh = [upload / "0", home / "datasets/copies/.new.part"]
        for path in stale + old_but_wanted + fresh:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch()
        for path in (*stale, *old_but_wanted, upload, abandoned):
            os.utime(path, (two_days_ago, two_days_ago))

        chores.remove_checkpoints(rig.settings, rig.db)
        assert [path for path in (*stale, abandoned) if path.exists()] == []
        assert all(path.exists() for path in old_but_wanted + fresh)
    assert Storage(rig.settings.storage_url, ended).names("logs") == ["logs/0.txt"]
