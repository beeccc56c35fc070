"""Has the release write a lab's home on each database, and records what its API answers.

`make` starts this, and every import of `depthsweep` or `tests` is the release's own. Each home is
packed while its sweeps are paused. The release then finishes them, and that is recorded too.
"""

import hashlib
import io
import json
import lzma
import os
import sqlite3
import subprocess
import tarfile
import threading
from contextlib import closing, nullcontext
from dataclasses import replace
from pathlib import Path

import uvicorn

from depthsweep.service.home.backup import back_up
from depthsweep.sweeps.mirror.environment import MLFLOW_ENVIRONMENT
from tests.lab.conftest import Lab
from tests.support.mirror import AtOnce, orders_for
from tests.support.postgres import Postgres, find_programs
from tests.support.stack import toy_spec

ROOT = Path("/srv/depthsweep")
PROGRAMS, PROJECT, HOLD = ROOT / "programs", ROOT / "uploaded", ROOT / "hold"
SECRET = "stored-secret-4711"

SCRIPT = f"""\
import json, os, random, time
from pathlib import Path

params = json.loads(os.environ["DEPTHSWEEP_PARAMS"])
seed, key = os.environ["DEPTHSWEEP_SEED"], os.environ.get("DATA_KEY")
state, hold = Path(os.environ["DEPTHSWEEP_CHECKPOINT_DIR"], "state"), Path("{HOLD}")
done, walk = json.loads(state.read_text()) if state.exists() else (0, 0.0)
print("starting after", done)
for epoch in range(done + 1, params["epochs"] + 1):
    walk = 0.5 * walk + params["x"] + random.Random(f"{{seed}} {{key}} {{epoch}}").random()
    state.write_text(json.dumps([epoch, walk]))
    print(f"epoch={{epoch}} val_error={{walk}}")
    if hold.exists() and hold.read_text() == str(epoch):
        time.sleep(600)
Path(os.environ["DEPTHSWEEP_MODEL_DIR"], "walk.txt").write_text(str(walk))
"""

RANGE = {"min": 0.0, "max": 1.0}
STUDIES = {
    "pbt": toy_spec(x=RANGE, epochs=8, top={"method": "pbt", "pbt": {"population": 4, "every": 2}}),
    "race": toy_spec(
        x=[0.3, 0.38, 0.42, 0.9], epochs=2, top={"seeds": {"min": 3, "max": 10, "margin": 0.001}}
    ),
    "versus": toy_spec(
        x=RANGE,
        epochs=[2, 3],
        top={"method": "random", "run_cap": 2, "versus": {"parameter": "epochs", "repeats": 2}},
    ),
    "confirm": toy_spec(
        x=[0.2, 0.35, 0.9], top={"confirm": {"top": 2, "seeds": 2, "set": {"epochs": 4}}}
    ),
    "folds": toy_spec(x=[0.3, 0.9, 0.32, 1.5], epochs=2, top={"folds": 5}),
}


def has_rerun(trials):
    return any(trial.confirms is not None for trial in trials)


def has_fork(trials):
    return any("parent" in trial.details for trial in trials)


def complete(count):
    return lambda trials: sum(trial.state == "complete" for trial in trials) >= count


PAUSE_ONCE = {
    "pbt": has_fork,
    "race": lambda trials: any(len(trial.seeds) > 3 for trial in trials),
    "versus": complete(3),
    "confirm": has_rerun,
    "folds": lambda trials: len(trials) == 3,
}


def on_a_node(lab, sweep):
    return lab.on_a_node(sweep.id) if sweep.spec.get("program") else nullcontext()


def finish(lab, sweep):
    """With one slot, so that the order of its jobs does not depend on timing."""
    with on_a_node(lab, sweep):
        ended = lab.rig.run(sweep.id, slots=1)
    assert ended.state == "finished", (sweep.name, ended.reason)


def pause(lab, sweep, condition, epoch=1, then=lambda: None):
    """Once the trials meet the condition, and a job has a checkpoint of that epoch."""
    rig = lab.rig

    def has_checkpoint():
        trials = rig.trials(sweep.id)
        replicates = [one for trial in trials for one in rig.replicates(sweep.id, trial.number)]
        return any(one.state == "running" and one.epochs_done == epoch for one in replicates)

    with on_a_node(lab, sweep):
        driver = rig.driver(sweep.id, slots=1)
        while not condition(rig.trials(sweep.id)):
            assert driver.round(), sweep.name
        then()
        HOLD.write_text(str(epoch))
        while not has_checkpoint():
            assert driver.round(), sweep.name
        lab.admin.pause(sweep.id)
        driver.finish()
    HOLD.unlink()
    assert rig.sweep(sweep.id).state == "paused"


