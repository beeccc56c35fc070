"""A real service that takes code, with real Ray and MLflow, and an OS user for each sweep."""

import io
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import httpx
import psutil
import pytest

from depthsweep.service.client import ApiError, Client
from depthsweep.trainers.script.containment import cached_folder
from tests.support.checks import mlflow_runs, tags_of
from tests.support.os_users import PYTHON, folder_for_other_users
from tests.support.projects import needing, project, prying
from tests.support.stack import COMMAND, Stack, environment, eventually

TOKEN, SECRET = "token-secret-4711", "hf_secret_4711"
UIDS = range(61_000, 61_200)
WAITING = """
    import os, time
    from pathlib import Path
    Path("private.txt").write_text("notes-of-" + "member-a")
    saved = Path(os.environ["DEPTHSWEEP_CHECKPOINT_DIR"], "epoch")
    for epoch in range(int(saved.read_text()) if saved.exists() else 0, 9999):
        saved.write_text(str(epoch + 1))
        with open("/dev/stdout", "w") as output:
            print(f"epoch={epoch} loss={1 / (epoch + 1)} uid={os.getuid()}", file=output)
        time.sleep(0.3)
"""


@pytest.fixture(scope="module")
def box():
    with folder_for_other_users() as folder:
        settings = {"allow_code": "true", "trial_uids": f"{UIDS[0]}-{UIDS[-1]}", "cpus": 4}
        settings |= {"cache_dir": folder / "cache", "trial_disk_gib": 0.05, "checkpoint_seconds": 0}
        stack = Stack(folder / "home", token=TOKEN, gpus=0, **settings)
        stack.env["UV_OFFLINE"] = "1"
        with stack:
            stack.a, stack.b = (
                Client(stack.url, stack.client.add_user(name).token)
                for name in ("member-a", "member-b")
            )
            yield stack
        for name, uids in [("sweeps", UIDS[:100]), ("environments", UIDS[100:])]:
            cached_folder.remove_unused(folder / "cache" / name, 0, uids)
        assert not [p for p in psutil.process_iter(["uids"]) if p.info["uids"].real in UIDS]


def under_way(box, sweep, count):
    def trials():
        found = [t for t in box.client.trials(sweep.id, ["running"]) if t.epochs_done > 1]
        return len(found) == count and found

    return eventually(trials, f"{count} trials to be under way")


def test_two_members_with_conflicting_requirements_each_get_their_own_results(box, laptop):
    sweeps = [
        member.submit(needing(laptop / str(version), version, environment=PYTHON, seeds=3))
        for member, version in [(box.a, 0.25), (box.b, 0.5)]
    ]
    shutil.rmtree(laptop)
    for other, sweep in zip((box.b, box.a), sweeps, strict=True):
        with pytest.raises(ApiError) as refusal:
            other.cancel(sweep.id)
        assert refusal.value.status == 403
    done = [box.mirrored(box.finish(sweep.id).id) for sweep in sweeps]
    assert [sweep.best.metrics["loss"].values for sweep in done] == [[0.25] * 3, [0.5] * 3]
    for sweep, owner in zip(done, ("member-a", "member-b"), strict=True):
        runs = mlflow_runs(box, sweep).values()
        assert {(run["info"]["user_id"], tags_of(run)["owner"]) for run in runs} == {(owner, owner)}
        assert {tags_of(run)["code_hash"] for run in runs} == {sweep.code.hash}
    assert [user.cpu_hours > 0 for user in box.client.users()] == [False, True, True]
    assert "warning: on" not in box.log.read_text()


