"""Several jobs in one GPU process, and what goes wrong there. tests/cluster has Ray do the same."""

import pytest

from depthsweep.sweeps.domain.hardware import GpuFault
from depthsweep.sweeps.ledger import control
from tests.support.rig import outcome, undisturbed
from tests.support.stack import packed_spec, toy_spec

GONE = GpuFault(node_id="0", gpu="1", reason="it fell off the bus")
XS = [x / 10 for x in range(6)]


def with_one(fault, make=packed_spec, **more):
    """Six trials, of which the third has the fault."""
    own = {"values": [fault], "when": {"x": XS[2]}}
    return make(x=XS, fault=own, **{"epochs": 5} | more)


def assert_only_the_third_failed(rig, tune, reason):
    trials = rig.trials(tune.sweep_id)
    (guilty,) = [trial for trial in trials if trial.state != "complete"]
    assert (guilty.params["x"], guilty.state) == (XS[2], "failed")
    assert reason in guilty.reason
    right = {p["x"]: metrics for p, *_, metrics in undisturbed(rig, toy_spec(x=XS, epochs=5))[0]}
    assert all(t.metrics == right[t.params["x"]] for t in trials if t is not guilty)


@pytest.mark.parametrize(
    ("top", "most"),
    [
        ({}, 16),
        ({"seeds": 5}, 4),
        ({"max_concurrent": 3}, 3),
        ({"resources": {"gpus": 1}}, 1),
    ],
)
def test_a_worker_is_filled_and_refilled_and_changes_no_number(rig, play, top, most):
    tune = play(spec := packed_spec(x=list(range(20)), sleep=0.01, top=top), slots=1, gpus=1)
    assert tune.finish() is None
    assert (tune.started, max(tune.most_jobs)) == (1, most)
    assert outcome(rig, tune.sweep_id) == undisturbed(rig, spec)


def test_a_pruned_jobs_place_is_taken_at_once(rig, play):
    top = {"early_terminate": "hyperband", "max_concurrent": 3}
    tune = play(packed_spec(x=list(range(1, 9)), epochs=200, top=top), slots=1, gpus=1)
    while not rig.sweep(tune.sweep_id).counts["pruned"]:
        tune.turns(1)
    assert tune.jobs() == [3]
    assert len(tune.trials[0].worker._runners) == 3


def test_a_few_trials_are_spread_over_the_gpus(play):
    assert play(packed_spec(x=XS, epochs=999), slots=3, gpus=1).turns(9).jobs() == [2, 2, 2]


def test_a_search_keeps_most_of_its_trials_for_when_it_has_learnt(play):
    top = {"method": "bayes", "run_cap": 20}
    tune = play(packed_spec(x={"min": 0.0, "max": 1.0}, sleep=0.05, top=top), slots=1, gpus=1)
    tune.finish()
    assert 1 < max(tune.most_jobs) <= 5


def test_a_worker_gives_way_with_all_its_jobs(rig, play):
    tune = play(packed_spec(x=XS, epochs=999), slots=2, gpus=1).turns(9)
    control.grant(rig.db, tune.sweep_id, 1)
    while len(tune.trials) > 1 or tune.jobs() != [6]:
        assert len(tune.turns(1).most_jobs) < 300
    assert tune.started == 2


@pytest.mark.parametrize("make", [packed_spec, toy_spec])
def test_a_device_side_assert_costs_only_its_own_trial(rig, play, make):
    tune = play(with_one("assert", make), slots=1, gpus=1)
    assert tune.finish() is None
    assert_only_the_third_failed(rig, tune, "device-side assert")
    assert tune.started >= 2


def test_jobs_are_packed_again_once_they_have_run_alone(rig, play):
    tune = play(spec := packed_spec(x=XS, epochs=40), slots=1, gpus=1).turns(5)
    tune.trials[0].dead, before = True, len(tune.most_jobs)
    assert tune.finish() is None
    assert max(tune.most_jobs[before + 1 :]) == 6
    assert outcome(rig, tune.sweep_id) == undisturbed(rig, spec)
    assert not any(one.crashes for one in rig.replicates(tune.sweep_id))


def test_guilty_trials_that_end_first_do_not_end_the_sweep(rig, play):
    tune = play(packed_spec(x=XS, fault=["none", "assert"], epochs=20), slots=1, gpus=1)
    assert tune.finish() is None
    sweep = rig.sweep(tune.sweep_id)
    assert (sweep.state, sweep.counts["complete"], sweep.counts["failed"]) == ("finished", 6, 6)


def test_a_trial_that_no_gpu_has_room_for_fails_alone(rig, play):
    tune = play(with_one("memory"), slots=1, gpus=1)
    assert tune.finish() is None
    assert_only_the_third_failed(rig, tune, "out of memory")
    assert tune.driver.conductor._packing.shares((9, 0))


@pytest.mark.parametrize(("gpus", "state"), [(1, "failed"), (0.5, "pending")])
def test_many_seeds_that_lack_memory_by_themselves_are_not_tried_for_ever(rig, play, gpus, state):
    tune = play(packed_spec(fault="memory", top={"seeds": 8}), slots=1, gpus=gpus)
    assert tune.finish() is None
    assert rig.trials(tune.sweep_id)[0].state == state
    assert tune.driver.conductor.needs_whole_gpu == (gpus < 1)


def test_a_pack_that_fills_the_hosts_memory_is_halved_once(play):
    tune = play(packed_spec(x=XS, epochs=40), slots=1, gpus=1)
    while tune.turns(1).jobs() != [6]:
        pass
    tune.trials[0].get_error = lambda: "the node is running low on memory"
    tune.trials[0].dead, before = True, len(tune.most_jobs)
    assert tune.finish() is None
    assert max(tune.most_jobs[before:]) == 3


def test_a_job_that_hangs_a_process_is_the_only_one_to_time_out(rig, play):
    tune = play(packed_spec(x=XS, epochs=5, top={"trial_timeout": 99}), slots=1, gpus=1)
    poll = (conductor := tune.driver.conductor).poll

    def with_the_third_hanging(*arguments):
        if any(live.job.params["x"] == XS[2] for live in conductor._live.values()):
            for live in conductor._live.values():
                live.watch.timed_out = lambda: True
        return poll(*arguments)

    conductor.poll = with_the_third_hanging
    assert tune.finish() is None
    assert_only_the_third_failed(rig, tune, "trial_timeout")


@pytest.mark.parametrize("found_at_start", [True, False])
def test_a_gpu_that_has_gone_is_held_and_blamed_on_no_trial(rig, play, monkeypatch, found_at_start):
    tune = play(spec := toy_spec(x=XS[:2], epochs=5), slots=1, gpus=0.5)
    if not found_at_start:
        tune.turns(3)
        (runner,) = tune.trials[0].worker._runners.values()
        runner._training.params = runner._training.params | {"fault": "assert"}
        runner._training.epoch = 1
    tune.gpu_findings.append(([GONE], False))
    assert tune.finish() is None
    assert (tune.held, tune.started) == ([(GONE, 0.5)], 2)
    assert outcome(rig, tune.sweep_id) == undisturbed(rig, spec)


def test_no_job_starts_on_part_of_a_gpu_in_exclusive_mode(rig, play):
    tune = play(toy_spec(x=XS), slots=1, gpus=0.5)
    tune.gpu_findings.append(([], True))
    assert tune.finish() is None
    assert tune.driver.conductor.needs_whole_gpu
    assert rig.trials(tune.sweep_id) == []
