"""`backup` and `restore`, on homes at rest. The release's homes are their subject."""

import random
import sqlite3
import zipfile
from contextlib import closing

import psycopg
import pytest
import sqlalchemy as sa
from typer.testing import CliRunner

from depthsweep.service.cli.main import app
from depthsweep.service.home.backups.hold import Hold
from depthsweep.sweeps.storage.files import Storage
from tests.released.homes import contents, unpack
from tests.support.backups import assert_pbt_survives_a_slow_backup
from tests.support.rig import Rig
from tests.support.s3 import s3_server

SPLIT_CHECKPOINT = "sweeps/cfb2a184cd/checkpoints/1/1/00000003.zip"
"""The migration gives each seed of the release's paused script a checkpoint of its own."""


def cli(command, file, home, **settings):
    env = {f"DEPTHSWEEP_{name.upper()}": str(value) for name, value in settings.items()}
    return CliRunner().invoke(app, [command, str(file), "--home", str(home)], env=env)


def succeed(*arguments, **settings):
    result = cli(*arguments, **settings)
    assert (result.exit_code, result.stderr) == (0, ""), result.exception


def refusal(*arguments, status=2, **settings):
    result = cli(*arguments, **settings)
    assert result.exit_code == status, (result.output, result.exception)
    (line,) = result.stderr.splitlines()
    return line


def rows(url):
    engine, tables = sa.create_engine(url), sa.MetaData()
    tables.reflect(engine)
    with engine.connect() as connection:
        found = {
            name: connection.execute(table.select().order_by(*table.primary_key)).all()
            for name, table in tables.tables.items()
        }
    engine.dispose()
    return found


def members(file):
    with zipfile.ZipFile(file) as archive:
        return {name: archive.read(name) for name in archive.namelist() if name[-1] != "/"}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    home, _ = unpack(tmp_path_factory.mktemp("saved"))
    succeed("backup", home.with_name("backup.zip"), home)
    return home.with_name("backup.zip")


def test_a_backup_is_private_and_complete_and_leaves_the_home_as_it_was(tmp_path):
    home, recorded = unpack(tmp_path / "original")
    expected = {name for name in contents(home) if not name.startswith("datasets/sheets/")}
    sweep = recorded["sweeps"]["paused toy"]["sweep"]["id"]
    left_out = ["ray-token", "logs/ray.log", "datasets/.incoming-1/upload"]
    for name in [*left_out, f"sweeps/{sweep}/models/0.zip.1234.part"]:
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text("left out")
    with closing(sqlite3.connect(home / "ledger.db")) as ledger, ledger:
        ledger.execute("INSERT INTO leases VALUES ('driver/a', 'token', 'machine', 1, 0, 0)")
    before, file = contents(home), tmp_path / "backup.zip"
    original = rows(f"sqlite:///{home}/ledger.db")

    succeed("backup", file, home)

    # A lease has come and gone, which changes the ledger's bytes but none of its rows.
    assert contents(home) | {"ledger.db": b""} == before | {"ledger.db": b""}
    assert file.stat().st_mode & 0o777 == 0o600
    assert sorted(path.name for path in tmp_path.iterdir()) == ["backup.zip", "original"]
    assert set(members(file)) == expected
    (tmp_path / "ledger.db").write_bytes(members(file)["ledger.db"])
    assert rows(f"sqlite:///{home}/ledger.db") == original
    assert rows(f"sqlite:///{tmp_path}/ledger.db") == original | {"leases": []}


def test_a_home_comes_back_the_same_through_postgresql_and_s3(saved, tmp_path, postgres, toy):
    direct, middle, last = (tmp_path / name for name in ("direct", "middle", "last"))
    succeed("restore", saved, direct)
    with s3_server(tmp_path) as storage:
        Storage(storage, "probe").remove()
        busy = Rig(tmp_path / "busy", database_url=postgres.new_database(), storage=storage)
        with closing(busy.db):
            assert_pbt_survives_a_slow_backup(busy, tmp_path / "pbt.zip", rounds=7)
        outside = {"database_url": postgres.new_database(), "storage": storage}
        succeed("restore", saved, middle, **outside)
        assert not (middle / "sweeps").exists() and not (middle / "ledger.db").exists()
        succeed("backup", tmp_path / "again.zip", middle, **outside)
        assert "holds sweeps already" in refusal("restore", saved, last, storage=storage)
    assert "has tables" in refusal("restore", saved, last, database_url=outside["database_url"])
    assert not last.exists()
    succeed("restore", tmp_path / "again.zip", last)

    assert rows(f"sqlite:///{last}/ledger.db") == rows(f"sqlite:///{direct}/ledger.db")
    files = {name: data for name, data in members(saved).items() if "/" in name}
    restored = {name: data for name, data in contents(last).items() if "/" in name}
    assert restored.pop(SPLIT_CHECKPOINT) and restored == files
    assert CliRunner().invoke(app, ["doctor", "--home", str(last)]).exit_code == 0
    with closing(sqlite3.connect(last / "ledger.db")) as ledger:
        assert ledger.execute("PRAGMA journal_mode").fetchone() == ("wal",)


