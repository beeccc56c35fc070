"""The Compose stack on a real engine, with two workers. `make test-compose` runs this file.

The tests share one stack and run in order. The last two take it apart.
"""

import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import httpx
import pytest

from depthsweep.service.client import ApiError, Client
from tests.compose.project import ROOT, Deployment, Project, run
from tests.support.checks import assert_mirrored, assert_undisturbed
from tests.support.projects import needing, project, prying, wheel, write
from tests.support.stack import eventually, toy_spec

OUTSIDE = "depthsweep-test-outside"
GRID = {
    "dataset": "digits",
    "parameters": {"depth": [8, 10], "p_s": [0.5, 1.0], "width": 8, "lr": 3e-3, "epochs": 2},
}
PACKAGE_THAT_NEEDS_NO_INDEX = {
    "pyproject.toml": """
        [build-system]
        requires = []
        build-backend = "backend"
        backend-path = ["."]
    """,
    "backend.py": """
        import glob, shutil

        def build_wheel(folder, *_, **__):
            shutil.copy(name := glob.glob("*.whl")[0], folder)
            return name
    """,
}


@pytest.fixture(scope="module")
def stack():
    made = Deployment(
        "docker-compose.yml",
        "docker/cpu.yml",
        "tests/compose/toy.yml",
        DEPTHSWEEP_CPUS=1,
        DEPTHSWEEP_CHECKPOINT_SECONDS=5,
        DEPTHSWEEP_PROGRAMS_DIR=ROOT / "examples",
    )
    made.compose("down", "--volumes", "--timeout=0")
    # With the image gone and its layers kept, a plain `up` has to build it, and does so quickly.
    subprocess.run(["docker", "image", "rm", "--no-prune", f"{made.compose.name}:local"])
    try:
        made.up(workers=2)
        yield made
    finally:
        print(made.compose("logs", "--tail=40"))
        made.compose("down", "--volumes", "--timeout=0")


@pytest.fixture(scope="module")
def grid(stack):
    eventually(lambda: len(stack.workers()) == 2, "both workers")
    return stack.mirrored(stack.run(GRID).id)


def nodes_of(stack, sweep_id):
    return {trial.details["node"] for trial in stack.client.trials(sweep_id)}


def assert_has_curves(stack, sweep):
    assert_mirrored(stack, sweep.id)
    for name in ("error_vs_depth", "error_vs_p_s"):
        query = {"run_id": sweep.mlflow_run_id, "path": f"curves/{name}.png"}
        assert httpx.get(f"{stack.mlflow_url}/get-artifact", params=query).content[1:4] == b"PNG"


def start_slow_pair(stack):
    """Two trials, one on each worker, past their first checkpoints."""
    sweep = stack.client.submit(toy_spec(x=[0.1, 0.2], epochs=120, sleep=0.25))

    def under_way():
        trials = list(stack.client.trials(sweep.id))
        return len(trials) == 2 and all(trial.epochs_done > 25 for trial in trials) and trials

    return sweep, eventually(under_way, "both trials to be under way")


def test_a_sweep_runs_on_both_workers_and_its_curves_are_in_mlflow(stack, grid):
    assert grid.counts["complete"] == 4
    assert nodes_of(stack, grid.id) == stack.workers()
    assert grid.best.details["device"] == "cpu"
    assert_has_curves(stack, grid)


def test_mlflow_asks_for_the_token_and_links_follow_the_askers_name_for_the_box(stack, grid):
    assert httpx.get(f"{stack.url}/sweeps").status_code == 401
    assert httpx.get(grid.mlflow_url).status_code == 401
    assert "<html" in httpx.get(grid.mlflow_url, auth=("me", stack.token)).text
    sweep = stack.http.get(f"/sweeps/{grid.id}", headers={"Host": f"gpu-box:{stack.port}"}).json()
    assert sweep["mlflow_url"].startswith(f"http://gpu-box:{stack.mlflow_port}/#/experiments/")


