"""Scripts of several ranks, with a second node played in this process. tests/cluster has gloo."""

import json
import socket
import textwrap

import psutil
import pytest

from depthsweep.sweeps.domain.hardware import GpuFault
from depthsweep.sweeps.ledger import control
from depthsweep.trainers.interface import Host
from depthsweep.trainers.script import ranks
from depthsweep.trainers.script.follower import Follower
from tests.support.script_rig import log_of, plan, submitted
from tests.support.stack import is_alive

LOOPBACK = socket.if_indextoname(1)
START = """
import json, os, pathlib, signal, sys, time
rank, notes = int(os.environ["RANK"]), pathlib.Path({notes!r})
(notes / f"pid-{{os.getpid()}}").touch()
saved = pathlib.Path(os.environ["DEPTHSWEEP_CHECKPOINT_DIR"], "deep", "state")
"""


@pytest.fixture
def sweep(rig, tmp_path):
    """Runs a script as ranks 0 and 1 here, and rank 2 elsewhere. Nothing of it may be left."""
    for name in ("code", "notes"):
        (tmp_path / name).mkdir()
    follower = Follower()
    hosts = [
        Host(address="127.0.0.1", ranks=2, gpus=("5", "6")),
        Host(
            address="127.0.0.1",
            ranks=1,
            gpus=("0",),
            follower=lambda method, *arguments: getattr(follower, method)(*arguments),
        ),
    ]

    def run(body, meanwhile=lambda driver: None, variables=None, **worker_has):
        text = START.format(notes=str(tmp_path / "notes")) + textwrap.dedent(body)
        (tmp_path / "code" / "train.py").write_text(text)
        spec = {"program": "train.py", "metric": "loss", "resources": {"processes": 3}}
        spec["environment"] = {"variables": variables or {}}
        with submitted(rig, plan(rig, spec, tmp_path / "code")) as sweep_id:
            driver = rig.driver(sweep_id, slots=1, gpus=1)
            driver.worker_has = {"hosts": hosts} | worker_has
            meanwhile(driver)
            driver.finish()
        pids = {int(path.name[4:]) for path in (tmp_path / "notes").glob("pid-*")}
        assert not [p for p in psutil.process_iter() if p.pid in pids and is_alive(p)]
        return rig.trials(sweep_id)[0], log_of(rig, sweep_id)

    return run


def test_ranks_get_torchruns_variables_and_only_the_first_reports(sweep, tmp_path):
    trial, log = sweep("""
        (notes / str(rank)).write_text(json.dumps(dict(os.environ)))
        import depthsweep
        depthsweep.report(extra=rank)
        for epoch in (1, 2):
            print(f"loss={rank + 1 / epoch}")
    """)
    assert (trial.state, trial.epochs_done) == ("complete", 2)
    assert (trial.metrics["loss"], trial.metrics["extra"]) == ([0.5], [0])
    assert "[rank 1] loss=1.5" in log and "[rank 2] loss=2.5" in log
    seen = [json.loads((tmp_path / "notes" / rank).read_text()) for rank in "012"]
    for name, values in {
        "LOCAL_RANK": ["0", "1", "0"],
        "LOCAL_WORLD_SIZE": ["2", "2", "1"],
        "GROUP_RANK": ["0", "0", "1"],
        "WORLD_SIZE": ["3"] * 3,
        "CUDA_VISIBLE_DEVICES": ["5,6", "5,6", "0"],
        "MASTER_PORT": [seen[0]["MASTER_PORT"]] * 3,
        "DEPTHSWEEP_SEED": [str(trial.seeds[0])] * 3,
        "GLOO_SOCKET_IFNAME": [LOOPBACK] * 3,
        "NCCL_SOCKET_IFNAME": [f"={LOOPBACK}"] * 3,
    }.items():
        assert [variables[name] for variables in seen] == values


@pytest.mark.parametrize(
    ("of_node", "of_spec", "used"),
    [
        ({"NCCL_SOCKET_IFNAME": "ib0", "GLOO_SOCKET_IFNAME": ""}, {}, f"ib0 and {LOOPBACK}"),
        ({}, {"NCCL_SOCKET_IFNAME": "ib1", "GLOO_SOCKET_IFNAME": "eth1"}, "ib1 and eth1"),
    ],
)
def test_an_interface_that_someone_chose_is_kept(sweep, monkeypatch, of_node, of_spec, used):
    for name, value in of_node.items():
        monkeypatch.setenv(name, value)
    body = """
        print("via", os.environ["NCCL_SOCKET_IFNAME"], "and", os.environ["GLOO_SOCKET_IFNAME"])
        print("loss=1")
    """
    _, log = sweep(body, variables=of_spec)
    assert log.count(f"via {used}\n") == 3