def test_mlflow_cannot_be_written_to_while_the_ledger_is_copied(tmp_path, monkeypatch):
    home, _ = unpack(tmp_path)
    refusals = []

    def write_to_mlflow(hold):
        with (
            closing(sqlite3.connect(home / "mlflow.db", timeout=0)) as store,
            pytest.raises(sqlite3.OperationalError, match="locked") as refused,
        ):
            store.execute("BEGIN IMMEDIATE")
        refusals.append(refused)

    monkeypatch.setattr(Hold, "cut_off", write_to_mlflow)
    succeed("backup", tmp_path / "backup.zip", home)
    assert len(refusals) == 1


def test_a_lost_model_is_a_warning(tmp_path):
    home, _ = unpack(tmp_path)
    lost = next(home.glob("sweeps/*/models/*.zip"))
    lost.unlink()
    result = cli("backup", tmp_path / "backup.zip", home)
    assert result.exit_code == 0
    assert f"missing: 1, such as {lost.relative_to(home)}" in result.stderr


def test_backup_refuses_what_it_cannot_do_and_writes_nothing(saved, tmp_path):
    file, home = tmp_path / "backup.zip", tmp_path / "home"
    assert "no ledger" in refusal("backup", file, home)
    assert not home.exists()
    unpack(tmp_path)
    for bad in (saved, tmp_path / "nowhere" / "backup.zip"):
        assert "must be a new file" in refusal("backup", bad, home)
    with closing(sqlite3.connect(home / "ledger.db")) as ledger, ledger:
        ledger.execute("UPDATE depthsweep_version SET version_num = '999'")
    assert "newer depthsweep" in refusal("backup", file, home)
    (home / "mlflow.db").write_bytes(b"damaged" * 1000)
    assert "mlflow.db: file is not a database" in refusal("backup", file, home, status=1)
    (home / "ledger.db").write_bytes(b"damaged" * 1000)
    assert "ledger: file is not a database" in refusal("backup", file, home, status=1)
    assert list(tmp_path.iterdir()) == [home]


def test_restore_refuses_a_home_that_is_not_empty(saved, tmp_path):
    (tmp_path / "notes").write_text("mine")
    assert "is not empty" in refusal("restore", saved, tmp_path)
    assert contents(tmp_path) == {"notes": b"mine"}


@pytest.mark.parametrize(
    ("ledger", "status", "cause"),
    [(None, 2, "no item named 'ledger.db'"), (b"damaged" * 1000, 1, "not a database")],
    ids=["no ledger", "damaged ledger"],
)
def test_restore_refuses_a_bad_archive_and_leaves_nothing(saved, tmp_path, ledger, status, cause):
    file = tmp_path / "bad.zip"
    with zipfile.ZipFile(file, "w") as archive:
        for name, data in (members(saved) | {"ledger.db": ledger}).items():
            if data is not None:
                archive.writestr(name, data)
    assert cause in refusal("restore", file, tmp_path / "home", status=status)
    assert list(contents(tmp_path)) == [file.name]


def test_restore_takes_only_a_homes_own_files(saved, tmp_path):
    file = tmp_path / "more.zip"
    with zipfile.ZipFile(file, "w") as archive:
        for name, data in (members(saved) | {"../../outside": b"", "ray-token": b""}).items():
            archive.writestr(name, data)
    succeed("restore", file, tmp_path / "home")
    expected = {f"home/{name}" for name in [*members(saved), SPLIT_CHECKPOINT]}
    assert set(contents(tmp_path)) == {file.name, *expected}


def test_restore_refuses_a_missing_cut_or_overwritten_archive(saved, tmp_path):
    whole, file, draw = saved.read_bytes(), tmp_path / "bad.zip", random.Random(0)
    assert "No such file" in refusal("restore", file, tmp_path / "home")
    for at in [len(whole) - 8, len(whole) - 5000, *draw.sample(range(len(whole) - 200), 5)]:
        for damaged in (whole[:at], whole[:at] + b"\x7f" * 200 + whole[at + 200 :]):
            file.write_bytes(damaged)
            assert "cannot unpack" in refusal("restore", file, tmp_path / "home")
            assert list(contents(tmp_path)) == [file.name]


def test_a_restore_that_fails_at_its_last_step_leaves_nothing(saved, tmp_path, postgres):
    url, storage = postgres.new_database(), tmp_path / "storage"
    with psycopg.connect(url) as connection:
        connection.execute("CREATE VIEW leases AS SELECT 1")
    line = refusal("restore", saved, tmp_path / "home", status=1, database_url=url, storage=storage)
    assert "already exists" in line
    assert (rows(url), contents(tmp_path)) == ({}, {})