def test_only_two_ports_are_published_and_nodes_hold_no_secret_but_rays(stack):
    password = stack.compose("exec", "-T", "api", "cat", "/secrets/database-password")
    assert len({password, stack.token}) == 2
    everything = stack.compose.containers()
    published = [
        (binding["HostIp"], int(binding["HostPort"]))
        for container in everything
        for bindings in container["NetworkSettings"]["Ports"].values()
        for binding in bindings or []
    ]
    assert sorted(published) == sorted(
        [("127.0.0.1", stack.port), ("127.0.0.1", stack.mlflow_port)]
    )
    for text in (str(everything), stack.compose("logs")):
        assert password not in text
        assert stack.token not in text
    for node in ("head", "worker"):
        assert stack.compose("exec", "-T", node, "sh", "-c", "id -u; ls -A /secrets") == "1000"


def test_the_script_example_runs(stack):
    spec = (ROOT / "examples/pytorch_script/sweep.yaml").read_text()
    sweep = stack.run(spec.replace("program: train.py", "program: pytorch_script/train.py"))
    assert sweep.counts["complete"] + sweep.counts["pruned"] == 4
    assert sweep.best.metrics["val_accuracy"].mean > 50
    assert nodes_of(stack, sweep.id) == stack.workers()
    assert_mirrored(stack, sweep.id, "val_accuracy")


def test_a_trial_of_two_ranks_spans_both_workers(stack):
    spec = (ROOT / "examples/ddp_script/sweep.yaml").read_text()
    sweep = stack.run(spec.replace("program: train.py", "program: ddp_script/train.py"))
    assert (sweep.counts["complete"], sweep.best.epochs_done) == (2, 5)
    assert sweep.best.metrics["val_accuracy"].mean > 90
    log = stack.client.logs(sweep.id, 0)
    assert len(set(re.search(r"its ranks: 1 on (\S+), 1 on (\S+)", log).groups())) == 2


@pytest.fixture(scope="module")
def members(stack):
    """From here on, the stack takes code."""
    stack.compose.variables["DEPTHSWEEP_ALLOW_CODE"] = "true"
    stack.up(workers=2)
    eventually(
        lambda: [n.separates_code for n in stack.client.cluster().nodes if n.cpus] == [True] * 2,
        "both workers",
    )
    return {
        name: Client(stack.url, stack.client.add_user(name).token)
        for name in ("member-a", "member-b")
    }


def test_two_members_with_conflicting_requirements_share_the_workers(stack, members, tmp_path):
    keys = {"script": "import time; time.sleep(3)", "parameters": {"x": [1, 2, 3, 4]}}
    sweeps = [
        member.submit(needing(tmp_path / name, version, priority=priority, **keys))
        for (name, member), version, priority in zip(
            members.items(), (0.25, 0.5), (1000, 1), strict=True
        )
    ]
    shutil.rmtree(tmp_path)
    eventually(lambda: [share.slots for share in stack.client.cluster().sweeps] == [1, 1])
    for other, sweep in zip(reversed(members.values()), sweeps, strict=True):
        with pytest.raises(ApiError) as refusal:
            other.cancel(sweep.id)
        assert refusal.value.status == 403
    for sweep, version in zip(sweeps, (0.25, 0.5), strict=True):
        trials = stack.client.trials(stack.finish(sweep.id).id)
        assert [trial.metrics["loss"].mean for trial in trials] == [version] * 4
        assert stack.client.packages(sweep.id)["numpy"] == str(version)
    assert "warning: on" not in stack.compose("logs", "api")