@pytest.mark.parametrize("victim", [0, 1, 2])
def test_when_a_rank_is_killed_all_go_on_from_the_checkpoint(sweep, tmp_path, victim):
    def kill_once_saved(driver):
        driver.rounds(1)
        (tmp_path / "notes" / "die").touch()

    trial, log = sweep(
        f"""
        if saved.exists() and (notes / "die").exists():
            print(f"epoch=2 loss={{saved.read_text()}}")
            sys.exit()
        if rank == 0:
            saved.parent.mkdir(exist_ok=True)
            saved.write_text("0.25")
            print("epoch=1 loss=0.5")
        while rank != {victim} or not (notes / "die").exists():
            time.sleep(0.05)
        os.kill(os.getpid(), signal.SIGKILL)
        """,
        kill_once_saved,
    )
    assert (trial.state, trial.epochs_done, trial.metrics["loss"]) == ("complete", 2, [0.25])
    assert f"in rank {victim}, the script was ended by signal 9" in log
    assert "[rank 2] epoch=2 loss=0.25" in log


@pytest.mark.parametrize("savers", [[0], [0, 1, 2]])
def test_ranks_resume_from_their_own_folder_only_if_it_is_whole(sweep, tmp_path, savers):
    def crash_once_saved(driver):
        driver.rounds(2)
        (tmp_path / "notes" / "die").touch()

    trial, log = sweep(
        f"""
        last = pathlib.Path(f"last-{{rank if rank in {savers} else 0}}.pt")
        if (notes / "die").exists():
            print(f"epoch=3 loss={{last.read_text() if last.exists() else 9}}")
            sys.exit()
        if rank in {savers}:
            last.write_text("0.25")
        print("epoch=1 loss=0.5")
        (notes / f"saved-{{rank}}").touch()
        while len(list(notes.glob("saved-*"))) < 3:
            time.sleep(0.05)
        time.sleep(1)  # The other node is asked for news five times a second.
        print("epoch=2 loss=0.4")
        while rank or not (notes / "die").exists():
            time.sleep(0.05)
        os.kill(os.getpid(), signal.SIGKILL)
        """,
        crash_once_saved,
    )
    resumed = 0.25 if savers == [0] else 9
    assert (trial.metrics["loss"], f"[rank 2] epoch=3 loss={resumed}" in log) == ([resumed], True)


def test_a_rank_that_always_dies_fails_the_trial(sweep):
    trial, _ = sweep("os.kill(os.getpid(), signal.SIGSEGV) if rank == 1 else time.sleep(99)")
    assert trial.state == "failed"
    assert "5 times in a row" in trial.reason and "in rank 1" in trial.reason


def test_the_reason_is_that_of_the_rank_that_failed_by_itself(sweep, monkeypatch):
    monkeypatch.setattr(ranks, "_GRACE_SECONDS", 1.5)
    trial, _ = sweep("""
        while len(list(notes.iterdir())) < 3:
            time.sleep(0.01)
        if rank == 0:
            raise RuntimeError("[gloo/transport/tcp/pair.cc] Connection closed by peer")
        time.sleep(0.2 if rank == 2 else 99)
        raise KeyError("label")
    """)
    assert trial.reason == "in rank 2, the script exited with status 1: KeyError: 'label'"


def test_a_pause_leaves_no_rank_behind(sweep, rig):
    def pause(driver):
        driver.rounds(1)
        control.pause(rig.db, driver.sweep_id, now=True)

    body = """
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        print("loss=1")
        time.sleep(99)
    """
    assert sweep(body, pause)[0].state == "pending"


def test_a_script_is_not_blamed_for_a_gpu_that_has_gone(sweep):
    faults = [[], [GpuFault(node_id="n", gpu="5", reason="gone")]]
    trial, log = sweep("sys.exit('no device')", check_gpus=lambda _: faults.pop())
    assert "to go on later: GPU 5 cannot be opened (gone)" in log
    assert (trial.state, faults) == ("failed", [])


def test_a_script_has_ended_before_its_gpus_are_probed(sweep, tmp_path):
    def check_gpus(open_here):
        alive.append(any(psutil.pid_exists(int(p.name[4:])) for p in tmp_path.glob("notes/pid-*")))
        return []

    alive = []
    body = "os.kill(os.getpid(), signal.SIGKILL) if rank == 2 else time.sleep(99)"
    assert sweep(body, check_gpus=check_gpus)[0].state == "failed"
    assert alive == [False] * 5


def test_a_checkpoint_that_would_not_be_kept_whole_is_refused(sweep):
    trial, _ = sweep("(saved.parents[1] / f'shard-{rank}').touch(); time.sleep(99)")
    assert "wrote shard-2" in trial.reason and "resources.one_node" in trial.reason
