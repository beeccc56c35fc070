"""Who may remove a data set, when, and what becomes of its sweeps."""

import pytest

from depthsweep.service.client import ApiError
from depthsweep.service.config.settings import Settings
from depthsweep.service.home import serving
from depthsweep.service.home.backups.restoring import restore
from depthsweep.service.home.backups.writing import back_up
from depthsweep.service.submission import submission
from depthsweep.trainers.data.store import DataStore
from tests.support.images import register
from tests.support.stack import toy_spec


def spec(dataset="own"):
    return toy_spec(x=[0.1], epochs=1) | {"dataset": dataset}


def stored(home):
    return {path.stem for path in (home / "datasets").glob("[cs]*/*")}


def test_only_its_owner_or_an_admin_removes_a_set_and_its_earlier_images_go_too(lab):
    home = lab.settings.home
    owner, other = lab.member("member-a"), lab.member("member-b")
    for name, seed in ("own", 0), ("own", 1), ("second", 2):
        register(home, name, seed, owner="member-a")
        DataStore(home).contact_sheet(name)
    for client, name, status in (other, "own", 403), (lab.admin, "usps", 409), (owner, "no", 404):
        with pytest.raises(ApiError) as refusal:
            client.remove_dataset(name)
        assert refusal.value.status == status
    owner.remove_dataset("OWN")
    assert stored(home) == {DataStore(home).info("second").fingerprint}
    assert lab.cli("data", "rm", "second", "--url", lab.url).exit_code == 0
    assert stored(home) == set() and lab.http("admin").get("/datasets/own").status_code == 404


def test_images_that_another_name_or_its_sweep_has_stay(lab):
    home = lab.settings.home
    earlier = register(home, "theirs", 0)
    lab.admin.submit(spec("theirs"))
    current = register(home, "theirs", 1)
    register(home, "own", 0), register(home, "own", 1)
    lab.admin.remove_dataset("own")
    assert stored(home) == {earlier.fingerprint, current.fingerprint}


def test_a_set_stays_while_a_sweep_on_it_has_not_ended(lab):
    register(lab.settings.home, "own")
    sweep = lab.admin.pause(lab.admin.submit(spec()).id)
    register(lab.settings.home, "own", seed=1)
    command = "data", "rm", "own", "--home", lab.settings.home
    assert f"in use by sweep {sweep.id} (paused)" in lab.cli(*command).stderr
    assert len(stored(lab.settings.home)) == 2
    lab.admin.cancel(sweep.id)
    assert "cannot be extended, retried or replayed" in lab.cli(*command).stderr
    assert stored(lab.settings.home) == set()


def test_a_set_that_goes_while_a_sweep_is_submitted_queues_nothing(lab, monkeypatch):
    register(lab.settings.home, "own")
    with_data = submission.with_data

    def then_removed(*arguments):
        plan = with_data(*arguments)
        lab.admin.remove_dataset("own")
        return plan

    monkeypatch.setattr(submission, "with_data", then_removed)
    with pytest.raises(ApiError, match="'own' has been removed"):
        lab.admin.submit(spec())
    assert list(lab.admin.sweeps()) == []


def test_an_ended_sweep_keeps_its_results_and_trains_again_once_the_files_are_back(lab, tmp_path):
    home = lab.settings.home
    info = register(home, "own")
    id = lab.admin.submit(spec()).id
    lab.rig.run(id)
    model = lab.admin.model(id, 0)
    lab.admin.remove_dataset("own")

    assert lab.admin.model(id, 0) == model and info.fingerprint in lab.admin.report(id)
    for path in ("/", f"/ui/sweeps/{id}", f"/ui/sweeps/{id}/trials/0", f"/sweeps/{id}/best"):
        assert lab.http("admin").get(path).status_code == 200, path
    assert back_up(lab.settings, tmp_path / "backup.zip").missing == []
    restore(Settings(home=tmp_path / "restored"), tmp_path / "backup.zip")
    assert "finished" in lab.cli("show", id, "--home", tmp_path / "restored").stdout

    register(home, "own", seed=1)  # Other images under the name are no help.
    for attempt in (lambda: lab.admin.extend(id, seeds=2), lambda: lab.admin.retry(id)):
        with pytest.raises(ApiError, match="'own' has been removed, so this sweep cannot train"):
            attempt()
    assert "add the same files again" in lab.cli("replay", id, "--home", home).stderr
    register(home, "own")
    assert lab.admin.extend(id, seeds=2).state == "queued"


def test_the_command_needs_the_ledger_only_if_the_home_has_one(lab, tmp_path):
    register(home := tmp_path / "other", "own"), register(home, "second", seed=1)
    assert lab.cli("data", "rm", "own", "--home", home).exit_code == 0
    with serving.announced(home, "http://127.0.0.1:5000"):
        assert "DEPTHSWEEP_DATABASE_URL" in lab.cli("data", "rm", "second", "--home", home).stderr
    assert DataStore(home).names()[-1] == "second" and len(stored(home)) == 1


def test_the_command_leaves_a_service_alone_unless_told_and_says_where_it_looked(lab, tmp_path):
    register(home := tmp_path / "other", "own"), register(lab.settings.home, "own")
    with pytest.MonkeyPatch.context() as patch:  # The lab's commands have DEPTHSWEEP_URL too.
        patch.setenv("DEPTHSWEEP_HOME", str(home))
        removed, missing = (lab.cli("data", "rm", "own").stderr for _ in range(2))
    assert f"Removed own from the home {home}." in removed
    assert f"in the home {home}, no data set is named 'own'" in missing and "--url" in missing
    assert lab.cli("data", "rm", "own", "--home", tmp_path / "mistyped").exit_code == 2
    assert not (tmp_path / "mistyped").exists()
    said = lab.cli("data", "rm", "own", "--url", lab.url).stderr
    assert f"Removed own from the service at {lab.url}." in said
