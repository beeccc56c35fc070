"""What `POST /sweeps?copy=ID`, and so `rerun`, takes from the original."""

import shutil

import pytest

from depthsweep.service.client import ApiError
from depthsweep.sweeps.ledger import reading
from tests.support.images import register
from tests.support.projects import project

SECRET = "data-secret-4711"


def test_a_copy_runs_an_upload_that_the_service_has_dropped(lab, laptop):
    first = lab.member().submit(project(laptop, "print('loss=7')"))
    shutil.rmtree(lab.settings.home / "uploads")
    (laptop / "train.py").write_text("print('loss=8')")
    copy = lab.admin.rerun(first.id)
    assert (copy.code, copy.code.from_member, lab.loss(copy)) == (first.code, True, 7)
    both = {"copy": first.id, "code": first.code.hash}
    assert lab.http("admin").post("/sweeps", params=both, json=first.spec).status_code == 422


def test_secrets_carry_over_to_their_owners_copy_alone(lab, laptop, monkeypatch):
    spec = project(laptop, "", environment={"secrets": ["DATA_KEY", "HUB_KEY"]})
    with monkeypatch.context() as patch:
        patch.setenv("DATA_KEY", SECRET), patch.setenv("HUB_KEY", SECRET)
        first = lab.member().submit(spec)
    lab.member("member-b")
    for other in ("member-b", "admin"):
        answer = lab.http(other).post("/sweeps", params={"copy": first.id}, json=first.spec)
        asked = [error["field"] for error in answer.json()["errors"]]
        assert asked == ["environment.secrets.DATA_KEY", "environment.secrets.HUB_KEY"]
    monkeypatch.setenv("HUB_KEY", "a-newer-value")
    copy = lab.member().rerun(first.id)
    assert reading.secrets(lab.rig.db, copy.id) == {"DATA_KEY": SECRET, "HUB_KEY": "a-newer-value"}
    assert SECRET not in copy.model_dump_json()
    with pytest.raises(ApiError, match="DATA_KEY is not set"):
        lab.member("member-b").rerun(first.id, with_secrets=True)


def test_a_copy_says_what_has_become_of_its_data_set(lab):
    register(lab.settings.home, "own", seed=0)
    first = lab.admin.submit({"dataset": "own", "parameters": {"depth": [8]}})
    same = lab.admin.rerun(first.id)
    assert same.warnings == first.warnings
    register(lab.settings.home, "own", seed=1)
    other = lab.admin.rerun(first.id)
    assert f"'own' has been replaced since sweep {first.id} used it" in other.warnings[-1]
    for sweep in (first, same, other):
        lab.admin.cancel(sweep.id)
    lab.admin.remove_dataset("own")
    with pytest.raises(ApiError, match=f"'own' has been removed since sweep {first.id} used it"):
        lab.admin.rerun(first.id)
