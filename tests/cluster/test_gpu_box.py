"""One box with two declared GPUs, whose faults are injected through a stand-in for the driver."""

import pytest

from tests.support.checks import assert_undisturbed
from tests.support.fake_cuda import fake_driver
from tests.support.stack import Stack, eventually, packed_spec, toy_spec

XS = [x / 10 for x in range(8)]


@pytest.fixture(scope="module")
def box(tmp_path_factory):
    made = Stack(tmp_path_factory.mktemp("box") / "home", cpus=8, gpus=2, checkpoint_seconds=0)
    made.gpus = tmp_path_factory.mktemp("gpus")
    (long := tmp_path_factory.mktemp("tmp") / ("long" * 30)).mkdir()
    made.env.pop("CUDA_VISIBLE_DEVICES", None)
    made.env |= fake_driver(made.gpus) | {"TMPDIR": str(long)}
    with made:
        yield made


def faults(box):
    (node,) = box.http.get("/cluster").json()["nodes"]
    return {fault["gpu"]: fault["reason"] for fault in node["gpu_faults"]}


def test_each_gpu_has_one_process_with_half_of_the_trials(box):
    sweep = box.run(packed_spec(x=XS, epochs=30, sleep=0.25))
    trials = assert_undisturbed(box, sweep.id)
    places = sorted((trial.details["visible_gpus"], trial.details["pid"]) for trial in trials)
    assert places == [places[0]] * 4 + [places[-1]] * 4 and places[0][0] != places[-1][0]


@pytest.mark.parametrize(
    ("make", "fault", "reason"),
    [
        (toy_spec, "assert", "device-side assert"),
        (packed_spec, "assert", "device-side assert"),
        (packed_spec, "die", "its worker died"),
    ],
)
def test_a_trial_that_breaks_its_process_is_the_only_one_to_fail(box, make, fault, reason):
    own = {"values": [fault], "when": {"x": XS[1]}}
    top = {"resources": {"gpus": 1}} if make is toy_spec else {}
    sweep = box.run(make(x=XS, fault=own, epochs=4, sleep=0.2, top=top))
    (guilty,) = box.client.trials(sweep.id, ["failed"])
    assert guilty.params["x"] == XS[1] and reason in guilty.reason
    assert sweep.counts["complete"] == 7
    assert faults(box) == {}


@pytest.mark.parametrize(("make", "gpu"), [(packed_spec, "0"), (toy_spec, "1")])
def test_a_gpu_that_goes_is_out_of_use_until_it_is_back(box, make, gpu):
    sweep = box.client.submit(make(x=XS[:4], epochs=40, sleep=0.2))

    def all_run():
        trials = list(box.client.trials(sweep.id))
        return len(trials) == 4 and all(trial.epochs_done for trial in trials)

    eventually(all_run, "trials on both GPUs")
    (box.gpus / gpu).write_text("gone")
    box.finish(sweep.id)
    assert faults(box) == {gpu: "CUDA error 100: no CUDA-capable device is detected"}
    assert gpu not in {t.details["visible_gpus"] for t in assert_undisturbed(box, sweep.id)}

    both = box.client.submit(toy_spec(top={"resources": {"gpus": 2}}))
    box.until(both.id, lambda sweep: f"GPU {gpu} cannot be opened" in (sweep.reason or ""))
    (box.gpus / gpu).unlink()
    assert box.finish(both.id).counts["complete"] == 1
    assert faults(box) == {}


def test_gpus_in_exclusive_mode_are_not_shared(box):
    for gpu in "01":
        (box.gpus / gpu).write_text("exclusive")
    sweep = box.run(toy_spec(x=XS[:4], top={"resources": {"gpus": 0.5}}))
    assert [trial.details["gpus"] for trial in assert_undisturbed(box, sweep.id)] == [1] * 4
