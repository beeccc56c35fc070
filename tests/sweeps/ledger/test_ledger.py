"""One contract for both databases."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa
from alembic import command
from alembic.autogenerate import compare_metadata
from alembic.config import Config
from alembic.migration import MigrationContext

from depthsweep.sweeps.domain.errors import Conflict, NotFound, SweepError, Unavailable
from depthsweep.sweeps.domain.states import SweepState, TrialState
from depthsweep.sweeps.ledger import control, leases, outbox, reading, rendered, schema, shown
from depthsweep.sweeps.ledger.database import Database
from depthsweep.sweeps.ledger.driver_writer import Dismissed, DriverWriter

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
    return control.create(db, control.new_id(), **defaults | values)


def drive(db, sweep_id):
    progress = DriverWriter(db, sweep_id, leases.acquire(db, leases.driver(sweep_id), os.getpid()))
    progress.begin()
    return progress


def start(progress, **params):
    number = progress.add_trial(params, {}, [1]).number
    progress.start(number)
    return number


def complete(progress, **metrics):
    final = {name: [value] for name, value in metrics.items()}
    return progress.record(start(progress), state=TrialState.COMPLETE, final=final)


def lapse(db):
    with db.writing() as connection:
        connection.execute(schema.leases.update(), {"expires_at": 0})


def assert_json_is_the_records(db, sweep_id, *, stored=True):
    sweep = shown.Sweep.of(reading.sweep(db, sweep_id), "url").model_dump_json().encode()
    trials = [shown.Trial.of(t).model_dump_json().encode() for t in reading.trials(db, sweep_id)]
    with pytest.MonkeyPatch.context() as patch:
        if stored:  # So that nothing can be rendered on reading.
            patch.delattr(shown.Sweep, "of")
            patch.delattr(shown.Trial, "of")
        assert rendered.sweep(db, sweep_id, "url") == sweep
        assert sweep in rendered.sweeps(db, "url", states=(), name=None, before=None, limit=9)[0]
        assert rendered.trials(db, sweep_id, states=(), after=-1, limit=9) == (trials, None)
        assert [rendered.trial(db, sweep_id, number) for number in range(len(trials))] == trials


def test_the_stored_json_follows_every_change(db):
    sweep_id = create(db, name="é\0", spec=SPEC | {"best": None, "time_budget": 50})
    assert_json_is_the_records(db, sweep_id)
    progress = drive(db, sweep_id)
    final, details = {"val_error": [1.0, 2.0]}, {"node": "n"}
    changes = [
        lambda: progress.add_trial({"x": 1e-7, "y": (1, "é")}, {}, [1, 2]),
        lambda: progress.start(0),
        lambda: progress.record(0, epoch=1, metrics=final, seconds=1, details=details),
        lambda: progress.note(seconds=9.5, closed=True, waiting_for=None),
        lambda: progress.record(0, state=TrialState.COMPLETE, final=final, model="m"),
        lambda: outbox.start_mirror(db, sweep_id, "1", "summary"),
        lambda: outbox.mark_trial(db, sweep_id, 0, mlflow_run_id='a"b'),
        lambda: outbox.mark_sweep(
            db, sweep_id, mirrored_revision=reading.sweep(db, sweep_id).revision
        ),
        lambda: progress.drop_models(0, confirmations=False),
        lambda: progress.record(start(progress), state=TrialState.FAILED, reason="\0 \ud800"),
        lambda: control.retry(db, sweep_id),
        lambda: progress.halt('\0 \ud800 "best":null'),
        lambda: control.cancel(db, sweep_id),
    ]
    for change in changes:
        change()
        assert_json_is_the_records(db, sweep_id)


def test_what_an_older_release_writes_beside_this_one_is_shown(db):
    progress = drive(db, create(db))
    complete(progress, val_error=1.0)
    for table in (schema.trials, schema.sweeps):
        with db.writing() as connection:
            connection.execute(table.update(), {"seconds": 7.0, "revision": 99})
        assert_json_is_the_records(db, progress.sweep_id, stored=False)


def test_a_trial_that_cannot_be_rendered_is_stored_all_the_same(db):
    progress = drive(db, create(db))
    start(progress, x="\ud800")
    progress.record(start(progress), epoch=1, metrics={"empty": []})
    assert reading.trial(db, progress.sweep_id, 1).metrics == {"empty": []}
    assert reading.trial(db, progress.sweep_id, 0).params == {"x": "\ud800"}


def test_a_version_1_ledger_opens_whole(url, tmp_path):
    source, old = Database(f"sqlite:///{tmp_path / 'source.db'}"), Database(url)
    source.migrate()
    progress = drive(source, create(source))
    complete(progress, val_error=1.0)
    progress.record(start(progress), epoch=1, metrics={"val_error": [2.0, 3.0]})
    ids = progress.sweep_id, create(source)
    with source.reading() as origin, old.writing() as connection:
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", "depthsweep.sweeps.ledger:migrations")
        command.upgrade(config, "1")
        for name in ("sweeps", "trials", "epochs"):
            table = sa.Table(name, sa.MetaData(), autoload_with=connection)
            connection.execute(table.insert(), origin.execute(table.select()).mappings().all())
    old.migrate()
    for sweep_id in ids:
        for read in (reading.sweep, reading.trials, reading.epochs):
            assert read(old, sweep_id) == read(source, sweep_id)
        assert_json_is_the_records(old, sweep_id)
    old.close()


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
    progress = drive(db, create(db, name="100%_\0"))
    progress.record(start(progress, **params), state=TrialState.FAILED, reason="\0 \ud800")
    assert repr(reading.trial(db, progress.sweep_id, 0).params) == repr(params)
    assert len(reading.sweeps(db, name="%_\0")[0]) == 1
    assert reading.sweeps(db, name="1_0")[0] == []
    with pytest.raises(NotFound):
        reading.sweep(db, "\0")


def test_the_best_is_complete_and_validation_loss_breaks_ties(db):
    progress = drive(db, create(db))
    progress.record(
        start(progress), epoch=1, metrics={"val_error": [0.0]}, state=TrialState.PRUNED, reason="r"
    )
    assert reading.sweep(db, progress.sweep_id).best is None
    complete(progress, val_error=2.0, val_loss=0.1, test_error=0.0)
    complete(progress, val_error=1.0, val_loss=0.5, test_error=1.0)
    winner = complete(progress, val_error=1.0, val_loss=0.4, test_error=9.0)
    sweep = reading.sweep(db, progress.sweep_id)
    assert sweep.best == winner
    assert {k: n for k, n in sweep.counts.items() if n} == {"pruned": 1, "complete": 3}


@pytest.mark.parametrize(("planned", "has_best"), [(1, True), (2, False)])
def test_without_validation_only_a_lone_trial_is_best(db, planned, has_best):
    progress = drive(db, create(db, planned=planned))
    complete(progress, test_error=1.0)
    assert (reading.sweep(db, progress.sweep_id).best is not None) == has_best


def test_an_epoch_is_stored_once(db):
    progress = drive(db, create(db))
    number = start(progress)
    for epoch, value in [(1, 5.0), (2, 4.0), (1, 9.0)]:
        trial = progress.record(number, epoch=epoch, metrics={"val_error": [value]}, seconds=1)
    assert (trial.epochs_done, trial.metrics, trial.seconds) == (2, {"val_error": [4.0]}, 2)
    stored = [epoch.metrics["val_error"] for epoch in reading.epochs(db, progress.sweep_id)]
    assert stored == [[5.0], [4.0]]


def test_an_ended_trial_stays_as_it_is_and_a_bad_end_needs_its_reason(db):
    progress = drive(db, create(db))
    done = complete(progress, val_error=1.0)
    with pytest.raises(Conflict):
        progress.record(done.number, epoch=7, state=TrialState.FAILED, reason="late")
    with pytest.raises(ValueError, match="needs a reason"):
        progress.record(start(progress), state=TrialState.FAILED)
    assert reading.trial(db, progress.sweep_id, done.number) == done
    assert reading.epochs(db, progress.sweep_id) == []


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
    number = start(old)
    control.park(db, sweep_id, "waiting")
    assert reading.trial(db, sweep_id, number).state == "running"
    lapse(db)
    drive(db, sweep_id)
    with pytest.raises(Dismissed):
        old.record(number, epoch=1, metrics={"val_error": [1.0]})
    assert reading.trial(db, sweep_id, number).state == "pending"
    assert reading.epochs(db, sweep_id) == []


def test_a_deleted_sweep_is_hidden_and_then_purged(db):
    progress = drive(db, create(db))
    progress.record(start(progress), epoch=1, metrics={"val_error": [1.0]})
    with pytest.raises(Conflict, match="cancel it"):
        control.delete(db, progress.sweep_id)
    control.cancel(db, progress.sweep_id)
    control.delete(db, progress.sweep_id)
    with pytest.raises(NotFound):
        reading.trial(db, progress.sweep_id, 0)
    with pytest.raises(NotFound):
        rendered.trial(db, progress.sweep_id, 0)
    with pytest.raises(NotFound):
        rendered.trials(db, progress.sweep_id, states=(), after=-1, limit=9)
    assert [(s.id, s.deleted) for s in outbox.unmirrored_sweeps(db)] == [(progress.sweep_id, True)]
    outbox.purge(db, progress.sweep_id)
    assert outbox.unmirrored_sweeps(db) == reading.epochs(db, progress.sweep_id) == []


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
