"""`run --slurm` on a real Slurm with two compute nodes. `make test-slurm` runs these."""

import json
import os
import re
import shutil
import signal
import sqlite3
import subprocess
import sys
import tempfile
from collections import Counter
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.slurm import NODES, Account, Slurm, why_it_cannot_start
from tests.support.stack import eventually

EPOCHS, VALUES = 16, [0.1, 0.3, 0.5]
SPEC = {
    "program": "train.py",
    "method": "grid",
    "metric": {"name": "val_error", "goal": "minimize"},
    "parameters": {"x": VALUES, "epochs": EPOCHS},
}
PATIENCE = 600


@pytest.fixture(scope="module")
def cluster():
    if why := why_it_cannot_start():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(why)
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        (root := Path(name)).chmod(0o755)
        with Slurm(root) as started:
            yield started


@pytest.fixture
def slurm(cluster):
    yield cluster
    for log in cluster.disk.glob("*/depthsweep-home/logs/slurm-*.log"):
        print(log, log.read_text(), sep="\n")
    if jobs := cluster.run("squeue", "--noheader", "--format=%i").stdout.split():
        cluster.run("scancel", *jobs)
    cluster.wait_until_empty()


class Project(Account):
    def __init__(self, slurm, name, user=None, epoch_seconds=0.2):
        super().__init__(slurm, name, user)
        shutil.copy(Path(__file__).with_name("train.py"), self.disk)
        (self.disk / "sweep.json").write_text(json.dumps(SPEC))
        outside = self.disk.with_name(f"{name}-outside")
        outside.mkdir()
        outside.chmod(0o777)
        self.gate, self.trace = outside / "gate", outside / "trace"
        self.trace.mkdir()
        self.trace.chmod(0o777)
        self.variables |= {"GATE": str(self.gate), "TRACE": str(self.trace)}
        self.variables["EPOCH_SECONDS"] = str(epoch_seconds)

    def submit(self, options, *more, **variables):
        return self.json("run", "sweep.json", "--slurm", options, *more, **variables)["id"]

    def trained(self):
        """How often each epoch of each trial was trained."""
        return Counter(line for at in self.trace.iterdir() for line in at.read_text().splitlines())

    def run_up_to(self, epoch, trials):
        """Lets trials train that far, and waits until this many have."""
        self.gate.write_text(str(epoch))

        def have_come():
            return sum(line.endswith(f" {epoch}") for line in self.trained()) >= trials

        eventually(have_come, f"epoch {epoch}", PATIENCE)

    def numbers(self, sweep_id):
        """From the home's own ledger, which must be sound."""
        with closing(sqlite3.connect(self.disk / "depthsweep-home" / "ledger.db")) as ledger:
            assert ledger.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
            return [ledger.execute(query, [sweep_id]).fetchall() for query in NUMBERS]


NUMBERS = (
    "SELECT state, best_number FROM sweeps WHERE id = ?",
    "SELECT number, state, params, seeds, metrics FROM trials WHERE sweep_id = ? ORDER BY 1",
    "SELECT trial, replicate, epoch, metrics FROM epochs WHERE sweep_id = ? ORDER BY 1, 2, 3",
)


@pytest.fixture(scope="module")
def undisturbed(cluster):
    project = Project(cluster, "plain", epoch_seconds=0)
    numbers = project.numbers(project.json("run", "sweep.json")["id"])
    assert len(numbers[2]) == len(VALUES) * EPOCHS
    return numbers


def ours(slurm, host):
    return [(p, line) for p, line in slurm.processes(host) if re.search("depthsweep|ray", line)]


def test_a_sweep_longer_than_its_time_limit_ends_with_an_undisturbed_runs_numbers(
    slurm, undisturbed
):
    project = Project(slurm, "long")
    project.gate.write_text("0")
    sweep_id = project.submit("--nodes=2 --time=2 --hold")
    job = project.job_of(sweep_id)
    assert not ours(slurm, "login")
    assert f"waiting for Slurm job {job}: JobHeldUser" in project("show").stdout
    slurm.run("scontrol", "release", job)
    project.run_up_to(5, trials=2)
    assert project.json("show")["state"] == "running"
    eventually(lambda: slurm.job(job, "RestartCnt") == "1", "the time limit", PATIENCE)
    project.gate.unlink()
    watched = project("watch")
    assert "is finished: 3 complete" in watched.stdout and "is running" in watched.stderr
    slurm.wait_until_empty()
    restarts = int(slurm.job(job, "RestartCnt"))
    assert restarts >= 1 and slurm.job(job, "State") == "COMPLETED"
    assert project.json("best")["params"]["x"] == 0.3
    assert project.numbers(sweep_id) == undisturbed
    # A script that is stopped between an epoch and its save repeats that one.
    assert project.trained().total() <= len(VALUES) * (EPOCHS + restarts)
    assert {file.name for file in project.trace.iterdir()} == set(NODES)
    assert (project.disk / "depthsweep-home" / "results" / sweep_id / "report.html").exists()
    eventually(lambda: not any(ours(slurm, node) for node in NODES), "the nodes to be empty")


