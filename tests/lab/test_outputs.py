"""An uploaded job's winner and its files, from a laptop."""

import json
import re
from html import unescape

import pytest

from depthsweep.service.client import ApiError
from tests.support.projects import project

NAME = 'ré <i>"&?#%2F.html'
SCRIPT = f"""
    import os, sys
    x = sys.argv[1][4:]
    open({NAME!r}, "w").write(x)
    open(os.environ["DEPTHSWEEP_MODEL_DIR"] + "/weights", "w").write(x)
    print(f"loss={{x}}")
"""


@pytest.fixture
def sweep_id(lab, laptop):
    spec = project(laptop, SCRIPT, parameters={"x": [2, 1]}, keep_models=1)
    return lab.run(lab.member().submit(spec)).id


def test_the_winner_is_fetched_and_replayed(lab, laptop, sweep_id):
    winner = json.loads(lab.cli("best", sweep_id, "--json", "-o", "won", user="member-a").stdout)
    assert (winner["params"], winner["value"], winner["folder"]) == ({"x": 1}, 1, None)
    assert [(laptop / "won" / name).read_text() for name in (NAME, "model/weights")] == ["1", "1"]
    (laptop / "train.py").unlink()
    assert lab.cli("replay", sweep_id, user="member-a").stdout.endswith("\nloss=1.0\n")
    assert "--home names another" in lab.cli("best", "abc").stderr


def test_others_replay_a_members_code_only_if_they_trust_it(lab, sweep_id, monkeypatch):
    lab.member("member-b")
    rerun_id = lab.run(lab.admin.rerun(sweep_id)).id
    for refused in (
        lab.cli("replay", sweep_id),
        lab.cli("replay", rerun_id),
        lab.cli("replay", sweep_id, user="member-b"),
        lab.cli("replay", sweep_id, "--home", str(lab.settings.home)),
    ):
        assert "DEPTHSWEEP_TRUST_MEMBERS=true" in refused.stderr
        assert "loss=" not in refused.stdout
    monkeypatch.setenv("DEPTHSWEEP_TRUST_MEMBERS", "true")
    assert lab.cli("replay", sweep_id).stdout.endswith("\nloss=1.0\n")


def test_the_trials_page_links_each_file_or_says_why_it_is_gone(lab, sweep_id):
    http = lab.http("member-a")
    gone, kept = (http.get(f"/ui/sweeps/{sweep_id}/trials/{number}").text for number in (0, 1))
    assert "Dropped: the trial has been outside the best 1" in gone and "?file=" not in gone
    assert "<i>" not in gone + kept
    file = http.get(unescape(re.search(r'href="([^"]*\?file=[^"]*)"', kept)[1]))
    assert (file.text, file.headers["Content-Type"]) == ("1", "application/octet-stream")
    assert file.headers["Content-Disposition"].startswith("attachment; filename*=UTF-8''r%C3%A9")
    path = f"/sweeps/{sweep_id}/trials"
    assert "were dropped" in http.get(f"{path}/0/outputs/0").json()["detail"]
    assert http.get(f"{path}/1/outputs/0", params={"file": "../code.zip"}).status_code == 404


def test_only_the_owner_and_admins_read_outputs(lab, laptop, sweep_id):
    assert [list(run.files) for run in lab.admin.outputs(sweep_id)] == [[NAME]]
    other = lab.member("member-b")
    assert other.best(sweep_id).trial == 1
    for ask in (
        lambda: other.outputs(sweep_id),
        lambda: other.outputs(sweep_id, 1),
        lambda: other.download_outputs(sweep_id, 1, laptop / "taken"),
    ):
        with pytest.raises(ApiError, match="only they or an admin read its outputs"):
            ask()
    page = lab.http("member-b").get(f"/ui/sweeps/{sweep_id}/trials/1").text
    assert "Only member-a and admins can see" in page and "%2F.html" not in page
