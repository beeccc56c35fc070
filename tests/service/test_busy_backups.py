"""A backup is of one moment, whatever happens while it runs, and even a kill leaves nothing."""

import shutil
import signal
import subprocess
import sys
import time
import zipfile
from contextlib import closing

import pytest

from depthsweep.service.config.settings import Settings
from depthsweep.service.home.backups import hold, restoring, unnamed_files
from depthsweep.service.home.backups.restoring import restore
from depthsweep.service.home.backups.writing import back_up
from depthsweep.service.home.file_tree import FileTree
from depthsweep.service.home.ledger import kept_models, open_ledger
from depthsweep.sweeps.domain.errors import Conflict, StorageError
from depthsweep.sweeps.ledger import control, leases, outbox
from depthsweep.sweeps.mirror import result_files
from depthsweep.sweeps.storage import held_files
from depthsweep.sweeps.storage.files import Storage
from tests.support.backups import PBT, assert_pbt_survives_a_slow_backup, back_up_while, restored
from tests.support.mirror import orders_for
from tests.support.rig import Rig, files
from tests.support.stack import toy_spec

KILLED_BACKUP = """
import os, signal, sys
from pathlib import Path
from depthsweep.service.config.settings import Settings
from depthsweep.service.home.backups import writing

writing.needed_files = lambda ledger: os.kill(os.getpid(), signal.SIGKILL)
writing.back_up(Settings(home=sys.argv[1]), Path(sys.argv[2]))
"""


def held_folder(rig):
    return rig.settings.home / "sweeps" / held_files.FOLDER


# These are in the first generation, at its end, and just after its forks were made.
@pytest.mark.parametrize(("rounds", "before"), [(4, "files"), (6, "download"), (7, "files")])
def test_pbt_goes_on_from_a_backup_that_took_longer_than_the_sweep(rig, tmp_path, rounds, before):
    assert_pbt_survives_a_slow_backup(rig, tmp_path / "backup.zip", rounds, before)


def test_it_holds_the_checkpoints_of_the_forks_that_its_ledger_has(rig, tmp_path):
    driver = rig.driver(sweep_id := rig.submit(PBT), slots=1).rounds(1)

    def fork():
        while len(rig.trials(sweep_id)) < 5:
            driver.round()

    back_up_while(rig, tmp_path / "early.zip", fork)
    with zipfile.ZipFile(tmp_path / "early.zip") as archive:
        assert not [name for name in archive.namelist() if "inherited" in name]
    driver.die()
    (inherited,) = [path for path in files(rig, sweep_id, "checkpoints") if "inherit" in path.name]
    inherited.unlink()
    missing = back_up(rig.settings, tmp_path / "late.zip").missing
    assert missing == [str(inherited.relative_to(rig.settings.home))]


def test_models_and_outputs_that_are_dropped_meanwhile_are_in_it(toy, tmp_path):
    rig = Rig(tmp_path / "home", storage=str(tmp_path / "storage"))
    sweep_id = rig.submit(toy_spec(x=[0.9, 0.6, 0.3], epochs=1, top={"keep_models": 1}))
    driver, storage = (
        rig.driver(sweep_id, slots=1).rounds(1),
        Storage(rig.settings.storage_url, sweep_id),
    )
    storage.write("outputs/0.zip", b"kept")
    (model,) = kept_models(rig.db)

    def go_on():
        driver.finish()
        storage.remove("outputs/0.zip")

    back_up_while(rig, tmp_path / "backup.zip", go_on)
    assert model not in kept_models(rig.db)
    rig.db.close()
    with zipfile.ZipFile(tmp_path / "backup.zip") as archive:
        assert {model, f"sweeps/{sweep_id}/outputs/0.zip"} <= set(archive.namelist())


def test_a_file_that_is_replaced_is_copied_as_it_was_and_held_only_once(rig, tmp_path):
    """A checkpoint keeps its name when it is saved again in the middle of the next epoch."""
    sweep_id = rig.submit(PBT)
    rig.driver(sweep_id, slots=1).rounds(1).die()
    name, storage = (
        rig.replicates(sweep_id)[0].checkpoint,
        Storage(str(rig.settings.home), sweep_id),
    )
    original = storage.read(name)

    def save_again():
        time.sleep(0.02)  # A file system's clock moves in steps.
        for content in (b"later", b"later still"):
            storage.write(name, content)
            storage.write("checkpoints/0/0/00000002.zip", content)
        assert [path.name for path in held_folder(rig).rglob("*.zip")] == ["00000001.zip"]

    back_up_while(rig, tmp_path / "backup.zip", save_again)
    with zipfile.ZipFile(tmp_path / "backup.zip") as archive:
        saved = {n: archive.read(n) for n in archive.namelist() if "/checkpoints/" in n}
    assert saved == {f"sweeps/{sweep_id}/{name}": original}