def test_pause_preemption_and_a_killed_job_change_no_number(slurm, undisturbed):
    project = Project(slurm, "troubled")
    project.gate.write_text("0")
    sweep_id = project.submit("--partition=graceful --nodelist=node1 --cpus-per-task=3")
    project.run_up_to(3, trials=3)
    assert project.json("pause")["state"] in ("pausing", "paused")
    project.gate.write_text("6")
    slurm.wait_until_empty()
    assert project.json("show")["state"] == "paused"

    assert "Slurm job" in project("resume").stdout and not ours(slurm, "login")
    job = project.job_of(sweep_id)
    project.run_up_to(8, trials=3)
    urgent = ["--partition=urgent", "--nodelist=node1", "--exclusive", "--output=/dev/null"]
    slurm.run("sbatch", *urgent, "--wrap=true")
    eventually(lambda: slurm.job(job, "RestartCnt") == "1", "the job to requeue", PATIENCE)

    project.run_up_to(12, trials=3)
    assert slurm.job(job, "PreemptTime") == "N/A"  # Or each later run would pass for preempted.
    for process, _ in ours(slurm, "node1"):
        if process.is_running():
            process.send_signal(signal.SIGKILL)
    slurm.wait_until_empty()
    sweep = project.json("show")
    assert sweep["state"] == "paused" and f"job {job} ended as FAILED" in sweep["reason"]
    project.gate.unlink()
    project("resume")
    slurm.wait_until_empty()
    assert project.json("show")["state"] == "finished"
    assert project.numbers(sweep_id) == undisturbed


def test_two_jobs_and_a_run_share_a_home(slurm, undisturbed):
    project = Project(slurm, "crowded")
    project.gate.write_text("0")
    first = project.submit("--nodelist=node1")
    second = project.submit("--nodelist=node2", "--fresh")
    eventually(lambda: all(ours(slurm, node) for node in NODES), "both jobs", PATIENCE)
    command = project.command("run", "sweep.json", "--json")
    variables = slurm.env | project.variables
    with subprocess.Popen(command, env=variables, stdout=subprocess.PIPE) as local:
        try:
            eventually(lambda: any("train.py" in at for _, at in slurm.processes("login")), "a run")
            project.gate.write_text("4")
            eventually(lambda: len(list(project.trace.iterdir())) == 3, "all three", PATIENCE)
            refused = project("ls", "--home", "depthsweep-home", on="node2", check=False)
            assert "is in use on login" in refused.stderr
            assert [sweep["state"] for sweep in project.json("ls")["items"]] == ["running"] * 3
            assert project.json("cancel", second)["state"] == "cancelled"
        finally:
            project.gate.unlink()
        third = json.loads(local.communicate()[0])["id"]
    slurm.wait_until_empty()
    states = {sweep["id"]: sweep["state"] for sweep in project.json("ls")["items"]}
    assert states == {first: "finished", second: "cancelled", third: "finished"}
    assert project.numbers(first) == project.numbers(third) == undisturbed
    with closing(sqlite3.connect(project.disk / "depthsweep-home" / "mlflow.db")) as store:
        assert store.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


def test_two_users_share_a_node_and_nothing_else(slurm, undisturbed):
    if not Path(f"/usr/bin/python3.{sys.version_info.minor}").exists():
        pytest.skip("needs the system's Python to be of the tests' version")
    projects = [Project(slurm, user, user) for user in ("daemon", "nobody")]
    ids = []
    for project in projects:
        project.gate.write_text("0")
        ids.append(project.submit("--nodelist=node1", MY_TOKEN="key-4711-of-the-shell"))
    for project in projects:
        project.run_up_to(1, trials=1)
    tokens = [next(project.disk.glob("*/slurm/*/ray-token-*")) for project in projects]
    secrets = [token.read_text() for token in tokens] + ["key-4711-of-the-shell"]
    lines = [line for _, line in slurm.processes("node1")]
    assert len(set(secrets)) == 3 and not [s for s in secrets for line in lines if s in line]

    owner, other = projects
    on_the_node = {"on": "node1", "user": other.user, "check": False}
    assert "Permission denied" in slurm.run("cat", tokens[0], **on_the_node).stderr
    address = re.search(r"starts Ray at (\S+),", owner.log(ids[0]))[1]
    joining = ["worker", "--address", address, "--home", "worker"]
    refused = other(*joining, on="node1", check=False, RAY_AUTH_TOKEN_PATH=str(tokens[1]))
    assert "refuses its token" in refused.stderr

    slurm.run("scancel", other.job_of(ids[1]))
    owner.gate.unlink()
    slurm.wait_until_empty()
    assert owner.json("show")["state"] == "finished" and owner.numbers(ids[0]) == undisturbed
    sweep = other.json("show")
    assert sweep["state"] == "paused" and "ended as CANCELLED" in sweep["reason"]
    assert not sweep["counts"]["complete"] and not sweep["counts"]["failed"]
