"""What the mirror copies first, and how it gets on when it is slow or has a backlog."""

from concurrent.futures import Future
from types import SimpleNamespace

import psutil

from depthsweep.sweeps.ledger import control, leases, outbox, schema
from depthsweep.sweeps.ledger.outbox import UnmirroredSweep
from depthsweep.sweeps.mirror import jobs
from tests.support.mirror import AtOnce, settle
from tests.support.stack import toy_spec


def test_the_summary_and_the_best_trials_come_first(
    rig, make_loop, store, no_figures, one_trial_a_turn
):
    from mlflow import MlflowClient

    sweep = rig.run(rig.submit(toy_spec(x=[9, 3, 1, 7, 5], epochs=1)))
    ranked = sorted(rig.trials(sweep.id), key=lambda trial: trial.metrics["val_error"])
    assert [trial.number for trial in ranked[:2]] != [0, 1]
    loop = make_loop(store)
    loop.tick()
    loop.tick()
    copied = {trial.number for trial in rig.trials(sweep.id) if trial.mlflow_run_id}
    assert copied == {trial.number for trial in ranked[:2]}

    def summary():
        run = MlflowClient(store).get_run(rig.sweep(sweep.id).mlflow_run_id)
        return run.data.tags["finding"], run.data.tags["best.trial"], run.info.status

    assert summary() == ("a finding", str(sweep.best.number), "RUNNING")
    settle(loop)
    assert summary() == ("a finding", str(sweep.best.number), "FINISHED")


def test_cancelled_queued_sweeps_do_not_delay_the_next(rig, make_loop, store, no_figures):
    for _ in range(30):
        control.cancel(rig.db, rig.submit(toy_spec()))
    loop = make_loop(store)
    loop.tick()
    loop.tick()
    small = rig.run(rig.submit(toy_spec(x=[0, 1], epochs=1))).id
    loop.tick()
    loop.tick()
    left = [sweep.id for sweep in outbox.unmirrored_sweeps(rig.db)]
    assert small not in left
    assert len(left) == 29


def test_no_report_is_drawn_of_a_sweep_without_trials(rig, make_loop, store):
    sweep_id = rig.submit(toy_spec())
    control.cancel(rig.db, sweep_id)
    settle(make_loop(store))
    assert outbox.unmirrored_sweeps(rig.db) == []
    folder = rig.settings.home / "results" / sweep_id
    assert [path.name for path in folder.iterdir()] == ["spec.json"]


def test_a_backlog_neither_delays_urgent_work_nor_starves():
    started = []

    def submit(work, sweep):
        started.append(sweep.id)
        (job := Future()).set_result(True)
        return job

    queue = jobs.JobQueue(SimpleNamespace(submit=submit), print, width=1, first=0, interval=0)
    waiting = [f"old {number}" for number in range(3)]
    for turn in range(6):  # Urgent work comes faster than the queue can do it.
        waiting = [f"new {turn}", *(id for id in waiting if id not in started)]
        for id in waiting:
            queue.offer(UnmirroredSweep(id, False, 1, False))
        queue.start()
        queue.collect()
    assert started == ["new 0", "old 0", "new 2", "old 1", "new 4", "old 2"]


def test_an_active_sweep_rests_between_turns_and_an_ended_one_does_not():
    turns = []
    queue = jobs.JobQueue(AtOnce(), turns.append, width=2, first=0, interval=1000)
    for _ in range(3):
        queue.offer(UnmirroredSweep("active", False, 1, True))
        queue.offer(UnmirroredSweep("ended", False, 1, False))
        queue.start()
        queue.collect()
    assert sorted(sweep.id for sweep in turns) == ["active", "ended", "ended", "ended"]


def test_trials_that_keep_changing_do_not_use_up_every_turn(
    rig, make_loop, store, no_figures, one_trial_a_turn
):
    sweep_id = rig.submit(toy_spec(x=[0, 1, 2], epochs=50))
    driver, loop = rig.driver(sweep_id, slots=3).rounds(2), make_loop(store)
    for _ in range(3):
        loop.tick(leaving=True)  # Which skips the rest between turns.
        driver.round()
    assert all(trial.mlflow_run_id for trial in rig.trials(sweep_id))
    driver.die()


def test_work_that_is_too_slow_to_keep_its_lease_still_ends(rig, monkeypatch):
    monkeypatch.setattr(leases, "LIFETIME", 0.08)

    def work(lease_lost):
        with rig.db.writing() as connection:  # As the service does with a lease that has lapsed.
            connection.execute(schema.leases.delete())
        return lease_lost.wait(60)

    assert jobs.under_lease(rig.db, "results/sweep", work)


def test_a_mirror_that_loses_every_lease_still_copies_everything(
    rig, make_loop, store, no_figures, monkeypatch
):
    from depthsweep.sweeps.mirror import trial_runs

    def lose_at_once(db, lease, on_loss):
        on_loss()
        return kept_alive(db, lease, on_loss)

    kept_alive = leases.kept_alive
    sweep = rig.run(rig.submit(toy_spec(x=[0, 1, 2], epochs=1)))
    monkeypatch.setattr(leases, "kept_alive", lose_at_once)
    monkeypatch.setattr(trial_runs, "BATCH_TRIALS", 1)
    loop = make_loop(store)
    loop.tick()
    assert len(outbox.unmirrored_trials(rig.db, sweep.id)) == 2
    settle(loop)
    assert outbox.unmirrored_sweeps(rig.db) == []


def test_a_worker_is_lost_only_if_it_stays_stopped(monkeypatch):
    from depthsweep.sweeps.mirror import process

    states = iter(["stopped", "stopped", "running", "disk-sleep", "stopped", "stopped", "stopped"])
    worker = SimpleNamespace(status=lambda: next(states))
    monkeypatch.setattr(psutil.Process, "children", lambda *_, **__: [worker])
    monkeypatch.setattr(process.multiprocessing, "active_children", lambda: [worker, worker])
    monkeypatch.setattr(process, "_LOOK_SECONDS", 0)
    watch = process.WorkerWatch()
    assert [watch.is_one_lost() for _ in range(7)] == [False] * 6 + [True]
