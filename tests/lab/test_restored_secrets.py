"""Backups leave users' secrets out. A restored sweep waits for them, and can be given them."""

import io
import zipfile
from contextlib import closing

import pytest

from depthsweep.service.client import ApiError
from depthsweep.service.config.settings import Settings
from depthsweep.service.home.backups.restoring import restore
from depthsweep.sweeps.ledger import control, reading
from depthsweep.sweeps.ledger.driver_writer import Dismissed
from tests.support.rig import Rig

SECRET = "data-secret-4711"
SPEC = {
    "program": "train.py",
    "metric": "loss",
    "parameters": {"x": [1]},
    "environment": {"secrets": ["DATA_KEY"]},
}
SCRIPT = """
import os, pathlib
key = os.environ.get("DATA_KEY", "")
pathlib.Path("written.txt").write_text("an output")
print("using", key)
print(f"loss={len(key)}")
"""


@pytest.fixture
def submit(lab, laptop, monkeypatch):
    (laptop / "train.py").write_text(SCRIPT)

    def submit():
        with monkeypatch.context() as patch:
            patch.setenv("DATA_KEY", SECRET)
            return lab.member().submit(SPEC)

    return submit


def all_bytes(archive):
    """Of every file in a zip, and in the zips that it holds."""
    with zipfile.ZipFile(io.BytesIO(archive)) as opened:
        files = {name: opened.read(name) for name in opened.namelist()}
    return b"".join(all_bytes(v) if name.endswith(".zip") else v for name, v in files.items())


def test_a_backup_has_secrets_only_if_asked(lab, submit, tmp_path):
    finished, queued, deleted = lab.run(submit()), submit(), submit()
    lab.admin.delete(deleted.id)  # Its secret may linger in the ledger's free pages.
    plain, full, home = tmp_path / "plain.zip", tmp_path / "full.zip", lab.settings.home

    assert "leaves out the secrets of 2 sweeps" in lab.cli("backup", plain, "--home", home).stdout
    assert SECRET.encode() not in all_bytes(plain.read_bytes())
    said = lab.cli("restore", plain, "--home", tmp_path / "plain").stdout
    assert f"`depthsweep secrets {queued.id} --home " in said and finished.id not in said
    with closing((copy := Rig(tmp_path / "plain")).db):
        assert [copy.sweep(one.id).state for one in (finished, queued)] == ["finished", "paused"]
        assert "needs the secret DATA_KEY" in copy.sweep(queued.id).reason

    assert "leaves out" not in lab.cli("backup", full, "--with-secrets", "--home", home).stdout
    assert restore(Settings(home=tmp_path / "full"), full) == {}
    with closing((copy := Rig(tmp_path / "full")).db):
        assert reading.secrets(copy.db, queued.id) == {"DATA_KEY": SECRET}
        assert copy.sweep(queued.id).state == "queued"


def test_a_sweep_that_lacks_a_secret_runs_only_once_it_is_given_it(lab, submit, monkeypatch):
    sweep = submit()
    control.replace_secrets(lab.rig.db, sweep.id, {})
    with pytest.raises(Dismissed):
        lab.rig.driver(sweep.id)
    paused, cure = lab.admin.sweep(sweep.id), f"depthsweep secrets {sweep.id}"
    assert (paused.state, lab.rig.trials(sweep.id)) == ("paused", []) and cure in paused.reason
    assert cure in lab.http("member-a").get(f"/ui/sweeps/{sweep.id}").text
    assert cure in lab.cli("resume", sweep.id, user="member-a").stderr
    assert "export DATA_KEY first" in lab.cli("secrets", sweep.id, user="member-a").stderr

    monkeypatch.setenv("DATA_KEY", "another-key")
    assert "member-a's code would get your DATA_KEY" in lab.cli("secrets", sweep.id).stderr
    assert "depthsweep resume" in lab.cli("secrets", sweep.id, user="member-a").stdout
    monkeypatch.delenv("DATA_KEY")
    assert lab.admin.sweep(sweep.id).reason is None
    with lab.rig.db.writing() as connection:  # The dismissed driver's process would have ended.
        connection.exec_driver_sql("DELETE FROM leases")
    assert lab.loss(lab.member().resume(sweep.id)) == len("another-key")


def test_bad_secrets_are_refused_without_being_quoted(lab, submit):
    sweep, owner = submit(), lab.member()
    plain = owner.submit({"trainer": "toy", "parameters": {"x": 0.1}})
    for client, sweep_id, values, status, cause in [
        (lab.member("member-b"), sweep.id, {"DATA_KEY": "guess-4711"}, 403, "is member-a's"),
        (owner, sweep.id, {"LD_PRELOAD": "guess-4711"}, 422, "only secrets are DATA_KEY"),
        (owner, sweep.id, {"DATA_KEY": "guess"}, 422, "fewer than 8 characters"),
        (owner, sweep.id, {"DATA_KEY": ""}, 422, "needs a value for DATA_KEY"),
        (owner, sweep.id, {"DATA_KEY": ["guess-4711"]}, 422, "whose values are text"),
        (owner, plain.id, {}, 422, "has no secrets"),
    ]:
        with pytest.raises(ApiError, match=cause) as refused:
            client.give_secrets(sweep_id, values)
        assert refused.value.status == status and "guess" not in str(refused.value.problem)
    assert reading.secrets(lab.rig.db, sweep.id) == {"DATA_KEY": SECRET}
