"""One contract for both databases."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

import orjson
import pytest
import sqlalchemy as sa
from alembic import command
from alembic.autogenerate import compare_metadata
from alembic.config import Config
from alembic.migration import MigrationContext

from depthsweep.service.presentation import schemas
from depthsweep.sweeps.domain.errors import Conflict, NotFound, SweepError, Unavailable
from depthsweep.sweeps.domain.jobs import JobId, Report
from depthsweep.sweeps.domain.records import Code
from depthsweep.sweeps.domain.states import SweepState, TrialState
from depthsweep.sweeps.domain.users import ADMIN, User
from depthsweep.sweeps.ledger import (
    control,
    leases,
    outbox,
    pages,
    reading,
    schema,
    sign_ins,
    users,
)
from depthsweep.sweeps.ledger.database import Database
from depthsweep.sweeps.ledger.driver_writer import Dismissed, DriverWriter
from depthsweep.sweeps.ledger.transaction import editing

SPEC = {"metric": {"name": "val_error", "goal": "minimize"}, "seeds": 1}


@pytest.fixture(params=["sqlite", "postgresql"])
def url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path / 'ledger.db'}"
    return request.getfixturevalue("postgres").new_database()


@pytest.fixture
def db(url):
    database = Database(url)
    database.migrate()
    yield database
    database.close()


def create(db, **values):
    defaults = {"name": "sweep", "spec": SPEC, "digest": "d", "planned": 10}
    return control.create(db, control.new_id(), **defaults | values).id


def drive(db, sweep_id):
    writer = DriverWriter(db, sweep_id, leases.acquire(db, leases.driver(sweep_id), os.getpid()))
    writer.begin()
    return writer


def start(writer, seeds=(1,), **params):
    job = JobId(writer.add_trial(params, {}, seeds, one_job=True).number, 0)
    writer.running(job)
    return job


def record(writer, job, **report):
    return writer.record(job, Report(**report)).trial


def complete(writer, **metrics):
    final = {name: [value] for name, value in metrics.items()}
    return record(writer, start(writer), state=TrialState.COMPLETE, metrics=final)


def lapse(db):
    with db.writing() as connection:
        connection.execute(schema.leases.update(), {"expires_at": 0})


def assert_pages_are_the_records(db, sweep_id):
    def as_shown(fields):
        return json.loads(orjson.dumps(fields))

    sweep, trials = reading.sweep(db, sweep_id), reading.trials(db, sweep_id)
    expected = [json.loads(json.dumps(schemas.Trial.of(trial).model_dump())) for trial in trials]
    assert as_shown(pages.trials(db, sweep_id, after=-1, limit=9)) == expected
    assert [as_shown(pages.trial(db, sweep_id, trial.number)) for trial in trials] == expected
    own, best = pages.sweep(db, sweep_id)
    assert own == replace(sweep, best=None)
    assert as_shown(best) == (sweep.best and expected[sweep.best.number])


def test_pages_follow_every_change(db):
    sweep_id = create(
        db, name="é\0", spec=SPEC | {"try_first": [{"best": None}], "time_budget": 50}
    )
    assert_pages_are_the_records(db, sweep_id)
    writer, job = drive(db, sweep_id), JobId(0, 0)
    final, details = {"val_error": [1.0, 2.0]}, {"node": "n"}
    changes = [
        lambda: writer.add_trial({"x": 1e-7, "y": (1, "é")}, {}, [1, 2], one_job=True),
        lambda: writer.running(job),
        lambda: record(writer, job, epoch=1, metrics=final, seconds=1, details=details),
        lambda: writer.note(seconds=9.5, closed=True, waiting_for=None, workers=1),
        lambda: record(writer, job, state=TrialState.COMPLETE, metrics=final, model="m"),
        lambda: outbox.start_mirror(db, sweep_id, "1", "summary"),
        lambda: outbox.mark_trial(db, sweep_id, 0, mlflow_run_id='a"b'),
        lambda: writer.drop_models(0, reruns=False),
        lambda: record(writer, start(writer), state=TrialState.FAILED, reason="\0 \ud800"),
        lambda: control.retry(db, sweep_id),
        lambda: writer.halt('\0 \ud800 "best":null'),
        lambda: control.cancel(db, sweep_id),
    ]
    for change in changes:
        change()
        assert_pages_are_the_records(db, sweep_id)


def test_text_that_is_not_unicode_is_stored_and_shown(db):
    writer = drive(db, create(db))
    start(writer, x="\ud800")
    assert reading.trial(db, writer.sweep_id, 0).params == {"x": "?"}
    shown = json.loads(orjson.dumps(pages.trial(db, writer.sweep_id, 0)))
    assert shown["params"] == {"x": "\ud800"}


def test_a_version_1_ledger_opens_whole(url):
    db = Database(url)
    counts = dict.fromkeys(map(str, TrialState), 0) | {"running": 1}
    metrics = {"val_error": [2.0, 3.0]}
    rows = {
        "sweeps": {"id": "s", "state": "running", "spec": SPEC, "counts": counts, "data": None},
        "trials": {"state": "running", "seeds": [7, 8], "epochs_done": 1, "seconds": 4.0},
        "epochs": {"epoch": 1, "seconds": 4.0},
    }
    with db.writing() as connection:
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", "depthsweep.sweeps.ledger:migrations")
        command.upgrade(config, "1")
        for name, row in rows.items():
            table = sa.Table(name, sa.MetaData(), autoload_with=connection)
            blank = {
                c.name: {} if isinstance(c.type, sa.JSON) else c.type.python_type()
                for c in table.c
                if not c.nullable
            }
            own = {} if name == "sweeps" else {"sweep_id": "s", "metrics": metrics}
            connection.execute(table.insert(), blank | own | row)
    db.migrate()
    (trial,), (epoch,) = reading.trials(db, "s"), reading.epochs(db, "s")
    assert (trial.state, trial.seeds, trial.metrics) == ("running", [7, 8], metrics)
    assert (epoch.metrics, epoch.seconds) == (metrics, 4.0)
    found = [(r.seed, r.job, r.metrics, r.seconds) for r in reading.replicates(db, "s", 0)]
    assert found == [(7, 0, {"val_error": 2.0}, 2.0), (8, 0, {"val_error": 3.0}, 2.0)]
    assert_pages_are_the_records(db, "s")
    db.close()


def test_the_migrations_make_the_schema_and_end_at_its_last_version(db):
    with db.reading() as connection:
        context = MigrationContext.configure(
            connection, opts={"version_table": schema.VERSION_TABLE}
        )
        assert compare_metadata(context, schema.metadata) == []
        assert context.get_current_revision() == schema.VERSIONS[-1]


def test_services_that_start_together_migrate_once(url):
    code = f"from depthsweep.sweeps.ledger.database import Database; Database({url!r}).migrate()"
    starts = [subprocess.Popen([sys.executable, "-c", code]) for _ in range(3)]
    assert [process.wait() for process in starts] == [0, 0, 0]


def test_a_newer_ledger_is_refused_untouched(db):
    sweep_id = create(db)
    with db.writing() as connection:
        connection.execute(sa.text(f"UPDATE {schema.VERSION_TABLE} SET version_num = '999'"))
    with pytest.raises(SweepError, match="newer depthsweep"):
        db.migrate()
    with db.reading() as connection:
        assert connection.scalar(sa.text(f"SELECT * FROM {schema.VERSION_TABLE}")) == "999"
    assert reading.sweep(db, sweep_id).state == "queued"


def test_values_keep_their_types_and_any_text_is_stored(db):
    params = {"a": True, "b": 0, "c": False, "d": None, "e": 1.0, "f": "\0é", "g": {"h": [1e-300]}}
    writer = drive(db, create(db, name="100%_\0"))
    record(writer, start(writer, **params), state=TrialState.FAILED, reason="\0 \ud800")
    assert repr(reading.trial(db, writer.sweep_id, 0).params) == repr(params)
    assert len(reading.sweeps(db, name="%_\0")[0]) == 1
    assert reading.sweeps(db, name="1_0")[0] == []
    with pytest.raises(NotFound):
        reading.sweep(db, "\0")


def test_the_best_is_complete_and_validation_loss_breaks_ties(db):
    writer = drive(db, create(db))
    record(
        writer,
        start(writer),
        epoch=1,
        metrics={"val_error": [0.0]},
        state=TrialState.PRUNED,
        reason="r",
    )
    assert reading.sweep(db, writer.sweep_id).best is None
    complete(writer, val_error=2.0, val_loss=0.1, test_error=0.0)
    complete(writer, val_error=1.0, val_loss=0.5, test_error=1.0)
    winner = complete(writer, val_error=1.0, val_loss=0.4, test_error=9.0)
    sweep = reading.sweep(db, writer.sweep_id)
    assert sweep.best == winner
    assert {k: n for k, n in sweep.counts.items() if n} == {"pruned": 1, "complete": 3}


@pytest.mark.parametrize(("planned", "has_best"), [(1, True), (2, False)])
def test_without_validation_only_a_lone_trial_is_best(db, planned, has_best):
    writer = drive(db, create(db, planned=planned))
    complete(writer, test_error=1.0)
    assert (reading.sweep(db, writer.sweep_id).best is not None) == has_best


def test_an_epoch_is_stored_once(db):
    writer = drive(db, create(db))
    job = start(writer)
    for epoch, value in [(1, 5.0), (2, 4.0), (1, 9.0)]:
        trial = record(writer, job, epoch=epoch, metrics={"val_error": [value]}, seconds=1)
    assert (trial.epochs_done, trial.metrics, trial.seconds) == (2, {"val_error": [4.0]}, 2)
    stored = [epoch.metrics["val_error"] for epoch in reading.epochs(db, writer.sweep_id)]
    assert stored == [[5.0], [4.0]]


def test_an_ended_replicate_stays_as_it_is_and_a_bad_end_needs_its_reason(db):
    writer = drive(db, create(db))
    complete(writer, val_error=1.0)
    (done,) = reading.replicates(db, writer.sweep_id, 0)
    record(writer, JobId(0, 0), epoch=7, state=TrialState.FAILED, reason="late")
    with pytest.raises(Conflict), editing(db, writer.sweep_id) as sweep:
        sweep.change_replicate(sweep.replicates(0)[0], seconds=9.0)
    with pytest.raises(ValueError, match="needs a reason"):
        record(writer, start(writer), state=TrialState.FAILED)
    assert reading.replicates(db, writer.sweep_id, 0) == [done]
    assert reading.epochs(db, writer.sweep_id) == []


def test_a_retry_is_a_new_row_beside_the_failed_one(db):
    writer = drive(db, create(db))
    record(writer, start(writer), state=TrialState.FAILED, reason="broke", seconds=3.0)
    control.retry(db, writer.sweep_id)
    with db.reading() as connection:
        rows = connection.execute(schema.replicates.select().order_by("attempt")).all()
    assert [(r.state, r.reason, r.seconds) for r in rows] == [
        ("failed", "broke", 3),
        ("pending", None, 3),
    ]


@pytest.mark.parametrize(
    ("steps", "refused"),
    [
        ([], "resume"),
        ([], "retry"),
        (["pause"], "pause"),
        (["cancel"], "cancel"),
        (["cancel"], "pause"),
        (["cancel"], "resume"),
        (["cancel"], "retry"),
    ],
)
def test_a_state_forbids_a_command(db, steps, refused):
    sweep_id = create(db)
    for step in steps:
        getattr(control, step)(db, sweep_id)
    before = reading.sweep(db, sweep_id)
    with pytest.raises(Conflict):
        getattr(control, refused)(db, sweep_id)
    assert reading.sweep(db, sweep_id) == before


def test_an_idempotency_key_makes_one_sweep_even_in_a_race(db):
    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(lambda _: create(db, idempotency_key="k"), range(8)))) == 1
    with pytest.raises(Conflict, match="another spec"):
        create(db, idempotency_key="k", digest="other")


def test_a_reused_key_that_races_a_deletion_always_gives_a_sweep(db):
    def submit_and_delete(_):
        sweep_id = create(db, idempotency_key="k")
        with suppress(NotFound):
            control.delete(db, sweep_id)
        return sweep_id

    with ThreadPoolExecutor(4) as pool:
        assert 1 < len(set(pool.map(submit_and_delete, range(60)))) <= 60
    assert reading.sweeps(db)[0] == []


def test_lapsed_leases_are_removed_unless_their_sweep_is_active(db):
    active, deleted, ended = (create(db) for _ in range(3))
    for sweep_id in (active, deleted, ended):
        leases.acquire(db, leases.driver(sweep_id), os.getpid())
    control.delete(db, deleted)
    control.cancel(db, ended)
    lapse(db)
    leases.acquire(db, "held", os.getpid())
    leases.remove_unused(db)
    with db.reading() as connection:
        names = set(connection.scalars(sa.select(schema.leases.c.name)))
    assert names == {leases.driver(active), "held"}


def test_pages_hold_each_sweep_once(db):
    ids = [create(db) for _ in range(5)]
    control.cancel(db, ids[1])
    first, cursor = reading.sweeps(db, limit=3)
    create(db)
    rest, end = reading.sweeps(db, limit=3, before=cursor)
    assert ([sweep.id for sweep in first + rest], end) == (ids[::-1], None)
    assert [s.id for s in reading.sweeps(db, states=[SweepState.CANCELLED])[0]] == [ids[1]]


def test_one_of_many_gets_a_lease(db):
    for _ in range(2):
        with ThreadPoolExecutor(8) as pool:
            won = pool.map(lambda _: leases.acquire(db, "job", os.getpid()), range(8))
            assert sum(lease is not None for lease in won) == 1
        lapse(db)


def test_a_dead_holders_lease_is_free_at_once(db):
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as holder:
        assert leases.acquire(db, "job", holder.pid)
        assert leases.acquire(db, "job", os.getpid()) is None
        holder.kill()
    assert leases.acquire(db, "job", os.getpid())


def test_a_driver_that_lost_its_lease_can_write_nothing(db):
    sweep_id = create(db)
    old = drive(db, sweep_id)
    job = start(old)
    control.park(db, sweep_id, "waiting")
    assert reading.trial(db, sweep_id, job.trial).state == "running"
    lapse(db)
    drive(db, sweep_id)
    with pytest.raises(Dismissed):
        record(old, job, epoch=1, metrics={"val_error": [1.0]})
    assert reading.trial(db, sweep_id, job.trial).state == "pending"
    assert reading.epochs(db, sweep_id) == []


def test_a_deleted_sweep_is_hidden_and_then_purged(db):
    writer = drive(db, create(db))
    record(writer, start(writer), epoch=1, metrics={"val_error": [1.0]})
    with pytest.raises(Conflict, match="cancel it"):
        control.delete(db, writer.sweep_id)
    control.cancel(db, writer.sweep_id)
    control.delete(db, writer.sweep_id)
    with pytest.raises(NotFound):
        reading.trial(db, writer.sweep_id, 0)
    with pytest.raises(NotFound):
        pages.trial(db, writer.sweep_id, 0)
    with pytest.raises(NotFound):
        pages.trials(db, writer.sweep_id, states=(), after=-1, limit=9)
    assert [(s.id, s.deleted) for s in outbox.unmirrored_sweeps(db)] == [(writer.sweep_id, True)]
    outbox.purge(db, writer.sweep_id)
    assert outbox.unmirrored_sweeps(db) == reading.epochs(db, writer.sweep_id) == []


def test_a_webhook_is_due_once_its_sweep_ends_and_is_claimed_once(db):
    sweep_id = create(db, webhook="http://127.0.0.1/hook")
    assert outbox.due_webhooks(db, None) == []
    control.cancel(db, sweep_id)
    assert outbox.due_webhooks(db, None) == [(sweep_id, "http://127.0.0.1/hook")]
    assert outbox.due_webhooks(db, None) == []


def test_a_full_database_says_so_and_keeps_what_it_had(tmp_path):
    db = Database(f"sqlite:///{tmp_path / 'ledger.db'}")
    db.migrate()
    kept = create(db)
    with db.reading() as connection:
        connection.exec_driver_sql("PRAGMA max_page_count=1")
    with pytest.raises(Unavailable, match="full"):
        create(db, warnings=["x" * 100_000])
    assert [sweep.id for sweep in reading.sweeps(db)[0]] == [kept]


def test_an_upload_belongs_to_whoever_first_submitted_it(db):
    users.add(db, User(name="member"))
    create(db)
    for hash, owners in ("a", ("member", "admin")), ("b", ("admin", "member")):
        for owner in owners:
            create(db, owner=owner, code=Code(hash=hash))
    assert [users.is_members_upload(db, hash) for hash in "abc"] == [True, False, False]


def test_a_sign_in_lasts_until_it_is_removed_or_expires(db):
    for name, seconds in ("ended", 60), ("kept", 60), ("expired", -1):
        sign_ins.add(db, name, None, seconds)
    sign_ins.remove(db, "ended")
    found = [sign_ins.user_of(db, name) for name in ("ended", "kept", "expired")]
    assert found == [None, ADMIN, None]