def test_a_deleted_sweep_keeps_its_artifacts_until_the_backup_has_them(rig, tmp_path):
    sweep_id = rig.run(rig.submit(toy_spec(x=0.1))).id
    (folder := rig.settings.home / "mlartifacts" / sweep_id).mkdir(parents=True)
    (folder / "spec.json").write_text("{}")

    def clean_up():
        (deleted,) = outbox.unmirrored_sweeps(rig.db)
        result_files.update(orders_for(rig, "unused"), deleted)

    back_up_while(rig, tmp_path / "b.zip", lambda: (control.delete(rig.db, sweep_id), clean_up()))
    with zipfile.ZipFile(tmp_path / "b.zip") as archive:
        assert f"mlartifacts/{sweep_id}/spec.json" in archive.namelist()
    clean_up()
    assert not folder.exists()


def test_a_backup_that_loses_its_hold_fails_unless_nothing_has_changed(rig, tmp_path):
    driver = rig.driver(rig.submit(PBT)).rounds(2)

    def lose_it():
        shutil.rmtree(held_folder(rig))

    back_up_while(rig, tmp_path / "calm.zip", lose_it)
    with pytest.raises(StorageError, match="files were not held"):
        back_up_while(rig, tmp_path / "busy.zip", lambda: (lose_it(), driver.round()), "download")
    assert [path.name for path in tmp_path.glob("*.zip*")] == ["calm.zip"]
    driver.die()


def test_the_hold_of_a_live_backup_is_left_alone(rig, tmp_path, monkeypatch):
    monkeypatch.setattr(hold, "_WAIT_SECONDS", 0)

    def interfere():
        hold.release_abandoned(rig.db, rig.settings.storage_url)
        with pytest.raises(Conflict, match="another backup"):
            back_up(rig.settings, tmp_path / "second.zip")
        assert held_folder(rig).exists()

    back_up_while(rig, tmp_path / "first.zip", interfere)
    assert not held_folder(rig).exists() and not leases.held(rig.db)


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere the draft has a name")
def test_a_killed_backup_leaves_no_copy_and_no_hold(rig, tmp_path):
    driver = rig.driver(rig.submit(PBT)).rounds(2)
    (target := tmp_path / "backups").mkdir()
    command = [sys.executable, "-c", KILLED_BACKUP, rig.settings.home, target / "backup.zip"]
    assert subprocess.run(command).returncode == -signal.SIGKILL
    assert list(target.iterdir()) == []
    driver.finish()
    assert list(held_folder(rig).rglob("*.zip"))

    hold.release_abandoned(rig.db, rig.settings.storage_url)
    assert not held_folder(rig).exists() and not leases.held(rig.db)


def test_a_draft_that_needs_a_name_is_in_plain_sight_and_replaced(rig, tmp_path, monkeypatch):
    monkeypatch.setattr(unnamed_files, "_open_unnamed", lambda folder: None)
    (partial := tmp_path / "backup.zip.partial").write_text("of a killed backup")
    back_up_while(rig, tmp_path / "backup.zip", lambda: partial.stat())
    assert sorted(path.name for path in tmp_path.iterdir()) == ["backup.zip", "home"]
    assert (tmp_path / "backup.zip").stat().st_mode & 0o777 == 0o600
    restored(tmp_path / "backup.zip").db.close()


@pytest.mark.parametrize("step", ["_reading", "_copy_ledger", "_finish"])
def test_a_killed_restore_is_not_served_and_can_be_run_again(rig, tmp_path, monkeypatch, step):
    sweep_id, file = rig.run(rig.submit(toy_spec(x=0.1))).id, tmp_path / "backup.zip"
    back_up(rig.settings, file)
    settings = Settings(home=tmp_path / "new", storage=str(tmp_path / "storage"))
    real = getattr(restoring, step)

    def die_once_begun(*arguments):
        if settings.home.exists():
            raise SystemExit
        return real(*arguments)

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(restoring, step, die_once_begun)
        patch.setattr(restoring, "_undo", lambda *_: None)  # A killed process undoes nothing.
        restore(settings, file)

    with pytest.raises(Conflict, match="run the same `depthsweep restore` again"):
        open_ledger(settings)
    with pytest.raises(Conflict, match="with the same archive, database and storage"):
        restore(Settings(home=settings.home), file)
    restore(settings, file)
    assert [path.name for path in settings.home.iterdir()] == ["ledger.db"]
    with closing(open_ledger(settings)) as db:
        assert kept_models(db) == {f"sweeps/{sweep_id}/models/0.zip"}
        assert kept_models(db) <= FileTree(settings.storage_url).files("sweeps")
