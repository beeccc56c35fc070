"""A sweep runs with the variables and the Python of whoever started it."""

import contextvars
import os
import sys
import zipfile
from contextlib import chdir

import pytest

from depthsweep.service.home import starters
from depthsweep.service.home.backups.restoring import restore
from depthsweep.service.home.backups.writing import back_up
from depthsweep.service.runtime.claiming import claim
from depthsweep.service.supervisor.drivers import Drivers
from depthsweep.sweeps.domain.errors import Conflict
from depthsweep.sweeps.domain.hardware import Node
from depthsweep.sweeps.driver.messages import CODE_ARCHIVE
from depthsweep.sweeps.driver.script_jobs import STARTER
from depthsweep.sweeps.ledger import control, leases
from depthsweep.sweeps.processes.messages import Cluster
from depthsweep.sweeps.storage.files import Storage
from depthsweep.trainers.script.environments.starter import Starter
from tests.service.test_supervision import StandIn
from tests.support.projects import project
from tests.support.rig import Rig
from tests.support.script_rig import plan

SCRIPT = """
    import os, sys
    print("loss", "=", float(os.environ.get("SCALE", 1)) * int(sys.argv[1][-1]), sep="")
    print(f"key_length={len(os.getenv('SITE_TOKEN', ''))} marked={os.getenv('MARKED', 0)}")
"""
KEY = "correct-horse-battery"


@pytest.fixture
def planned(rig, tmp_path, monkeypatch):
    monkeypatch.setenv("SCALE", "100")
    spec = project(tmp_path / "project", SCRIPT, parameters={"x": [1, 2]})
    return plan(rig, spec.read_bytes(), spec.parent)


def started(rig, planned, **options):
    """By a `run` that has ended since."""
    with claim(rig.settings, rig.db, planned, fresh=False, **options) as claimed:
        return claimed


def orders_of_a_service(rig):
    """Those that it would give a driver now, if any."""
    driver, nodes = StandIn(rig.db), [Node(id="n", name="n", address="n", cpus=2, gpus=0)]
    cluster = Cluster(address="head", node_id="n", node_folder=rig.settings.home, nodes=nodes)
    Drivers(rig.settings, rig.db, lambda: driver).tick(cluster, None, None)
    if driver.orders:
        driver.kill()
    return driver.orders


def served(rig):
    """Each trial's metrics, once a service has run the sweep."""
    orders, place = orders_of_a_service(rig), rig.settings.home / "unpacked"
    Storage(rig.settings.storage_url, orders.sweep_id).read_folder(CODE_ARCHIVE, place)
    driver = contextvars.copy_context()
    driver.run(STARTER.set, orders.starter)
    with chdir(place):
        driver.run(rig.run, orders.sweep_id)
    return [trial.metrics for trial in rig.trials(orders.sweep_id)]


def test_a_service_continues_with_the_starters_variables_and_python(
    rig, planned, tmp_path, monkeypatch
):
    (python := tmp_path / "python").write_text(f'#!/bin/sh\nMARKED=7 exec {sys.executable} "$@"')
    python.chmod(0o755)
    with monkeypatch.context() as starter:
        starter.setattr(sys, "executable", str(python))
        started(rig, planned)
    monkeypatch.setenv("SCALE", "1")
    monkeypatch.setenv("SITE_TOKEN", "the-services-own")
    assert served(rig) == [{"loss": [x], "key_length": [0], "marked": [7]} for x in (100, 200)]


def test_the_sweep_of_a_live_run_is_taken_by_no_service_and_no_other_run(rig, planned, monkeypatch):
    first = started(rig, planned).sweep_id
    starting = leases.acquire(rig.db, leases.STARTING, os.getppid())
    assert orders_of_a_service(rig) is None
    with monkeypatch.context() as held_by_ctrl_z:
        held_by_ctrl_z.setattr(leases, "LIFETIME", -1.0)
        lease = leases.acquire(rig.db, leases.starter(first), os.getppid())
    leases.release(rig.db, starting)
    assert orders_of_a_service(rig) is None

    second = started(rig, planned)
    assert second.sweep_id != first and first in second.notices[0]
    control.cancel(rig.db, second.sweep_id)
    leases.release(rig.db, lease)
    assert orders_of_a_service(rig).sweep_id == first


def test_run_from_another_shell_keeps_the_variables_and_a_later_call_takes_new_ones(
    rig, planned, monkeypatch
):
    control.pause(rig.db, first := started(rig, planned).sweep_id)
    monkeypatch.setenv("UNREAD", "1")
    assert started(rig, planned, same_variables=True) == (first, True, [])
    monkeypatch.setenv("SCALE", "1")
    assert started(rig, planned) == (first, True, ["It keeps SCALE as at its start, not as here."])
    assert orders_of_a_service(rig).starter.variables["SCALE"] == "100"

    control.pause(rig.db, first)
    assert not started(rig, planned, same_variables=True).continued
    assert orders_of_a_service(rig).starter.variables["SCALE"] == "1"
    monkeypatch.setenv("SCALE", "100")
    assert started(rig, planned).sweep_id == first


