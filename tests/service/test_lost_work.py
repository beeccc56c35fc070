"""A pause, a lost slot or a full disk costs no script its training, and none shows another's."""

import errno
import os
import shutil
import tempfile
import time
import zipfile
from contextlib import contextmanager
from pathlib import Path

import pytest
import sqlalchemy as sa

from depthsweep.service.supervisor import chores
from depthsweep.sweeps.domain.jobs import JobId
from depthsweep.sweeps.driver import conductor
from depthsweep.sweeps.ledger import control, outbox, reading, schema
from depthsweep.sweeps.storage import files as storage_files
from depthsweep.sweeps.storage import outputs, set_aside
from depthsweep.sweeps.storage.files import Storage
from tests.support.projects import project
from tests.support.script_rig import log_of, plan, submitted
from tests.support.stack import toy_spec

JOB = JobId(0, 0)
SCRIPT = """
    import os, sys, time
    from pathlib import Path
    outside, x = Path({outside!r}), sys.argv[1]
    (outside / "starts" / str(os.getpid())).touch()
    start = len(os.listdir(outside / "starts"))
    for epoch in range(1, 5):
        if {writes}:
            Path("weights").write_text(str(epoch))
        print(f"epoch={{epoch}} loss={{10 * start + epoch}}", flush=True)
        while epoch == 2 and not (outside / "gate").exists():
            time.sleep(0.01)
    Path(os.environ["DEPTHSWEEP_MODEL_DIR"], "model.txt").write_text("trained")
"""
"""It cannot resume, and each of its starts gives other values."""