def test_a_requirement_may_name_a_git_repository(stack, members, tmp_path):
    source = write(tmp_path / "source", PACKAGE_THAT_NEEDS_NO_INDEX)
    wheel(source, "greeting", 0.75)
    git = "git", "-c", "user.name=tests", "-c", "user.email=tests@example.com"
    for words in ("init", "add .", "commit -m Start", "update-server-info"):
        run(*git, *words.split(), cwd=source)
    stack.compose("cp", source / ".git", "api:/tmp/greeting.git")
    serve = "python", "-m", "http.server", "--directory=/tmp", "8765"
    stack.compose("exec", "--detach", "api", *serve)
    wait = "until probe http://api:8765/greeting.git/HEAD; do sleep 0.5; done"
    stack.compose("exec", "-T", "api", "timeout", "60", "sh", "-c", wait)
    spec = project(
        tmp_path / "project",
        "import greeting; print(f'loss={greeting.VERSION}')",
        {"requirements.txt": "--no-index\ngreeting @ git+http://api:8765/greeting.git\n"},
        environment={"requirements": "requirements.txt"},
    )
    sweep = stack.finish(members["member-a"].submit(spec).id)
    assert sweep.best.metrics["loss"].mean == 0.75


def test_a_member_only_reads_mlflow(stack, members):
    api = f"http://127.0.0.1:{stack.mlflow_port}/api/2.0/mlflow/experiments"
    auth = "any", stack.client.add_user("member-c").token
    assert httpx.get(f"{api}/search?max_results=1", auth=auth).status_code == 200
    assert httpx.post(f"{api}/create", json={"name": "new"}, auth=auth).status_code == 403
    stack.client.remove_user("member-c")
    assert httpx.get(f"{api}/search?max_results=1", auth=auth).status_code == 401


def test_a_script_that_looks_for_the_secrets_finds_none(stack, members, tmp_path, monkeypatch):
    monkeypatch.setenv("HUB_TOKEN", "hf_secret_4711")
    script = "import time; print('notes-of-member-a', 'loss=1', sep='\\n'); time.sleep(300)"
    victim = members["member-a"].submit(
        project(tmp_path / "a", script, environment={"secrets": ["HUB_TOKEN"]})
    )
    eventually(lambda: "loss=1" in stack.client.logs(victim.id, 0))
    secrets = [stack.token, "hf_secret_4711", "notes-of-member-a"] + [
        stack.compose("exec", "-T", "api", "cat", path)
        for path in ("/ray/token", "/secrets/database-password")
    ]
    places = [
        "/ray",
        "/secrets",
        "/state",
        "/storage",
        "/postgres",
        "/cache",
        "/tmp",
        "/home",
        "/run",
        "/dev/shm",
    ]
    spec = prying(tmp_path / "b", secrets, places, ["/ray/token"], parameters={"x": [1, 2, 3, 4]})
    # With the worker's own user, the same script does find some.
    with spec.with_name("train.py").open() as file:
        as_worker = "exec", "-T", "--user=1000", "--env=DEPTHSWEEP_MODEL_DIR=/home/depthsweep"
        said = stack.compose(*as_worker, "worker", "python", "-", stdin=file)
    assert "/ray/token" in said and "/storage/sweeps/" in said
    done = stack.finish(members["member-b"].submit(spec).id)
    members["member-a"].cancel(victim.id)
    for trial in stack.client.trials(done.id):
        found = {name: summary.mean for name, summary in trial.metrics.items()}
        assert (found["loss"], found["rights"]) == (0, 0), stack.client.logs(done.id, trial.number)
        assert found["uid"] >= 20_000 and found["files_read"] > 0


def test_uploaded_ranks_span_both_workers(stack, members):
    sweep = stack.finish(members["member-a"].submit(ROOT / "examples/ddp_script/sweep.yaml").id)
    assert sweep.code and sweep.best.metrics["val_accuracy"].mean > 90


def test_down_and_up_in_the_middle_of_a_sweep_loses_no_epoch(stack):
    token = stack.token
    sweep, _ = start_slow_pair(stack)
    stack.compose("down")
    stack.up(workers=2)
    assert stack.token == token
    stack.finish(sweep.id)
    for trial in assert_undisturbed(stack, sweep.id):
        log = stack.client.logs(sweep.id, trial.number)
        assert "going on from the checkpoint" in log
        assert list(map(int, re.findall(r"^epoch (\d+):", log, re.M))) == list(range(1, 121))
    assert_mirrored(stack, sweep.id)


