"""One real service, with its Ray and its MLflow, on four simulated GPUs of 16 GiB."""

import json
import os
import subprocess
from collections import Counter
from pathlib import Path

import psutil
import pytest

from tests.support.checks import assert_mirrored, mlflow_points
from tests.support.stack import Stack, eventually

EXAMPLE = Path(__file__).parents[2] / "examples" / "usps.yaml"
RATES = [number / 1000 for number in range(1, 17)]


@pytest.fixture(scope="module")
def box(tmp_path_factory):
    data = os.environ.get("DEPTHSWEEP_TEST_DATA")
    settings = {"data_dir": Path(data).resolve()} if data else {}
    made = Stack(tmp_path_factory.mktemp("box") / "home", cpus=4, **settings)
    made.env["PYTHONPATH"] = str(Path(__file__).with_name("plugin"))
    del made.env["CUDA_VISIBLE_DEVICES"]  # Ray is to count the GPUs itself.
    with made:
        yield made


def spec(trainer="sresnet", **parameters):
    return {"trainer": trainer, "dataset": "digits", "method": "grid", "parameters": parameters}


def epochs_of(box, sweep, trial):
    return [epoch.epoch for epoch in box.client.history(sweep.id, trial.number)]


def assert_trained_whole(box, sweep, trials):
    for trial in trials:
        assert trial.state == "complete", trial.reason
        assert trial.details["device"] == "cuda (Simulated GPU)"
        assert trial.details["execution"] == "CUDA graph"
        assert epochs_of(box, sweep, trial) == list(range(1, trial.params["epochs"] + 1))


def test_the_usps_example_sent_by_curl_ends_with_its_curves_in_mlflow(box, events):
    """Without the real data sets, the digits stand in for USPS."""
    text = EXAMPLE.read_text()
    if "DEPTHSWEEP_DATA_DIR" not in box.env:
        text = text.replace("dataset: usps", "dataset: digits")
    curl = ["curl", "--fail", "--silent", "--data-binary", "@-", f"{box.url}/sweeps"]
    answer = subprocess.check_output(curl, input=text, text=True)
    sweep = box.finish(json.loads(answer)["id"])
    assert_mirrored(box, sweep.id)

    trials = list(box.client.trials(sweep.id))
    assert len(trials) == 6
    assert_trained_whole(box, sweep, trials)
    for trial in box.client.trials(sweep.id):  # Only now does each have its run.
        points = mlflow_points(box, trial.mlflow_run_id, "val_error")
        assert [epoch for epoch, _ in points] == list(range(1, 11))
    # Three GPUs can take all six trials before the fourth starts. The next test fills all four.
    assert set(Counter(event.gpus for event in events("start")).values()) == {1}
    assert {event.detail for event in events("start")} == {"32 queues"}


def test_packed_trials_pause_give_up_their_gpus_and_go_on(box, events):
    sweep = box.client.submit(spec(depth=8, lr=RATES, batch_size=16, epochs=100_000))

    def epochs_done():
        return [trial.epochs_done for trial in box.client.trials(sweep.id)]

    eventually(lambda: len(done := epochs_done()) == 16 and min(done), "16 trials at once")
    processes = {int(event.pid): event.gpus for event in events("capture")}
    assert Counter(processes.values()) == dict.fromkeys("0123", 1)

    box.client.pause(sweep.id)
    box.finish(sweep.id, "paused")
    eventually(lambda: not any(map(psutil.pid_exists, processes)), "the GPUs to be free")
    paused_at = epochs_done()

    box.client.resume(sweep.id)
    eventually(lambda: all(map(int.__gt__, epochs_done(), paused_at)), "every trial to go on")
    box.client.cancel(sweep.id)
    box.finish(sweep.id, "cancelled")
    for trial in box.client.trials(sweep.id):
        assert epochs_of(box, sweep, trial) == list(range(1, trial.epochs_done + 1))
        assert box.client.logs(sweep.id, trial.number).count("epoch 1:") == 1


def test_trials_that_fit_only_alone_all_finish(box, events):
    sweep = box.run(spec("troubled", gib=9, lr=RATES[:8], epochs=20))
    assert events("out of memory")
    trials = list(box.client.trials(sweep.id))
    assert len(trials) == 8
    assert_trained_whole(box, sweep, trials)


@pytest.mark.parametrize(
    ("fault", "values", "event", "reason"),
    [
        ("gib", [17, 0], "out of memory", "even one replicate does not fit"),
        ("asserts", [1, 0], "device-side assert", "CUDA error: device-side assert triggered"),
    ],
)
def test_only_the_trial_at_fault_fails(box, events, fault, values, event, reason):
    conditional = {fault: {"values": values, "when": {"lr": RATES[1]}}}
    sweep = box.run(spec("troubled", lr=RATES[:8], epochs=20, **conditional))
    assert events(event)
    (guilty,) = box.client.trials(sweep.id, ["failed"])
    assert guilty.params[fault] and reason in guilty.reason
    others = [trial for trial in box.client.trials(sweep.id) if trial.number != guilty.number]
    assert len(others) == 8
    assert_trained_whole(box, sweep, others)
    (node,) = box.client.cluster().nodes
    assert node.gpus == 4 and not node.gpu_faults


def test_the_seeds_of_a_trial_spread_over_its_gpus(box):
    sweep = box.run(spec(depth=8, epochs=2) | {"seeds": 4, "resources": {"gpus": 2}})
    (trial,) = box.client.trials(sweep.id, ["complete"])
    assert trial.details["device"] == "cuda (Simulated GPU, Simulated GPU)"
    assert trial.details["execution"] == "CUDA graph"
