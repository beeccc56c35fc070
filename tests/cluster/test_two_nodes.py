"""Ranks that meet through gloo, and a node that is drained. Each node offers one core."""

import os
import re
import shutil
import sys
from datetime import datetime, timedelta
from pathlib import Path

import psutil
import pytest

from depthsweep.service.client import ApiError, Client
from tests.cluster import ddp
from tests.support.checks import assert_undisturbed
from tests.support.cluster import Cluster
from tests.support.os_users import PYTHON, folder_for_other_users
from tests.support.projects import project
from tests.support.stack import eventually, toy_spec


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    (folder / "programs").mkdir()
    shutil.copy(Path(ddp.__file__), folder / "programs")
    settings = {"token": "token-secret-4711", "allow_code": "true", "checkpoint_seconds": 1}
    made = Cluster(folder / "home", programs_dir=folder / "programs", **settings)
    try:
        made.start_role("head", "head")
        for name in "ab":
            made.start_role(name, "worker", "--cpus=1", "--gpus=0")
        yield made.start()
    finally:
        made.stop()


def script_processes():
    """The ranks and their launchers. Sent over HTTP, they inherit no test's mark."""
    return [
        process
        for process in psutil.process_iter(["cmdline"])
        if any(word.endswith("/programs/ddp.py") for word in process.info["cmdline"] or ())
    ]


def assert_right(cluster, sweep_id, trial):
    right = [loss for _, loss in ddp.losses(trial.params["lr"], trial.epochs_done, ddp.X)]
    epochs = cluster.client.history(sweep_id, trial.number)
    assert [epoch.metrics["val_loss"].mean for epoch in epochs] == pytest.approx(right, rel=1e-9)


def test_ddp_across_nodes_loses_a_rank_is_paused_and_pruned_and_has_the_right_numbers(cluster):
    sweep = cluster.client.submit(
        {
            "program": "ddp.py",
            "metric": "val_loss",
            "resources": {"processes": 2},
            "parameters": {"lr": [0.1, 0.001], "epochs": 25},
            "early_terminate": {"type": "hyperband", "min_iter": 2, "max_iter": 20},
        }
    )
    cluster.running(sweep.id, 1, past_epoch=3)
    ranks = {process.environ().get("RANK"): process for process in script_processes()}
    first, second = ranks["0"], ranks["1"]
    assert {cluster.node_of_process(first.pid), cluster.node_of_process(second.pid)} == {"a", "b"}
    second.kill()
    eventually(lambda: not first.is_running(), "the other rank to end")
    cluster.running(sweep.id, 1, past_epoch=cluster.client.trial(sweep.id, 0).epochs_done + 1)

    cluster.client.pause(sweep.id)
    cluster.until(sweep.id, lambda sweep: sweep.state == "paused")
    assert not script_processes()
    cluster.client.resume(sweep.id)
    cluster.finish(sweep.id)

    good, poor = cluster.client.trials(sweep.id)
    assert (good.state, good.epochs_done, poor.state) == ("complete", 25, "pruned")
    for trial in (good, poor):
        assert_right(cluster, sweep.id, trial)
    log = cluster.client.logs(sweep.id, 0)
    assert "in rank 1, the script was ended by signal 9" in log
    assert log.count("going on from the checkpoint") == 2
    eventually(lambda: not script_processes(), "the pruned ranks to end", timeout=15)


def test_torchrun_commands_run_side_by_side(cluster):
    command = ["torchrun", "--nproc_per_node=2", "--master_port=29500", "${program}"]
    spec = {"program": "ddp.py", "command": command, "metric": "val_loss"}
    sweep = cluster.run(spec | {"parameters": {"lr": [0.1, 0.2], "epochs": 3}})
    assert sweep.counts["complete"] == 2
    for trial in cluster.client.trials(sweep.id):
        assert trial.epochs_done == 3
        assert_right(cluster, sweep.id, trial)


def test_a_members_code_runs_only_on_the_node_that_keeps_it_apart(cluster, tmp_path):
    member = Client(cluster.url, cluster.client.add_user("member-a").token)
    script = "import os\nprint(f'loss={os.getuid()}')"
    spec = project(tmp_path, script, environment=PYTHON, parameters={"x": [1, 2, 3]})

    def workers():
        return [node for node in cluster.client.cluster().nodes if node.cpus]

    eventually(lambda: len(workers()) == 2, "the plain nodes")
    with pytest.raises(ApiError, match="DEPTHSWEEP_TRUST_MEMBERS=true"):
        member.submit(spec)
    with folder_for_other_users() as cache:
        apart = {"DEPTHSWEEP_TRIAL_UIDS": "63000-63199", "DEPTHSWEEP_CACHE_DIR": str(cache)}
        cluster.start_role("apart", "worker", "--cpus=1", "--gpus=0", **apart)
        eventually(lambda: len(workers()) == 3, "the node that keeps code apart")
        sweep = cluster.finish(member.submit(spec).id)
        assert cluster.stop_role("apart") == 0
    users = [trial.metrics["loss"].mean for trial in cluster.client.trials(sweep.id)]
    assert [63_000 <= user < 63_200 for user in users] == [True] * 3
    member.extend(sweep.id, seeds=2)
    cluster.until(sweep.id, lambda sweep: "DEPTHSWEEP_TRIAL_UIDS" in (sweep.reason or ""))
    member.cancel(sweep.id)


def test_a_drained_node_hands_its_job_over_and_no_epoch_is_trained_twice(cluster):
    sweep = cluster.client.submit(toy_spec(x=[0, 1], epochs=40, sleep=0.2))
    moved, _ = cluster.running(sweep.id, 2, past_epoch=2)
    assert cluster.stop_role(cluster.node_of(moved)) == 0
    cluster.finish(sweep.id)
    for trial in assert_undisturbed(cluster, sweep.id):
        log = cluster.client.logs(sweep.id, trial.number)
        assert re.findall(r"^epoch (\d+):", log, re.M) == [str(n) for n in range(1, 41)]
        assert log.count("to go on later") == (trial.number == moved.number)


@pytest.mark.skipif(sys.platform != "linux", reason="needs taskset")
def test_a_node_offers_the_cores_that_it_may_use_and_leaves_in_time(cluster):
    before = {node.id for node in cluster.client.cluster().nodes}
    end = (datetime.now() + timedelta(seconds=35)).isoformat(timespec="seconds")
    one_core = ["taskset", "-c", str(min(os.sched_getaffinity(0)))]
    cluster.start_role("c", "worker", "--leave-by", end, "--drain-seconds=1", within=one_core)
    new = eventually(lambda: [n for n in cluster.client.cluster().nodes if n.id not in before])
    assert new[0].cpus == 1
    assert cluster.roles.pop("c").wait(120) == 0