@pytest.fixture(autouse=True)
def temporary(tmp_path, monkeypatch):
    (folder := tmp_path / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    monkeypatch.setattr(conductor, "_NOTE_SECONDS", 0)
    return folder


@contextmanager
def halfway(rig, tmp_path, *, writes=False):
    """Gives the driver of a sweep whose script waits, after two epochs, for the file `gate`."""
    (tmp_path / "starts").mkdir()
    spec = project(tmp_path / "project", SCRIPT.format(outside=str(tmp_path), writes=writes))
    with submitted(rig, plan(rig, spec.read_bytes(), spec.parent)) as sweep_id:
        driver = rig.driver(sweep_id)
        while not rig.trials(sweep_id) or rig.trials(sweep_id)[0].epochs_done < 2:
            driver.round()
        yield driver


def losses(rig, sweep_id):
    return [epoch.metrics["loss"][0] for epoch in reading.epochs(rig.db, sweep_id)]


def model_of(rig, sweep_id):
    (trial,) = rig.trials(sweep_id)
    with Storage(rig.settings.storage_url, sweep_id).open_archive(trial.model) as file:
        return zipfile.ZipFile(file).read("model.txt")


@contextmanager
def no_room_for(*folders):
    def replacing(path, **keys):
        if any(folder in path.parts for folder in folders):
            raise OSError(errno.ENOSPC, "No space left on device")
        return real(path, **keys)

    real = storage_files.replacing
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(storage_files, "replacing", replacing)
        yield


@pytest.mark.parametrize("writes", [False, True])
def test_a_pause_lets_a_script_that_cannot_resume_finish_and_says_so(rig, tmp_path, writes):
    with halfway(rig, tmp_path, writes=writes) as driver:
        control.pause(rig.db, sweep_id := driver.sweep_id, "a cause")
        driver.conductor.poll()
        assert rig.sweep(sweep_id).reason == (
            "a cause; waiting for trial 0 to finish, since it may not be able to resume; "
            f"`depthsweep pause {sweep_id} --now` stops at once"
        )
        (tmp_path / "gate").touch()
        driver.finish()
    sweep = rig.sweep(sweep_id)
    assert (sweep.state, sweep.reason, sweep.counts["complete"]) == ("paused", "a cause", 1)
    assert losses(rig, sweep_id) == [11, 12, 13, 14]


@pytest.mark.parametrize("writes", [False, True])
def test_after_a_pause_now_the_next_attempt_shows_only_its_own_epochs(rig, tmp_path, writes):
    with halfway(rig, tmp_path, writes=writes) as driver:
        control.pause(rig.db, sweep_id := driver.sweep_id)
        control.pause(rig.db, sweep_id, now=True)
        driver.finish()
        assert (rig.sweep(sweep_id).state, losses(rig, sweep_id)) == ("paused", [11, 12])
        outbox.mark_trial(rig.db, sweep_id, 0, mirrored_seeds=1, mirrored_epochs=2)

        (tmp_path / "gate").touch()
        control.resume(rig.db, sweep_id)
        driver = rig.driver(sweep_id).rounds(1)
        (trial,) = rig.trials(sweep_id)
        assert (trial.epochs_done, trial.metrics, losses(rig, sweep_id)) == (0, {}, [])
        with rig.db.reading() as connection:  # So the mirror replaces the trial's run.
            assert connection.scalar(sa.select(schema.trials.c.mirrored_seeds)) == outbox.OUTDATED
        driver.finish()
    start = len(list((tmp_path / "starts").iterdir()))
    assert losses(rig, sweep_id) == [10 * start + epoch for epoch in range(1, 5)]


def test_a_job_that_keeps_dying_at_one_epoch_fails_though_it_starts_over_each_time(rig):
    driver = rig.driver(sweep_id := rig.submit(toy_spec(epochs=9)), checkpoint_seconds=1e9)
    for _ in range(conductor.CRASHES_TO_FAIL):
        driver.round()
        while rig.trials(sweep_id)[0].epochs_done < 3:
            driver.round()
        driver.runners.pop(JOB).close()
        driver.conductor.crashed(JOB, "killed")
    assert rig.trials(sweep_id)[0].state == "failed"


def test_a_script_that_has_waited_to_start_is_not_taken_for_one_with_nothing_to_lose(rig, tmp_path):
    spec = project(tmp_path / "project", "import time; time.sleep(600)", shared=["data"], seeds=2)
    with submitted(rig, plan(rig, spec.read_bytes(), spec.parent)) as sweep_id:
        driver = rig.driver(sweep_id).start_jobs()
        first, second = driver.runners.values()
        assert first._start()._site.wait_for_shared_folders() is None
        waiting = second.step()
        assert waiting.preparing
        first.close()
        for report in (waiting, second.step()):
            assert driver.conductor.reported(JobId(0, 1), report)
        control.pause(rig.db, sweep_id)
        assert driver.conductor.poll().signals[JobId(0, 1)] == "yield"
        driver.die()


@pytest.mark.parametrize("full", ["models", "outputs", "checkpoints"])
def test_a_script_is_trained_once_though_its_files_do_not_fit(rig, tmp_path, temporary, full):
    with halfway(rig, tmp_path, writes=True) as driver:
        with no_room_for(full, "models"):
            (tmp_path / "gate").touch()
            sweep = rig.sweep(sweep_id := driver.finish().sweep_id)
            assert (sweep.state, "No space left" in sweep.reason) == ("paused", True)
            control.resume(rig.db, sweep_id)
            assert rig.run(sweep_id).state == "paused"
        control.resume(rig.db, sweep_id)
        assert rig.run(sweep_id).state == "finished"
    (trial,) = rig.trials(sweep_id)
    assert (trial.metrics, trial.reason) == ({"loss": [14]}, None)
    assert (losses(rig, sweep_id), model_of(rig, sweep_id)) == ([11, 12, 13, 14], b"trained")
    assert outputs.read(Storage(rig.settings.storage_url, sweep_id), JOB).files == {"weights": 1}
    assert log_of(rig, sweep_id).count("starting on") == 1
    assert not list(temporary.rglob("model.txt"))


@contextmanager
def set_aside_for_want_of_room(rig, tmp_path):
    with halfway(rig, tmp_path) as driver:
        with no_room_for("models"):
            (tmp_path / "gate").touch()
            driver.finish()
        control.resume(rig.db, driver.sweep_id)
        yield driver.sweep_id


def test_a_finished_scripts_files_need_no_room_on_their_node(rig, tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with halfway(rig, tmp_path, writes=True) as driver:
        monkeypatch.setattr(shutil, "copy2", full)
        (tmp_path / "gate").touch()
        driver.finish()
    assert model_of(rig, driver.sweep_id) == b"trained"
    assert losses(rig, driver.sweep_id) == [11, 12, 13, 14]


@pytest.mark.parametrize("lost_twice", [False, True])
def test_a_result_outlives_its_lost_files_and_the_winner_is_trained_once_more_for_them(
    rig, tmp_path, temporary, lost_twice
):
    def lose_the_files():
        shutil.rmtree(*temporary.glob("depthsweep-unstored-*"))

    with set_aside_for_want_of_room(rig, tmp_path) as sweep_id:
        lose_the_files()
        with no_room_for("models"):
            assert rig.run(sweep_id).state == "paused"
        if lost_twice:
            lose_the_files()
        control.resume(rig.db, sweep_id)
        assert rig.run(sweep_id).state == "finished"
    (trial,) = rig.trials(sweep_id)
    assert (trial.state, trial.metrics) == ("complete", {"loss": [14]})
    assert "no longer has them" in trial.reason
    assert len(list((tmp_path / "starts").iterdir())) == 2
    assert rig.replicates(sweep_id)[0].unstored is None
    if lost_twice:
        assert "no longer has them" in trial.details["retrained"]["failure"]
    else:
        assert model_of(rig, sweep_id) == b"trained"


def test_a_model_that_was_stored_unheard_is_found_again(rig, tmp_path, temporary, monkeypatch):
    with set_aside_for_want_of_room(rig, tmp_path) as sweep_id:
        driver = rig.driver(sweep_id).start_jobs()
        assert driver.runners[JOB].step().model
        driver.die()
        rig.run(sweep_id)
    assert model_of(rig, sweep_id) == b"trained"
    monkeypatch.setattr(chores, "_LAST_WRITES_SECONDS", -1)
    chores.remove_checkpoints(rig.settings, rig.db)
    assert not list(temporary.glob("depthsweep-unstored-*"))


def test_a_node_removes_only_what_has_been_set_aside_for_a_month(temporary):
    old, new = (set_aside.keep(Path(tempfile.mkdtemp()), "sweep") for _ in range(2))
    os.utime(old, (0, time.time() - 31 * 86_400))
    set_aside.remove_forgotten()
    assert [str(path) for path in temporary.iterdir()] == [new]
