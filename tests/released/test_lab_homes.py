"""The homes that 36efc95 wrote open whole, and their paused sweeps finish with the same trials.

Everything is read through the API, so these tests hold whatever the ledger's tables become.
"""

import hashlib
import sqlite3
from contextlib import chdir, closing, contextmanager, nullcontext

import pytest
from fastapi.testclient import TestClient

from depthsweep.service.api.deps import Service
from depthsweep.service.config.settings import Settings
from depthsweep.service.home.backups.restoring import restore
from depthsweep.service.runtime.app import create_app
from depthsweep.service.supervisor.supervisor import Supervisor
from depthsweep.sweeps.driver.messages import CODE_ARCHIVE
from depthsweep.sweeps.mirror.store import missing_artifacts
from depthsweep.sweeps.storage.files import Storage
from tests.released.homes import LAB_RELEASE, assert_kept, unpack
from tests.support.rig import Rig

STUDIES = ["pbt", "race", "race in its rerun", "versus", "versus in its reruns", "confirm"]
STUDIES += ["folds", "auto", "steered"]
SCRIPTS = ["script", "script pbt", "upload"]

pytestmark = pytest.mark.usefixtures("toy")


class OpenedHome:
    def __init__(self, home, recorded, database_url=None):
        self.recorded, token = recorded, recorded["tokens"]["admin"]
        self.rig = Rig(home, database_url=database_url, token=token, allow_code=True)
        settings, db = self.rig.settings, self.rig.db
        # The supervisor is never started, so a sweep runs only when a test drives it.
        app = create_app(Service(settings, db, Supervisor(settings, db)))
        self.http = TestClient(app, "http://127.0.0.1", headers=bearer(token))

    def id_of(self, name):
        return self.recorded["sweeps"][name]["sweep"]["id"]

    def answers(self, name):
        def get(path):
            return self.http.get(f"/sweeps/{self.id_of(name)}{path}").raise_for_status()

        trials = get("/trials?limit=200").json()["items"]
        paths = [f"/trials/{trial['number']}" for trial in trials]
        kept = [path for path, trial in zip(paths, trials, strict=True) if trial["has_model"]]
        return {
            "sweep": get("").json(),
            "trials": trials,
            "replicates": [get(f"{path}/replicates").json()["items"] for path in paths],
            "histories": [get(f"{path}/history").json()["items"] for path in paths],
            "ranking": get("/ranking").json(),
            "models": {p: hashlib.sha256(get(f"{p}/model").content).hexdigest() for p in kept},
        }

    def finish(self, name):
        """With one slot, as the release had."""
        sweep_id, settings = self.id_of(name), self.rig.settings
        self.http.post(f"/sweeps/{sweep_id}/resume").raise_for_status()
        place = settings.home.with_name("unpacked") / sweep_id
        has_code = Storage(settings.storage_url, sweep_id).read_folder(CODE_ARCHIVE, place)
        with chdir(place) if has_code else nullcontext():
            self.rig.run(sweep_id, slots=1)

    def logs(self, name):
        sweep_id = self.id_of(name)
        paths = (f"/sweeps/{sweep_id}/trials/{t.number}/logs" for t in self.rig.trials(sweep_id))
        return "".join(self.http.get(path).text for path in paths)


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


@contextmanager
def opened(request, folder, source):
    url = request.getfixturevalue("postgres").new_database() if source == "postgresql" else None
    home, recorded = unpack(folder, url, LAB_RELEASE)
    if source == "backup":
        restore(Settings(home=(home := folder / "restored")), folder / "backup.zip")
    made = OpenedHome(home, recorded, url)
    with closing(made.rig.db):
        yield made


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def home(request, tmp_path_factory):
    """Shared, since each test finishes a sweep of its own."""
    with opened(request, tmp_path_factory.mktemp("lab"), request.param) as made:
        yield made


