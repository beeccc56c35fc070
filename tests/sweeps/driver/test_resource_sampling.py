import json
from contextlib import closing

import pytest

from depthsweep.service.home.backups.writing import back_up
from depthsweep.sweeps.domain.errors import StorageError
from depthsweep.sweeps.domain.hardware import Resources
from depthsweep.sweeps.domain.jobs import JobId
from depthsweep.sweeps.driver import resource_sampling
from depthsweep.sweeps.ledger import control, outbox
from depthsweep.sweeps.mirror import result_files
from depthsweep.sweeps.storage import resource_use
from depthsweep.sweeps.storage.files import Storage
from depthsweep.sweeps.storage.resource_use import MAX_SAMPLES, Sample
from depthsweep.trainers import resource_meter
from depthsweep.trainers.gpu.utilization import GpuUse
from depthsweep.trainers.interface import Host
from depthsweep.trainers.script.follower import Follower
from tests.support import script_rig
from tests.support.backups import restored
from tests.support.mirror import orders_for
from tests.support.projects import project
from tests.support.rig import files
from tests.support.stack import eventually

TOY = {"trainer": "toy", "parameters": {"x": [0.1, 0.2], "epochs": 5}}


@pytest.fixture(autouse=True)
def own_sampler(monkeypatch):
    """Without the jobs that other tests have left open."""
    monkeypatch.setattr(resource_sampling, "_SAMPLER", resource_sampling._Sampler())
    monkeypatch.setattr(resource_sampling, "INTERVAL_SECONDS", 0.05)
    monkeypatch.setattr(resource_sampling, "FLUSH_SECONDS", 0)
    monkeypatch.setattr(resource_sampling, "_MOST_OF_A_CPU", 0.5)


def samples(rig, sweep_id, trial=0):
    return resource_use.read(Storage(rig.settings.storage_url, sweep_id), JobId(trial, 0))


def test_a_scripts_ranks_are_sampled_and_its_metrics_gain_nothing(rig, tmp_path):
    script = f"""
        import glob, json, time
        held = b"x" * 2**26
        def is_seen():
            files = glob.glob("{rig.settings.home}/sweeps/*/resource-use/0.json")
            return files and any(row[7] > 2**27 for row in json.load(open(files[0]))["samples"])
        while not is_seen():
            time.sleep(0.05)
        print("loss=1")
    """
    spec = project(folder := tmp_path / "project", script, resources={"processes": 2})
    with script_rig.submitted(rig, script_rig.plan(rig, spec.read_bytes(), folder)) as sweep_id:
        driver = rig.driver(sweep_id)
        driver.job_changes = {"resources": Resources(1, 0, processes=2)}
        driver.finish()
    assert rig.trials(sweep_id)[0].metrics == {"loss": [1]}
    use = resource_use.combined(samples(rig, sweep_id))
    assert (use.jobs, use.cpus_granted, use.gpu_percent) == (1, 2, None)
    assert use.memory_bytes > 2**27


def test_jobs_in_one_process_say_that_they_share_it(rig):
    driver = rig.driver(sweep_id := rig.submit(TOY)).rounds(1)
    shared = eventually(lambda: set(samples(rig, sweep_id, 0)) & set(samples(rig, sweep_id, 1)))
    assert all(sample.jobs == 2 and sample.memory_bytes > 0 for sample in shared)
    driver.finish()


def test_samples_are_in_a_backup_and_go_with_their_sweep(rig, tmp_path):
    driver = rig.driver(sweep_id := rig.submit(TOY)).rounds(1)
    eventually(lambda: samples(rig, sweep_id))
    driver.finish()
    taken = samples(rig, sweep_id)
    back_up(rig.settings, tmp_path / "backup.zip")
    control.delete(rig.db, sweep_id)
    (deleted,) = outbox.unmirrored_sweeps(rig.db)
    result_files.update(orders_for(rig, "unused"), deleted)
    assert not (rig.settings.home / "sweeps" / sweep_id).exists()
    with closing((copy := restored(tmp_path / "backup.zip")).db):
        assert samples(copy, sweep_id) == taken


def test_ranks_on_another_node_are_added(rig, monkeypatch):
    uses = {("0",): GpuUse(90, 100), ("4", "5"): GpuUse(30, 20)}
    monkeypatch.setattr(resource_meter, "gpu_use", uses.get)
    follower = Follower()
    there = Host(
        address="b", ranks=2, gpus=("4", "5"), follower=lambda n, *a: getattr(follower, n)(*a)
    )
    driver = rig.driver(sweep_id := rig.submit(TOY), slots=1)
    driver.worker_has = {"hosts": [Host(address="a", ranks=1, gpus=("0",)), there]}
    driver.rounds(1)
    (first, *_) = eventually(lambda: samples(rig, sweep_id))
    assert (first.gpu_percent, first.gpu_memory_bytes) == (50, 120)
    driver.finish()


def test_a_job_that_ends_between_two_readings_stores_nothing(rig, monkeypatch):
    monkeypatch.setattr(resource_sampling, "INTERVAL_SECONDS", 3600)
    assert rig.run(sweep_id := rig.submit(TOY)).state == "finished"
    assert files(rig, sweep_id, "resource-use") == []


@pytest.mark.parametrize(
    ("owner", "name", "error"),
    [(resource_meter.ResourceMeter, "read", OSError), (resource_use, "append", StorageError)],
)
def test_a_job_outlasts_a_fault_in_sampling(rig, monkeypatch, owner, name, error):
    calls = []

    def fail(*arguments):
        calls.append(arguments)
        raise error("broken")

    monkeypatch.setattr(owner, name, fail)
    driver = rig.driver(sweep_id := rig.submit(TOY)).rounds(1)
    eventually(lambda: len(calls) > 1)
    driver.finish()
    assert [trial.state for trial in rig.trials(sweep_id)] == ["complete"] * 2


def test_a_long_job_keeps_its_means_its_peak_and_its_pause_in_a_bounded_file(tmp_path):
    storage, job = Storage(str(tmp_path), "a"), JobId(3, 1)
    taken = [
        Sample(3 * k + 500 * (k > 200), 3, 0, 1, 2, 0, k % 3, 99 if k == 7 else 5)
        for k in range(900)
    ]
    for part in (taken[:450], taken[450:]):
        resource_use.append(storage, job, part)
    kept = resource_use.read(storage, job)
    assert len(kept) == MAX_SAMPLES and kept[-40:] == taken[-40:]
    whole = resource_use.combined(kept)
    assert (whole.seconds, whole.cpus, whole.memory_bytes) == (2700, pytest.approx(1, 1e-3), 99)
    assert not any(sample.at - sample.seconds < 800 < sample.at for sample in kept)


def test_a_damaged_file_is_no_samples_and_a_newer_one_is_left_alone(tmp_path):
    storage, job = Storage(str(tmp_path), "a"), JobId(0, 0)
    storage.write("resource-use/0.json", b'{"form')
    assert resource_use.read(storage, job) == []
    storage.write("resource-use/0.json", json.dumps({"format": 2}).encode())
    with pytest.raises(StorageError, match="newer depthsweep"):
        resource_use.append(storage, job, [])
