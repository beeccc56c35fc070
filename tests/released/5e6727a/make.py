"""Has the release write a home, and records what its API answers. `make` starts this.

The imports of `tests.support` are the release's own.
"""

import hashlib
import io
import json
import lzma
import shutil
import sqlite3
import subprocess
import sys
import tarfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np
from PIL import Image

from tests.support.checks import mlflow_runs
from tests.support.postgres import Postgres, find_programs
from tests.support.stack import Stack, eventually, toy_spec

HERE, ROOT = Path(__file__).parent, Path("/srv/depthsweep")
HOME, PROGRAMS, HOLD = ROOT / "home", ROOT / "programs", ROOT / "hold"
LEFT_OUT = ("ray-token*", "*.lock", "report.html")

SCRIPT = f"""\
import json, os, random, time
from pathlib import Path

params = json.loads(os.environ["DEPTHSWEEP_PARAMS"])
seed = int(os.environ["DEPTHSWEEP_SEED"])
state = Path(os.environ["DEPTHSWEEP_CHECKPOINT_DIR"], "state")
done, walk = json.loads(state.read_text()) if state.exists() else (0, 0.0)
print("starting after", done)
for epoch in range(done + 1, 6):
    walk = 0.5 * walk + random.Random(f"{{seed}} {{epoch}}").random()
    print(f"epoch={{epoch}} val_error={{params['x'] + walk}}")
    state.write_text(json.dumps([epoch, walk]))
    hold = Path("{HOLD}", f"{{params['x']}}-{{seed}}")
    if epoch == 3 and hold.exists():
        print("waiting for the pause")
        time.sleep(600)
print(json.dumps({{"test_error": walk}}))
Path(os.environ["DEPTHSWEEP_MODEL_DIR"], "walk.txt").write_text(str(walk))
"""


def add_data(stack):
    """Noisy 8×8 images of a row, a column or a diagonal. Returns the path of one of them."""
    random = np.random.default_rng(0)
    shapes = np.zeros((3, 8, 8))
    shapes[0, 3], shapes[1, :, 3], shapes[2] = 1, 1, np.eye(8)
    labels = np.arange(150) % 3
    images = (shapes[labels] * 192 + random.integers(0, 4, (150, 8, 8)) * 16).astype(np.uint8)
    np.savez(ROOT / "strokes.npz", images=images, labels=labels)
    assert stack.cli("data", "add", "strokes", ROOT / "strokes.npz").returncode == 0
    Image.fromarray(images[1]).save(HERE / "column.png")
    return HERE / "column.png"


def make_sweeps(stack):
    client = stack.client

    def submit(name, spec):
        return client.submit(spec | {"name": name}).id

    def toy(name, top=None, **parameters):
        return submit(name, toy_spec(top={"seeds": 2} | (top or {}), **parameters))

    def wait_for_epoch(sweep_id, number, replicates):
        def reached():
            history = stack.http.get(f"/sweeps/{sweep_id}/trials/{number}/history").json()
            values = [next(iter(e["metrics"].values()))["n"] for e in history.get("items", [])]
            return values[1:2] == [replicates]

        while not reached():
            time.sleep(0.01)

    def pause(sweep_id):
        client.pause(sweep_id)
        stack.finish(sweep_id, "paused")
        assert list(HOME.glob(f"sweeps/{sweep_id}/checkpoints/*/*/*.zip"))

    stopping = {"type": "hyperband", "min_iter": 3, "eta": 2}
    top = {"seeds": 3, "early_terminate": stopping, "confirm": {"top": 2, "seeds": 2}}
    top |= {"max_concurrent": 1, "exclude": [{"x": [0.3, 0.4, 0.9], "fault": ["raise", "nan"]}]}
    searched = toy(
        "searched", top, x=[0.4, 0.3, 0.9, 1.5], fault=["none", "raise", "nan"], epochs=5
    )
    counts = stack.finish(searched).counts
    assert all(counts[state] for state in ("complete", "pruned", "failed", "diverged")), counts

    stack.mended.touch()
    slow = {"epochs": 8, "sleep": 0.4}
    added = toy("seeds added", x=[0.1, 0.5])
    failed = toy("added seeds failed", x=0.1, fault=["none", "raise"])
    cancelled = toy("cancelled while adding seeds", x=[0.1, 0.5], **slow)
    adding = toy("paused while adding seeds", {"max_concurrent": 1}, x=[0.1, 0.5, 0.9], **slow)
    for sweep_id in (added, failed, cancelled, adding):
        stack.finish(sweep_id)
        stack.mirrored(sweep_id)
    stack.mended.unlink()
    for sweep_id in (added, failed):
        client.extend(sweep_id, seeds=4)
        stack.finish(sweep_id)
    assert [len(trial.seeds) for trial in client.trials(failed)] == [4, 2]

    client.extend(cancelled, seeds=4)
    wait_for_epoch(cancelled, 0, replicates=4)
    client.cancel(cancelled)
    assert [len(trial.seeds) for trial in client.trials(cancelled)] == [2, 2]

    client.extend(adding, seeds=3)
    wait_for_epoch(adding, 1, replicates=3)
    pause(adding)
    assert [trial.state for trial in client.trials(adding)] == ["complete", "pending", "pending"]

    paused = toy("paused toy", {"seeds": 3, "max_concurrent": 1}, x=[0.1, 0.5], **slow)
    wait_for_epoch(paused, 0, replicates=3)
    pause(paused)

    # Each of the next two is run to its end first, which gives an undisturbed run's numbers.
    network = {"depth": 5, "width": 4, "fc_units": 16, "optimizer": "sgd", "lr": 0.01}
    network |= {"epochs": 30, "batch_size": 8}
    spec = {"dataset": "strokes", "seeds": 2, "parameters": network}
    stack.finish(submit("sresnet", spec))
    paused = submit("paused sresnet", spec)
    wait_for_epoch(paused, 0, replicates=2)
    pause(paused)

    spec = {"program": "walk.py", "seeds": 2, "parameters": {"x": [1, 2]}}
    first, second = stack.finish(submit("script", spec)).best.seeds
    for name in (f"1-{first}", f"2-{second}"):  # One trial stops in each of the seeds.
        (HOLD / name).touch()
    paused = submit("paused script", spec)
    eventually(lambda: all("waiting for" in client.logs(paused, number) for number in (0, 1)))
    pause(paused)


