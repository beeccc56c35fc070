"""Runs that are written in bulk are the ones that MLflow's own calls would have made."""

import sqlite3
from contextlib import closing

import pytest

from depthsweep.sweeps.ledger import outbox
from depthsweep.sweeps.mirror import entries
from depthsweep.sweeps.mirror.bulk import BulkWriter
from tests.support.mirror import settle
from tests.support.stack import toy_spec

pytestmark = pytest.mark.usefixtures("no_figures")
TABLES = ("runs", "params", "tags", "metrics", "latest_metrics")


def connect(store):
    return closing(sqlite3.connect(store.removeprefix("sqlite:///")))


def rows_of(store, run):
    """Every row of the run, with its random id taken out."""
    with connect(store) as database:
        return {
            table: sorted(
                repr(row).replace(run, "ID")
                for row in database.execute(f"SELECT * FROM {table} WHERE run_uuid = ?", [run])
            )
            for table in TABLES
        }


def run_ids(rig, sweep_id):
    return [trial.mlflow_run_id for trial in rig.trials(sweep_id)]


def test_the_rows_are_those_that_mlflow_writes(rig, make_loop, store, monkeypatch):
    from mlflow import MlflowClient

    from depthsweep.sweeps.mirror.tracking import Tracking

    spec = toy_spec(fault=["none", "raise", "nan"], x=[0, 1], epochs=3, top={"seeds": 2})
    sweep_id = rig.submit(spec)
    driver = rig.driver(sweep_id)
    while rig.sweep(sweep_id).counts["complete"] < 1 or not rig.sweep(sweep_id).counts["running"]:
        driver.round()
    running = rig.run(rig.submit(spec)).id, sweep_id
    created, create_run = [], Tracking.create_run
    monkeypatch.setattr(Tracking, "create_run", lambda *a: created.append(a) or create_run(*a))

    def copy():
        settle(make_loop(store))
        runs = [run for id in running for run in run_ids(rig, id) if run]
        return runs, [rows_of(store, run) for run in runs]

    runs, in_bulk = copy()
    assert len(created) == 2  # Only the summaries.
    client = MlflowClient(store)
    statuses = {client.get_run(run).info.status for run in runs}
    assert statuses == {"FINISHED", "FAILED", "RUNNING"}
    files = [[file.path for file in client.list_artifacts(run)] for run in runs]
    assert ["log.txt"] in files

    for run in runs:
        client.delete_run(run)
    for id in running:
        sweep = rig.sweep(id)
        outbox.start_mirror(rig.db, id, sweep.mlflow_experiment_id, sweep.mlflow_run_id)
        outbox.mark_sweep(rig.db, id, mirrored_revision=-1)
    monkeypatch.setattr(BulkWriter, "knows_the_tables", False)
    runs, by_mlflow = copy()
    assert len(created) == 2 + len(runs)
    assert in_bulk == by_mlflow
    assert files == [[file.path for file in client.list_artifacts(run)] for run in runs]
    driver.die()


def test_a_batch_whose_answer_was_lost_is_not_added_twice(rig, make_loop, store, monkeypatch):
    sweep = rig.run(rig.submit(toy_spec(x=[0, 1, 2], epochs=2)))
    add = BulkWriter.add

    def add_and_fail(*arguments):
        add(*arguments)
        raise ConnectionError("killed")

    with monkeypatch.context() as patch:
        patch.setattr(BulkWriter, "add", add_and_fail)
        settle(make_loop(store))
    assert run_ids(rig, sweep.id) == [None] * 3
    settle(make_loop(store))
    sweep = rig.sweep(sweep.id)
    with connect(store) as database:
        query = "SELECT run_uuid FROM runs WHERE experiment_id = ?"
        stored = {run for (run,) in database.execute(query, [sweep.mlflow_experiment_id])}
    assert stored == {sweep.mlflow_run_id, *run_ids(rig, sweep.id)}


@pytest.mark.parametrize("in_bulk", [True, False])
@pytest.mark.parametrize("change", ["starts over", "more seeds"])
def test_a_run_whose_id_was_lost_is_replaced_when_its_trial_changes(
    rig, make_loop, store, monkeypatch, in_bulk, change
):
    from mlflow import MlflowClient

    from depthsweep.sweeps.mirror.tracking import Tracking

    def die_before_storing_an_id(db, sweep_id, values):
        if any(row.get("mlflow_run_id") for row in values.values()):
            raise ConnectionError("killed")
        mark_trials(db, sweep_id, values)

    if not in_bulk:
        monkeypatch.setattr(BulkWriter, "knows_the_tables", False)
    sweep_id, mark_trials = rig.submit(toy_spec(x=0.5, epochs=4)), outbox.mark_trials
    driver = rig.driver(sweep_id, checkpoint_seconds=1e9).rounds(2)
    with monkeypatch.context() as patch:
        patch.setattr(outbox, "mark_trials", die_before_storing_an_id)
        settle(make_loop(store))
    experiment = rig.sweep(sweep_id).mlflow_experiment_id
    assert run_ids(rig, sweep_id) == [None]
    assert len(Tracking(store, None).find_runs(experiment, "trial-0-")) == 1
    if change == "starts over":
        driver.die()
    else:
        driver.finish()
        rig.change(sweep_id, seeds=2)
    sweep = rig.run(sweep_id)
    settle(make_loop(store))

    client, (run,) = MlflowClient(store), run_ids(rig, sweep_id)
    shown = {each.info.run_id for each in client.search_runs([experiment])}
    assert shown == {sweep.mlflow_run_id, run}
    points = client.get_metric_history(run, sweep.spec["metric"]["name"])
    assert sorted(point.step for point in points) == [1, 2, 3, 4]


def test_a_run_that_mlflow_would_alter_is_left_to_it(store, tmp_path):
    from depthsweep.sweeps.mirror.tracking import Tracking

    tracking = Tracking(store, tmp_path)
    experiment = tracking.experiment("not-finite", "not finite")
    summary = tracking.create_run(experiment, 1, {})

    def run(key, value):
        tags, points = entries.identity_tags(key, key, "me", ""), [entries.Point("y", value, 1, 1)]
        return entries.RunContent(tags, {}, points, "FINISHED", 1, 2)

    runs = [run("finite", 1.0), run("not finite", float("nan"))]
    writer = BulkWriter(tmp_path / store.removeprefix("sqlite:///"))
    assert list(writer.add(experiment, summary, runs)) == ["finite"]


def test_tables_that_a_later_mlflow_changed_are_not_written_to(store, tmp_path):
    with connect(store) as source, connect(str(tmp_path / "later.db")) as later:
        source.backup(later)
        assert BulkWriter(tmp_path / "later.db").knows_the_tables
        later.execute("ALTER TABLE runs ADD COLUMN region TEXT")
    assert not BulkWriter(tmp_path / "later.db").knows_the_tables