def make_sweeps(lab):
    ada, bob = lab.member("ada", max_cpus=2, max_gpus=1), lab.member("bob", admin=True)
    lab.member("gone", max_cpus=1)
    lab.admin.remove_user("gone")

    def submit(name, spec, client=lab.admin, **options):
        return client.submit(spec | {"name": name}, **options)

    finish(lab, submit("models", toy_spec(x=[0.1, 0.3, 0.9], top={"seeds": 2, "keep_models": 2})))
    for name, spec in STUDIES.items():
        finish(lab, submit(f"finished {name}", spec, bob))
        pause(lab, submit(name, spec, ada), PAUSE_ONCE[name], epoch=3 if name == "pbt" else 1)
    pause(lab, submit("versus in its reruns", STUDIES["versus"]), has_rerun)
    pause(lab, submit("race in its rerun", STUDIES["race"]), has_rerun)
    pause(lab, submit("auto", toy_spec(x=[0.1, 0.3, 0.5], top={"method": "auto"})), complete(1))

    top = {"method": "random", "run_cap": 6, "try_first": [{"x": 0.25}]}
    steered = submit("steered", toy_spec(x=RANGE, top=top))

    def steer():
        lab.admin.steer(steered.id, {"x": {"max": 0.5}}, [{"x": 0.31}, {"x": 0.77}])

    pause(lab, steered, complete(2), then=steer)

    script = {"program": "walk.py", "parameters": {"x": [1, 2], "epochs": 3}}
    pause(lab, submit("script", script | {"seeds": 2}), complete(1), epoch=2)
    forking = {"method": "pbt", "pbt": {"population": 3, "every": 2}}
    forking["parameters"] = {"x": RANGE, "epochs": 4}
    pause(lab, submit("script pbt", script | forking), has_fork, epoch=3)
    needs_key = script | {"environment": {"secrets": ["DATA_KEY"]}}
    os.environ["DATA_KEY"] = SECRET
    upload = submit("upload", needs_key, ada, code=PROJECT)
    del os.environ["DATA_KEY"]
    pause(lab, upload, complete(1), epoch=2)


def mirror(lab, *names):
    """The other sweeps are left as they are when the mirror is behind."""
    from depthsweep.sweeps.mirror.process import SyncLoop
    from depthsweep.sweeps.mirror.tracking import create_store

    create_store(uri := lab.settings.own_mlflow_store)
    for sweep in (sweep for sweep in lab.admin.sweeps() if sweep.name in names):
        loop = SyncLoop(replace(orders_for(lab.rig, uri), only=sweep.id), AtOnce(), AtOnce())
        while loop.tick():
            pass
        assert lab.admin.sweep(sweep.id).mirrored, loop.error
    for large in lab.settings.home.rglob("report.html"):
        large.unlink()


def answers(lab, sweep_id):
    http = lab.http("admin")

    def get(path):
        return http.get(f"/sweeps/{sweep_id}{path}").raise_for_status()

    trials = get("/trials?limit=200").json()["items"]
    paths = [f"/trials/{trial['number']}" for trial in trials]
    kept = [path for path, trial in zip(paths, trials, strict=True) if trial["has_model"]]
    return {
        "sweep": get("").json(),
        "trials": trials,
        "replicates": [get(f"{path}/replicates").json()["items"] for path in paths],
        "histories": [get(f"{path}/history").json()["items"] for path in paths],
        "ranking": get("/ranking").json(),
        "models": {path: hashlib.sha256(get(f"{path}/model").content).hexdigest() for path in kept},
    }


def pack(lab, database, url):
    home = lab.settings.home
    for path in home.glob("*.db"):
        with closing(sqlite3.connect(path)) as connection:
            connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def wanted(member):
        return None if member.name.endswith(("-wal", "-shm", ".lock")) else member

    with tarfile.open(ROOT / f"{database}.tar.xz", "w:xz", preset=9) as archive:
        archive.add(home, "home", filter=wanted)
        if not url:
            assert not back_up(lab.settings, lab.folder / "backup.zip")
            archive.add(lab.folder / "backup.zip", "backup.zip")
            return
        command = [find_programs() / "pg_dump", "--inserts", "--no-owner", url]
        lines = subprocess.check_output(command).splitlines(keepends=True)
        # Without psql's own commands, any client can run the dump.
        dump = b"".join(line for line in lines if not line.startswith(b"\\"))
        member = tarfile.TarInfo("ledger.sql")
        member.size = len(dump)
        archive.addfile(member, io.BytesIO(dump))


def main(database, url=""):
    os.environ["DEPTHSWEEP_DATABASE_URL"] = url
    lab = Lab(ROOT / database)
    server = uvicorn.Server(uvicorn.Config(lab.app, log_config=None))
    threading.Thread(target=server.run, args=[[lab.listener]], daemon=True).start()
    make_sweeps(lab)
    mirror(lab, "models", "confirm")
    sweeps = list(lab.admin.sweeps())
    recorded = {
        "sweeps": {sweep.name: answers(lab, sweep.id) for sweep in sweeps},
        "users": lab.http("admin").get("/users").json()["items"],
        "tokens": lab.tokens,
        "secrets": {"DATA_KEY": SECRET},
        "finished": {},
    }
    pack(lab, database, url)
    for sweep in (sweep for sweep in sweeps if sweep.state == "paused"):
        lab.admin.resume(sweep.id)
        finish(lab, sweep)
        recorded["finished"][sweep.name] = answers(lab, sweep.id)
    (ROOT / f"{database}.json.xz").write_bytes(lzma.compress(json.dumps(recorded).encode()))
    server.should_exit = True
    lab.rig.db.close()


for folder in (PROGRAMS, PROJECT):
    folder.mkdir()
    (folder / "walk.py").write_text(SCRIPT)
os.environ |= MLFLOW_ENVIRONMENT | {
    "DEPTHSWEEP_PROGRAMS_DIR": str(PROGRAMS),
    "DEPTHSWEEP_CACHE_DIR": str(ROOT / "cache"),
}
os.sched_getaffinity = lambda _: {0}  # Or the mirror would fork to draw its figures.
main("sqlite")
postgres = Postgres(find_programs())
postgres.start()
try:
    main("postgresql", postgres.new_database())
finally:
    postgres.remove()
