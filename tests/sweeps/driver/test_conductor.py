import errno
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from depthsweep.service.supervisor import chores
from depthsweep.sweeps.domain.errors import BadInput, Conflict
from depthsweep.sweeps.domain.jobs import JobId
from depthsweep.sweeps.domain.replicates import replicate_seeds
from depthsweep.sweeps.ledger import control
from depthsweep.sweeps.ledger.driver_writer import Dismissed
from depthsweep.trainers.interface import Failed
from tests.support.rig import files, outcome, undisturbed
from tests.support.stack import toy_spec

XS = [0.0, 0.3, 0.6, 0.9]
SEARCH = {
    "method": "bayes",
    "run_cap": 12,
    "seeds": 2,
    "early_terminate": {"type": "hyperband", "min_iter": 1, "eta": 2},
}


@pytest.mark.parametrize("checkpoint_seconds", [0, 1000])
@pytest.mark.parametrize("rounds", [1, 3, 4, 6])
def test_a_driver_that_dies_changes_no_number(rig, rounds, checkpoint_seconds):
    spec = toy_spec(x=XS, epochs=4, top={"seeds": 2})
    sweep_id = rig.submit(spec)
    rig.driver(sweep_id, checkpoint_seconds=checkpoint_seconds).rounds(rounds).die()
    assert rig.run(sweep_id).state == "finished"
    assert outcome(rig, sweep_id) == undisturbed(rig, spec)


def test_an_epoch_that_was_saved_but_never_recorded_is_not_lost(rig):
    spec = toy_spec(x=0.5, epochs=5)
    sweep_id = rig.submit(spec)
    driver = rig.driver(sweep_id).rounds(2)
    driver.runners[0, 0].step()
    driver.die()
    assert rig.driver(sweep_id).finish().steps == 3  # epoch 3 is told again, not trained again
    assert outcome(rig, sweep_id) == undisturbed(rig, spec)


@pytest.mark.parametrize("damage", ["truncated", "flipped", "empty"])
def test_a_damaged_checkpoint_gives_way_to_the_one_before(rig, damage):
    spec = toy_spec(x=0.5, epochs=6, ballast=1000)
    sweep_id = rig.submit(spec)
    rig.driver(sweep_id).rounds(4).die()
    _, newest = files(rig, sweep_id, "checkpoints")
    whole = newest.read_bytes()
    flipped = whole.replace(bytes(500), b"x" * 500, 1)
    newest.write_bytes({"truncated": whole[:-40], "flipped": flipped, "empty": b""}[damage])
    assert rig.driver(sweep_id).finish().steps == 3
    assert outcome(rig, sweep_id) == undisturbed(rig, spec)
    log = files(rig, sweep_id, "logs")[0].read_text()
    assert "damaged checkpoint" in log
    assert "checkpoint of epoch 3" in log


def test_a_search_that_dies_after_every_step_keeps_its_points_and_rungs(rig):
    spec = toy_spec(x={"min": -2.0, "max": 2.0}, epochs=4, top=SEARCH)
    sweep_id = rig.submit(spec)
    for _ in range(20):
        rig.driver(sweep_id, slots=1).rounds(1).die()
    assert rig.run(sweep_id, slots=1).counts["pruned"] > 0
    assert outcome(rig, sweep_id) == undisturbed(rig, spec, slots=1)


def test_a_trial_that_is_crowded_on_a_gpu_goes_on_with_a_whole_one(rig):
    spec = toy_spec(x=XS[:2], fault=["crowded", "none"], epochs=5)
    sweep_id = rig.submit(spec)
    assert rig.driver(sweep_id, gpus=0.5).finish().conductor.needs_whole_gpu
    assert {trial.state for trial in rig.trials(sweep_id)} == {"pending"}
    rig.driver(sweep_id, gpus=1).finish()
    assert rig.sweep(sweep_id).counts["complete"] == 4
    rig.driver(alone := rig.submit(spec), gpus=1).finish()
    assert outcome(rig, sweep_id) == outcome(rig, alone)