def test_members_share_the_slots_evenly_and_a_displaced_script_resumes(box, laptop):
    def submit(member, **keys):
        grid = {"x": list(range(8))}
        return member.submit(project(laptop, WAITING, environment=PYTHON, parameters=grid, **keys))

    first = submit(box.a, priority=1000)
    under_way(box, first, 4)
    others = [submit(box.b), *(submit(box.a, priority=1000) for _ in range(2))]
    under_way(box, others[0], 2), under_way(box, others[1], 1), under_way(box, first, 1)
    waiting = "waiting for a CPU; member-a's other sweeps and member-b's sweep use all 4"
    box.until(others[2].id, lambda sweep: (sweep.state, sweep.reason) == ("queued", waiting))
    for sweep in reversed(others):
        box.client.cancel(sweep.id)
    under_way(box, first, 4)
    eventually(lambda: "going on from the checkpoint" in box.client.logs(first.id, 3))
    done = box.client.trial(first.id, 3).epochs_done
    eventually(lambda: box.client.trial(first.id, 3).epochs_done > done + 2)
    box.a.cancel(first.id)
    assert box.client.logs(first.id, 3).count("epoch=0 ") == 1


def test_a_script_that_looks_for_secrets_finds_none(box, laptop, monkeypatch):
    monkeypatch.setenv("HUB_TOKEN", SECRET)
    asked = PYTHON | {"secrets": ["HUB_TOKEN"]}
    victims_spec = project(laptop / "a", WAITING, environment=asked)
    victims_spec.with_name("notes.txt").write_text("only-in-the-code")
    victim = box.a.submit(victims_spec)
    (trial,) = under_way(box, victim, 1)
    (private,) = box.home.parent.glob(f"cache/sweeps/{victim.id}/*/folder/sweep-code/private.txt")
    files = [box.home / "ray-token", box.home / "ledger.db-wal", private]
    secrets = [TOKEN, files[0].read_text(), SECRET, private.read_text(), "only-in-the-code"]
    places = [box.home, box.home.parent / "cache", *Path("/tmp").glob("ds-ray-*"), *files]
    spec = prying(laptop / "b", secrets, places, [*files, box.home], environment=PYTHON)
    # With the worker's rights, the same script does find them.
    control = environment(model_dir=tempfile.mkdtemp(dir=laptop))
    said = subprocess.check_output(
        [sys.executable, spec.with_name("train.py")], env=control, text=True
    )
    assert all(name in said for name in ("ray-token", "private.txt", "environ"))
    best = box.finish(box.b.submit(spec).id)
    metrics = {name: summary.mean for name, summary in best.best.metrics.items()}
    assert (metrics["loss"], metrics["rights"]) == (0, 0), box.client.logs(best.id, 0)
    assert metrics["uid"] in UIDS and metrics["uid"] != trial.metrics["uid"].mean
    assert zipfile.ZipFile(io.BytesIO(box.b.model(best.id, 0))).namelist() == ["own.txt"]
    assert httpx.get(f"http://127.0.0.1:{box.mlflow_port}/").status_code == 401
    box.a.cancel(victim.id)
    box.mirrored(victim.id)
    holders = [
        p.name for p in box.home.rglob("*") if p.is_file() and SECRET.encode() in p.read_bytes()
    ]
    assert holders and all(name.startswith("ledger.db") for name in holders)


def test_a_trial_cannot_alter_its_environment_and_one_that_fills_its_home_ends_alone(box, laptop):
    script = """
        import os, sys, time, numpy
        assert not os.access(numpy.__file__, os.W_OK) and not os.access(sys.prefix, os.W_OK)
        for k in range(60 * ("--x=1" in sys.argv)):
            open(os.path.expanduser(f"~/{k}"), "wb").write(bytes(2**20))
        time.sleep(99 if "--x=1" in sys.argv else 3)
    """
    spec = needing(laptop, 0.25, script, PYTHON, parameters={"x": [1, 2]})
    hog, other = box.client.trials(box.finish(box.b.submit(spec).id).id)
    assert (hog.state, other.state) == ("failed", "complete")
    assert "GiB of disk, past this node's limit of 0.05 GiB" in hog.reason