def test_a_killed_workers_trials_finish_on_the_other_from_their_checkpoints(stack):
    sweep, (victim, other) = start_slow_pair(stack)
    assert victim.details["node"] != other.details["node"]
    run("docker", "kill", victim.details["node"])  # A container's host name is its id.
    stack.finish(sweep.id)
    assert_undisturbed(stack, sweep.id)
    assert nodes_of(stack, sweep.id) == stack.workers() == {other.details["node"]}
    resumed_at = re.search(r"checkpoint of epoch (\d+)", stack.client.logs(sweep.id, victim.number))
    assert int(resumed_at[1]) > 1
    assert_mirrored(stack, sweep.id)


def test_a_backup_brings_everything_back(stack, grid, tmp_path):
    token, full, plain = stack.token, tmp_path / "full.tar", tmp_path / "plain.tar"
    model = stack.http.get(f"/sweeps/{grid.id}/trials/{grid.best.number}/model")
    stack.compose("down")
    for backup, option in ((full, "--with-secrets"), (plain, ".")):
        with backup.open("wb") as file:
            stack.compose("run", "--rm", "-T", "backup", "--create", option, stdout=file)
    for backup, keeps_token in ((full, True), (plain, False)):
        stack.compose("down", "--volumes")
        with backup.open("rb") as file:
            stack.compose("run", "--rm", "-T", "backup", "--extract", stdin=file)
        restored = stack.compose("run", "--rm", "-T", "secrets", "cat", "/secrets/token")
        assert (restored == token) == keeps_token
    upgrade = ["mlflow", "db", "upgrade", "postgresql:///mlflow"]
    stack.compose("run", "--rm", "-T", "mlflow", *upgrade)
    stack.up(workers=1)
    assert stack.client.sweep(grid.id).best == grid.best
    assert stack.http.get(model.url).raise_for_status().content == model.content
    assert_has_curves(stack, grid)


@pytest.fixture
def host_ip():
    """This machine's address on a network that is not the stack's."""
    subprocess.run(["docker", "network", "rm", OUTSIDE], capture_output=True)
    run("docker", "network", "create", OUTSIDE)
    yield run("docker", "network", "inspect", "-f", "{{(index .IPAM.Config 0).Gateway}}", OUTSIDE)
    run("docker", "network", "rm", OUTSIDE)


def test_a_worker_outside_the_compose_network_joins_and_runs_trials(stack, host_ip):
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as shared:
        Path(shared).chmod(0o777)
        cluster = {"DEPTHSWEEP_HEAD_IP": host_ip, "DEPTHSWEEP_STORAGE_DIR": shared}
        stack.compose("down")
        stack.compose.files.append("docker/multi-node.yml")
        stack.compose.variables |= cluster | {"DEPTHSWEEP_BIND": host_ip}
        stack.up(workers=1)
        token = stack.compose("exec", "-T", "head", "cat", "/ray/token")
        files = "docker/worker.yml", "docker/cpu.yml", "tests/compose/outside.yml"
        other = Project(OUTSIDE, *files, **cluster, RAY_AUTH_TOKEN=token, DEPTHSWEEP_CPUS=1)
        try:
            other("up", "--wait", "--build")
            eventually(lambda: len(stack.workers()) == 2, "both workers")
            sweep = stack.mirrored(stack.run(GRID).id)
            assert sweep.counts["complete"] == 4
            assert "other-machine" in nodes_of(stack, sweep.id) == stack.workers()
            assert sweep.mlflow_url.startswith(f"http://{host_ip}:{stack.mlflow_port}/")
            assert_has_curves(stack, sweep)
        finally:
            print(other("logs"), stack.compose("logs", "--tail=40"))
            other("down", "--volumes")
            stack.compose("down")