def stored_facts(answers):
    """Without what is worked out anew for each answer: estimates, links and statistics."""
    derived = ("seconds_left", "mlflow_url", "mlflow_curves_url", "mlflow_trials_url")
    sweep = {key: value for key, value in answers["sweep"].items() if key not in derived}
    return answers | {"sweep": sweep, "ranking": ranked_trials(answers)}


def ranked_trials(answers):
    tables = (answers["ranking"][table] for table in ("ranking", "confirmation"))
    return [[row["trial"] for row in table] for table in tables]


def results(answers):
    """What two runs of one sweep have in common: no times, nodes or process ids."""

    def pick(record, *keys):
        return {key: record[key] for key in keys if key in record}

    sweep = answers["sweep"]
    return {
        "sweep": pick(sweep, "state", "counts", "planned", "total"),
        "best": sweep["best"]["number"],
        "trials": [
            pick(trial, "state", "params", "seeds", "metrics", "epochs_done", "confirms")
            | pick(trial, "has_model")
            | pick(trial["details"], "parent", "forked_at")
            for trial in answers["trials"]
        ],
        "replicates": [
            [pick(replicate, "seed", "state", "epochs_done", "metrics") for replicate in replicates]
            for replicates in answers["replicates"]
        ],
        "histories": [[epoch["metrics"] for epoch in epochs] for epochs in answers["histories"]],
        "ranking": ranked_trials(answers),
    }


@pytest.mark.parametrize("source", ["sqlite", "postgresql", "backup"])
def test_it_opens_whole(request, tmp_path, source):
    with opened(request, tmp_path, source) as home:
        recorded, http = home.recorded, home.http
        listed = http.get("/sweeps?limit=100").json()["items"]
        assert [sweep["name"] for sweep in listed] == list(recorded["sweeps"])
        assert {s["name"] for s in listed if s["state"] == "paused"} == {*STUDIES, *SCRIPTS}
        # The release stored `auto` on a small space as the grid that it picked.
        recorded["sweeps"]["auto"]["sweep"]["spec"] |= {"method": "auto", "auto_picked": "grid"}
        # It dropped hopeless trials' folds without being asked, which is now spelled out.
        recorded["sweeps"]["folds"]["sweep"]["spec"]["early_terminate"] = {"type": "folds"}
        for name, old in recorded["sweeps"].items():
            assert_kept(stored_facts(old), stored_facts(home.answers(name)), name)

        assert_kept(recorded["users"], http.get("/users").json()["items"], "users")
        for user in ("ada", "bob"):
            identity = http.get("/whoami", headers=bearer(recorded["tokens"][user])).json()
            assert identity["name"] == user
        assert http.get("/whoami", headers=bearer(recorded["tokens"]["gone"])).status_code == 401
        assert b"walk.py" in http.get(f"/sweeps/{home.id_of('upload')}/code").content

        folder = home.rig.settings.home
        with closing(sqlite3.connect(folder / "mlflow.db")) as store:
            runs = {run for (run,) in store.execute("SELECT run_uuid FROM runs")}
        mirrored = recorded["sweeps"]["models"]
        assert {one["mlflow_run_id"] for one in (mirrored["sweep"], *mirrored["trials"])} <= runs
        assert missing_artifacts(folder) == []


@pytest.mark.parametrize("name", STUDIES)
def test_a_paused_study_finishes_with_the_same_trials(home, name):
    home.finish(name)
    assert_kept(results(home.recorded["finished"][name]), results(home.answers(name)), name)
    assert "going on from the checkpoint" in home.logs(name)


# Scripts take longer, and their files are the same on either database.
@pytest.mark.parametrize("home", ["sqlite"], indirect=True)
@pytest.mark.parametrize("name", SCRIPTS)
def test_a_paused_script_does_too(home, name, tmp_path, monkeypatch):
    """The upload's numbers depend on its secret."""
    monkeypatch.setenv("DEPTHSWEEP_CACHE_DIR", str(tmp_path))
    home.finish(name)
    assert_kept(results(home.recorded["finished"][name]), results(home.answers(name)), name)
    assert f"starting after {3 if name == 'script pbt' else 2}" in home.logs(name)