def answers(stack, sweep_id):
    def get(path):
        return stack.http.get(f"/sweeps/{sweep_id}{path}").raise_for_status()

    runs = mlflow_runs(stack, stack.mirrored(sweep_id))
    trials = get("/trials").json()["items"]
    paths = [f"/trials/{trial['number']}" for trial in trials]
    kept = [path for path, trial in zip(paths, trials, strict=True) if trial["has_model"]]
    return {
        "sweep": get("").json(),
        "trials": trials,
        "histories": [get(f"{path}/history").json()["items"] for path in paths],
        "ranking": get("/ranking").json(),
        "logs": [get(f"{path}/logs").text for path in paths],
        "models": {path: hashlib.sha256(get(f"{path}/model").content).hexdigest() for path in kept},
        "mlflow_runs": sorted(runs),
    }


def pack(database, dump):
    for path in HOME.glob("*.db"):
        with closing(sqlite3.connect(path)) as connection:
            connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    shutil.rmtree(HOME / "logs")

    def wanted(member):
        return None if any(map(Path(member.name).match, LEFT_OUT)) else member

    with tarfile.open(HERE / f"{database}.tar.xz", "w:xz", preset=9) as archive:
        archive.add(HOME, "home", filter=wanted)
        if dump:
            member = tarfile.TarInfo("ledger.sql")
            member.size = len(dump)
            archive.addfile(member, io.BytesIO(dump))


def main(database, **settings):
    for folder in (HOME, PROGRAMS, HOLD):
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
    (PROGRAMS / "walk.py").write_text(SCRIPT)
    with Stack(HOME, cpus=4, gpus=0, programs_dir=PROGRAMS, **settings) as stack:
        image = add_data(stack)
        make_sweeps(stack)
        sweeps = {sweep.name: answers(stack, sweep.id) for sweep in stack.client.sweeps()}
        predicted = stack.cli("predict", sweeps["sresnet"]["sweep"]["id"], image, "--json")
        (prediction,) = json.loads(predicted.stdout)
        del prediction["file"]
        datasets = stack.http.get("/datasets").json()["items"]
    recorded = {"sweeps": sweeps, "datasets": datasets, "prediction": prediction}
    (HERE / f"{database}.json.xz").write_bytes(lzma.compress(json.dumps(recorded).encode()))


if sys.argv[1] == "sqlite":
    main("sqlite")
    pack("sqlite", None)
else:
    server = Postgres(find_programs())
    server.start()
    try:
        url = server.new_database()
        main("postgresql", database_url=url)
        command = [find_programs() / "pg_dump", "--inserts", "--no-owner", url]
        lines = subprocess.check_output(command).splitlines(keepends=True)
    finally:
        server.remove()
    # Without psql's own commands, any client can run the dump.
    pack("postgresql", b"".join(line for line in lines if not line.startswith(b"\\")))