@pytest.mark.parametrize(("shared", "most_downloads"), [(["data"], 1), ([], 2)])
def test_runs_as_another_user_share_a_download_and_keep_their_outputs(
    box, laptop, shared, most_downloads
):
    script = """
        import os, sys
        from urllib.request import urlretrieve
        downloads = not os.path.exists("data")
        if downloads:
            os.mkdir("data"), urlretrieve("data:,10", "data/rows")
        open("best.pt", "w").write(sys.argv[1])
        os.symlink("/etc/shadow", "stolen")
        loss = int(open("data/rows").read()) + int(sys.argv[1][4:])
        print(f"loss={loss} downloads={downloads:d}")
    """
    keys = {"parameters": {"x": [1, 2, 3]}, "shared": shared, "max_concurrent": 1}
    sweep = box.finish(box.a.submit(project(laptop, script, environment=PYTHON, **keys)).id)
    results = [trial.metrics for trial in box.client.trials(sweep.id)]
    assert [metrics["loss"].mean for metrics in results] == [11, 12, 13]
    assert sum(metrics["downloads"].mean for metrics in results) == most_downloads
    with zipfile.ZipFile(box.home / "sweeps" / sweep.id / "outputs" / "2.zip") as archive:
        assert (archive.namelist(), archive.read("best.pt")) == (["best.pt"], b"--x=3")


def test_a_failed_build_fails_its_sweep_alone(box, laptop):
    spec = needing(laptop, 0.25, environment=PYTHON, parameters={"x": [1, 2, 3, 4, 5, 6]})
    (laptop / "requirements.txt").write_text("--no-index\nabsent==1\n")
    sweep = box.finish(box.a.submit(spec).id, "failed")
    assert "absent" in sweep.reason and sweep.counts["failed"] == 0


def test_a_function_is_sent_to_a_service_that_trusts_members_and_warns_of_that(tmp_path, laptop):
    (laptop / "helper.py").write_text("OFFSET = 10\n")
    script = """import sys, depthsweep, helper
def train(params, seed):
    depthsweep.report(loss=helper.OFFSET + params["x"])
result = depthsweep.run(train, url=sys.argv[1], parameters={"x": [2, 1]}, metric="loss")
print(result.best.metrics["loss"].mean, result.sweep.owner, {"ray", "torch"} & set(sys.modules))"""
    settings = {"allow_code": "true", "trust_members": "true", "cpus": 2, "gpus": 0}
    with Stack(tmp_path / "home", token=TOKEN, **settings) as stack:
        env = environment(token=stack.client.add_user("member-a").token)
        said = subprocess.check_output(
            [sys.executable, "-c", script, stack.url], env=env, text=True
        )
    assert said == "11.0 member-a set()\n"
    assert "uploaded code runs as the worker's own OS user" in stack.log.read_text()


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({}, "DEPTHSWEEP_TOKEN must be set"),
        ({"token": TOKEN, "trial_uids": "0-999"}, "unused user ids"),
        ({"token": TOKEN, "trial_uids": "62000-62199"}, "DEPTHSWEEP_TRIAL_UIDS"),
    ],
)
def test_a_service_that_could_not_keep_its_word_does_not_start(tmp_path, settings, cause):
    tmp_path.chmod(0o700)
    env = environment(allow_code="true", cache_dir=tmp_path / "closed", **settings)
    done = subprocess.run([*COMMAND, "serve"], env=env, capture_output=True, text=True, timeout=120)
    assert (done.returncode, cause in done.stderr) == (2, True), done.stderr


def test_an_uploads_own_python_runs_as_the_sweeps_user(box, laptop):
    spec = project(laptop, "print('loss=1')", environment={"python": "./start-python"})
    (wrapper := spec.with_name("start-python")).write_text('#!/bin/sh\nexec /usr/bin/python3 "$@"')
    wrapper.chmod(0o755)
    assert box.finish(box.a.submit(spec).id).counts["complete"] == 1