@pytest.mark.parametrize(
    ("error", "crowded"),
    [
        (RuntimeError("CUDA error: out of memory"), True),
        (RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate`"), True),
        (RuntimeError("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED"), True),
        (type("OutOfMemoryError", (RuntimeError,), {})(), True),
        (RuntimeError("CUDA error: an illegal memory access was encountered"), False),
        (Failed("the input has the wrong shape"), False),
    ],
    ids=repr,
)
def test_a_full_gpu_is_known_whichever_library_reports_it(rig, monkeypatch, error, crowded):
    def fail(self):
        raise error

    monkeypatch.setattr("toy_trainer.ToyTraining.train_epoch", fail)
    sweep_id = rig.submit(toy_spec())
    rig.driver(sweep_id, gpus=0.25).finish()
    assert {trial.state for trial in rig.trials(sweep_id)} == {"pending" if crowded else "failed"}
    rig.driver(alone := rig.submit(toy_spec()), gpus=1).finish()
    assert rig.trials(alone)[0].reason.startswith("out of memory") == crowded


@pytest.mark.parametrize(("asked", "given"), [("auto", 1), ("auto", 0), (0.5, 0.5)])
def test_running_out_of_memory_is_a_failure_when_no_more_of_a_gpu_is_due(rig, asked, given):
    sweep_id = rig.submit(toy_spec(fault="memory", top={"resources": {"gpus": asked}}))
    rig.driver(sweep_id, gpus=given).finish()
    assert "failed; trial 0: out of memory" in rig.sweep(sweep_id).reason


def test_a_finite_space_ends_when_it_is_used_up(rig):
    spec = toy_spec(x=XS, ballast=[0, 1], epochs=1, top={"method": "bayes", "run_cap": 30})
    assert rig.run(rig.submit(spec)).counts["complete"] == 8


def test_a_pause_saves_and_loses_no_epoch(rig):
    sweep_id = rig.submit(toy_spec(x=XS[:2], epochs=5))
    driver = rig.driver(sweep_id, checkpoint_seconds=1000).rounds(2)
    control.pause(rig.db, sweep_id)
    assert rig.sweep(sweep_id).state == "pausing"
    driver.finish()
    sweep = rig.sweep(sweep_id)
    assert (sweep.state, sweep.counts["pending"], sweep.slots) == ("paused", 2, 0)
    control.resume(rig.db, sweep_id)
    assert rig.driver(sweep_id).finish().steps == 2 * 3


def test_a_smaller_share_displaces_the_newest_trial(rig):
    sweep_id = rig.submit(toy_spec(x=XS[:2], epochs=6))
    driver = rig.driver(sweep_id, checkpoint_seconds=1000).rounds(2)
    control.grant(rig.db, sweep_id, 1)
    driver.rounds(2)
    states = [(trial.state, trial.epochs_done) for trial in rig.trials(sweep_id)]
    assert states == [("running", 4), ("pending", 2)]
    assert driver.finish().steps == 12 + 1


def test_a_cancel_dismisses_the_driver_and_keeps_what_is_complete(rig):
    sweep_id = rig.submit(toy_spec(x=XS, epochs=2))
    driver = rig.driver(sweep_id).rounds(3)
    control.cancel(rig.db, sweep_id)
    with pytest.raises(Dismissed):
        driver.conductor.reported(JobId(2, 0), driver.runners[2, 0].step())
    driver.die()
    assert [t.state for t in rig.trials(sweep_id)] == ["complete"] * 2 + ["cancelled"] * 2
    assert rig.sweep(sweep_id).best.params["x"] == 0.3


def test_each_fault_ends_one_trial_with_its_reason(rig):
    faults = ["raise", "nan", "memory", "silent", "none"]
    sweep = rig.run(rig.submit(toy_spec(fault=faults, top={"seeds": 2})))
    by_fault = {trial.params["fault"]: trial for trial in rig.trials(sweep.id)}
    expected = {
        "raise": ("failed", "ValueError: the toy broke"),
        "nan": ("diverged", "val_error is nan in replicate 0"),
        "memory": ("failed", "out of memory"),
        "silent": ("failed", "never reported the metric 'val_error'"),
    }
    for fault, (state, reason) in expected.items():
        assert by_fault[fault].state == state
        assert reason in by_fault[fault].reason
    assert (sweep.state, sweep.best) == ("finished", by_fault["none"])
    kept_for_a_retry = {int(path.parts[-3]) for path in files(rig, sweep.id, "checkpoints")}
    assert kept_for_a_retry == {by_fault[fault].number for fault in ("raise", "memory", "silent")}


def test_a_sweep_whose_first_trials_all_fail_stops_and_can_be_retried(rig, tmp_path, monkeypatch):
    spec = toy_spec(
        x={"min": 0.0, "max": 1.0}, fault="raise", top={"method": "random", "run_cap": 20}
    )
    sweep = rig.run(rig.submit(spec), slots=1)
    quarters = [int(trial.params["x"] * 4) for trial in rig.trials(sweep.id)]
    assert sweep.state == "failed" and len({*quarters}) == 4
    assert len(quarters) == 5 or len({*quarters[:-1]}) == 3
    assert "the toy broke" in sweep.reason
    monkeypatch.setenv("TOY_MENDED", str(tmp_path))
    control.retry(rig.db, sweep.id)
    assert rig.run(sweep.id).counts["complete"] == 20


def test_when_every_trial_diverges_there_is_no_best(rig):
    sweep = rig.run(rig.submit(toy_spec(x=XS, fault="nan")))
    assert (sweep.state, sweep.reason, sweep.best) == ("finished", "every trial diverged", None)


def test_a_trial_fails_once_its_workers_keep_dying_but_not_while_it_gains(rig):
    sweep_id = rig.submit(toy_spec(epochs=50))
    driver = rig.driver(sweep_id)
    for _ in range(10):
        driver.round()
        driver.runners.pop((0, 0)).close()
        driver.conductor.crashed(JobId(0, 0), "killed")
    assert rig.trials(sweep_id)[0].state == "pending"
    while driver.conductor.next_job():
        driver.conductor.crashed(JobId(0, 0), "killed")
    assert "died 5 times" in rig.trials(sweep_id)[0].reason


def test_a_node_with_other_versions_pauses_the_sweep_and_is_named(rig):
    sweep_id = rig.submit(toy_spec(x=XS))
    driver = rig.driver(sweep_id)
    driver.job_changes = {"versions": {"depthsweep": "0.0.0", "torch": "0"}}
    driver.finish()
    sweep = rig.sweep(sweep_id)
    assert (sweep.state, sweep.counts["failed"]) == ("paused", 0)
    assert sweep.reason.startswith("node ")
    assert "the service runs 0.0.0" in sweep.reason


def test_an_extended_search_goes_on_as_if_it_had_been_that_long(rig):
    def spec(cap):
        return toy_spec(x={"min": 0.0, "max": 1.0}, top={"method": "random", "run_cap": cap})

    sweep_id = rig.run(rig.submit(spec(4))).id
    rig.change(sweep_id, priority=2)
    assert rig.sweep(sweep_id).state == "finished"
    with pytest.raises(BadInput, match="4 trials already"):
        rig.change(sweep_id, run_cap=3)
    rig.change(sweep_id, run_cap=7)
    driver = rig.driver(sweep_id).rounds(2)
    rig.change(sweep_id, run_cap=9)
    driver.finish()
    assert outcome(rig, sweep_id) == undisturbed(rig, spec(9))


def test_an_extension_that_comes_as_the_driver_ends_is_not_lost(rig):
    sweep_id = rig.submit(toy_spec(x=XS, epochs=1, top={"method": "grid", "run_cap": 2}))
    driver = rig.driver(sweep_id).rounds(1)
    rig.change(sweep_id, run_cap=4)
    driver.conductor._end()
    driver.die()
    assert rig.run(sweep_id).counts["complete"] == 4


def test_added_seeds_are_all_that_is_trained_and_give_the_same_numbers(rig):
    sweep_id = rig.submit(toy_spec(x=XS, top={"seeds": 2}))
    with pytest.raises(Conflict, match="once it has finished"):
        rig.change(sweep_id, seeds=5)
    rig.run(sweep_id)
    rig.change(sweep_id, seeds=5)
    driver = rig.driver(sweep_id).rounds(2)
    assert list(driver.runners) == [(0, 2), (0, 3)]
    driver.die()
    rig.run(sweep_id)
    assert outcome(rig, sweep_id) == undisturbed(rig, toy_spec(x=XS, top={"seeds": 5}))


def test_cancelling_while_seeds_are_added_keeps_the_earlier_results(rig):
    sweep_id = rig.run(rig.submit(toy_spec(x=XS, top={"seeds": 2}))).id
    before = outcome(rig, sweep_id)
    rig.change(sweep_id, seeds=3)
    rig.driver(sweep_id).rounds(2).die()
    control.cancel(rig.db, sweep_id)
    assert outcome(rig, sweep_id) == before
    assert rig.sweep(sweep_id).best.params["x"] == 0.3


def test_the_leaders_are_confirmed_on_fresh_seeds_and_one_of_those_wins(rig):
    sweep_id = rig.submit(toy_spec(x=XS, top={"seeds": 2, "confirm": {"top": 2, "seeds": 4}}))
    rig.driver(sweep_id).rounds(7).die()
    sweep, trials = rig.run(sweep_id), rig.trials(sweep_id)
    leaders = sorted(trials[:4], key=lambda trial: sum(trial.metrics["val_error"]))[:2]
    assert [trial.confirms for trial in trials[4:6]] == [leader.number for leader in leaders]
    assert trials[4].seeds == trials[5].seeds
    assert len({*trials[4].seeds, *trials[0].seeds}) == 6
    picked = min(trials[4:6], key=lambda trial: sum(trial.metrics["val_error"]))
    assert sweep.best == trials[6] and sweep.best.confirms == picked.confirms
    assert sweep.best.model


def test_a_warm_start_searches_near_what_the_earlier_sweep_found(rig):
    def spec(**top):
        return toy_spec(x={"min": -20.0, "max": 20.0}, epochs=1, top=top)

    def miss(**top):
        trials = rig.trials(rig.run(rig.submit(spec(method="bayes", run_cap=4, **top)), 1).id)
        return sum(abs(trial.params["x"] - 0.3) for trial in trials)

    earlier = rig.run(rig.submit(spec(method="random", run_cap=40, seed=7)))
    assert miss(warm_start=earlier.id) < miss() / 2


@pytest.mark.parametrize(
    ("top", "reason"),
    [
        ({"metric": {"target": 1.05}, "run_cap": 500}, "reached the target"),
        ({"time_budget": 0.001}, "time budget"),
    ],
)
def test_a_search_stops_short_and_says_why(rig, top, reason):
    spec = toy_spec(x={"min": 0.0, "max": 1.0}, epochs=1, top={"method": "random"} | top)
    sweep = rig.run(rig.submit(spec), slots=1)
    assert sweep.state == "finished"
    assert reason in sweep.reason
    assert 1 <= sweep.counts["complete"] == sweep.searched < 30


@pytest.mark.parametrize(("goal", "kept"), [("minimize", {0.3}), ("maximize", {0.9})])
def test_only_the_best_models_are_kept(rig, goal, kept):
    top = {"keep_models": 1, "metric": {"goal": goal}}
    sweep = rig.run(rig.submit(toy_spec(x=XS, top=top)))
    assert {trial.params["x"] for trial in rig.trials(sweep.id) if trial.model} == kept
    assert [path.stem for path in files(rig, sweep.id, "models")] == [str(sweep.best.number)]


def test_replicate_seeds_are_fixed_for_good():
    assert replicate_seeds(0, 2) == replicate_seeds(0, 5)[:2] == [1376895518, 1692818148]


def test_a_nearly_full_home_pauses_its_sweeps_with_the_cause(rig, monkeypatch):
    sweep_id = rig.submit(toy_spec())
    chores.pause_if_disk_is_full(rig.settings, rig.db, None)
    assert rig.sweep(sweep_id).state == "queued"
    monkeypatch.setattr(chores, "RESERVE_BYTES", 2**62)
    chores.pause_if_disk_is_full(rig.settings, rig.db, None)
    assert rig.sweep(sweep_id).reason.startswith("the disk is full")
    control.resume(rig.db, sweep_id)
    assert rig.run(sweep_id).state == "finished"


@pytest.mark.parametrize("method", ["save", "restore", "export"])
def test_a_full_disk_on_a_worker_pauses_the_sweep_and_keeps_its_checkpoints(rig, method):
    from toy_trainer import ToyTraining

    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    sweep_id = rig.submit(toy_spec(epochs=5))
    rig.driver(sweep_id).rounds(2).die()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ToyTraining, method, full)
        sweep = rig.run(sweep_id)
    assert (sweep.state, "no space" in sweep.reason) == ("paused", True)
    control.resume(rig.db, sweep_id)
    assert rig.driver(sweep_id).finish().steps <= 3
    assert rig.sweep(sweep_id).best


def test_added_seeds_that_fail_leave_the_earlier_results_and_can_be_retried(
    rig, tmp_path, monkeypatch
):
    with monkeypatch.context() as patch:
        patch.setenv("TOY_MENDED", str(tmp_path))
        sweep_id = rig.run(rig.submit(toy_spec(x=XS, fault="memory", top={"seeds": 2}))).id
    before = outcome(rig, sweep_id)
    rig.change(sweep_id, seeds=3)
    assert rig.run(sweep_id).state == "finished"
    assert outcome(rig, sweep_id) == before
    assert "added seeds were not trained: out of memory" in rig.sweep(sweep_id).best.reason
    monkeypatch.setenv("TOY_MENDED", str(tmp_path))
    control.retry(rig.db, sweep_id)
    best = rig.run(sweep_id).best
    assert (len(best.metrics["val_error"]), best.reason) == (3, None)


def test_adding_seeds_beside_failed_trials_does_not_fail_the_sweep(rig):
    sweep_id = rig.run(rig.submit(toy_spec(x=[0, 1, 2, 3, 4], fault=["none", "raise"]))).id
    rig.change(sweep_id, seeds=2)
    driver = rig.driver(sweep_id).rounds(1)
    assert len(driver.runners) == 2
    driver.die()
    sweep = rig.run(sweep_id)
    assert (sweep.state, len(sweep.best.seeds)) == ("finished", 2)


def test_an_epoch_counts_once_against_the_timeout(rig, monkeypatch):
    from toy_trainer import ToyTraining

    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr("depthsweep.trainers.clock.now", lambda: clock.now)

    def thirty_seconds(self):
        clock.now += 30
        return {"val_error": [1.0]}

    monkeypatch.setattr(ToyTraining, "train_epoch", thirty_seconds)
    driver = rig.driver(rig.submit(toy_spec(top={"trial_timeout": 100}))).rounds(2)
    assert driver.runners[0, 0].seconds_left == 40
    driver.die()


def test_details_that_json_cannot_hold_are_recorded_as_text(rig, monkeypatch):
    odd = {"loss": [float("inf"), float("nan")], "file": Path("a"), "size": np.int64(3)}
    odd["counts"] = {np.int64(7): np.array([1, 2]), Path("b"): {(0, 1): None, True: 1}}
    monkeypatch.setattr("toy_trainer.ToyTraining.details", lambda self: odd)
    sweep = rig.run(rig.submit(toy_spec(x=0.5)))
    (trial,) = rig.trials(sweep.id)
    assert trial.state == "complete"
    counts = {"7": [1, 2], "b": {"[0, 1]": None, "true": 1}}
    assert [trial.details[name] for name in odd] == [["Infinity", "NaN"], "a", 3, counts]