def test_a_key_reaches_the_script_and_no_file(rig, planned, tmp_path, monkeypatch):
    monkeypatch.setenv("SITE_TOKEN", KEY)
    sweep_id = started(rig, planned).sweep_id
    for other in ("", "the-services-own"):
        monkeypatch.setenv("SITE_TOKEN", other)
        assert orders_of_a_service(rig) is None
        assert "SITE_TOKEN that looks like a key" in rig.sweep(sweep_id).reason
        control.resume(rig.db, sweep_id)
    monkeypatch.delenv("SITE_TOKEN")
    with pytest.raises(Conflict, match="started with SITE_TOKEN"):
        started(rig, planned)
    monkeypatch.setenv("SITE_TOKEN", KEY + "-2")
    assert "gets your SITE_TOKEN" in started(rig, planned).notices[0]
    assert served(rig)[0]["key_length"] == [len(KEY) + 2]
    files = filter(os.path.isfile, rig.settings.home.rglob("*"))
    assert [path for path in files if KEY.encode() in path.read_bytes()] == []


def test_a_backup_has_no_variables_and_its_sweep_says_so(rig, planned, tmp_path, monkeypatch):
    monkeypatch.setenv("PHRASE", KEY)
    sweep_id = started(rig, planned).sweep_id
    assert (rig.settings.home / "starters" / f"{sweep_id}.json").stat().st_mode & 0o077 == 0
    back_up(rig.settings, tmp_path / "backup.zip")
    with zipfile.ZipFile(tmp_path / "backup.zip") as archive:
        assert not any(KEY.encode() in archive.read(name) for name in archive.namelist())
    restore(rig.settings.model_copy(update={"home": tmp_path / "new"}), tmp_path / "backup.zip")
    restored = Rig(tmp_path / "new")
    assert orders_of_a_service(restored) is None
    assert "lacks the variables that it was started with" in restored.sweep(sweep_id).reason
    assert "so it gets yours" in started(restored, planned).notices[0]
    assert orders_of_a_service(restored).starter.variables["SCALE"] == "100"


def test_a_sweep_whose_python_is_gone_says_so(rig, planned, monkeypatch):
    with monkeypatch.context() as starter:
        starter.setattr(sys, "executable", "/gone/python")
        sweep_id = started(rig, planned).sweep_id
    assert orders_of_a_service(rig) is None
    assert "started with /gone/python, which is not here" in rig.sweep(sweep_id).reason
    assert "/gone/python, is gone" in started(rig, planned).notices[0]
    assert orders_of_a_service(rig).starter.python == sys.executable


@pytest.mark.parametrize(
    ("python", "path"), [("/gone/python", "/node/bin"), ("/bin/sh", "/laptop/bin:/bin")]
)
def test_another_machine_keeps_what_describes_itself(python, path, monkeypatch):
    node = {"PATH": "/node/bin", "TMPDIR": "/node/tmp", "HF_HOME": "/node/hf", "SCALE": "1"}
    monkeypatch.setattr(os, "environ", node | {"NCCL_SOCKET_IFNAME": "ib0"})
    given = {"PATH": "/laptop/bin:/bin", "TMPDIR": "/tmp", "HF_HOME": "/laptop/hf", "SCALE": "100"}
    here = Starter(variables=given | {"DATA": "/gone"}, python=python, host="laptop").on_this_node()
    assert here.python == (python if os.access(python, os.X_OK) else sys.executable)
    assert here.variables == os.environ | {"PATH": path, "SCALE": "100", "DATA": "/gone"}


@pytest.mark.parametrize(
    ("variable", "is_key"),
    [
        ("HF_TOKEN=hf_abcdefghijklmnop", True),
        ("AWS_ACCESS_KEY_ID=EXAMPLEEXAMPLE", True),
        ("PGPASSWORD=horse", True),
        ("MYSQL_PWD=horse", True),
        ("STORE=postgresql://me:horse@db/runs", True),
        ("OPENAI=sk-a1b2c3d4e5f6g7h8i9j0k1l2", True),
        ("MAX_TOKENS=512", False),
        ("TOKENIZERS_PARALLELISM=false", False),
        ("TOKENIZER=bert-base-uncased", False),
        ("GIT_AUTHOR_NAME=someone", False),
        ("DATA=/data/0123456789abcdef0123456789abcdef", False),
        ("CUBLAS_WORKSPACE_CONFIG=:4096:8", False),
    ],
)
def test_what_looks_like_a_key(variable, is_key):
    assert starters.looks_like_a_key(*variable.split("=")) == is_key
