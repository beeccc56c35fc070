"""The script of Compose's `backup` service, on a real PostgreSQL and with no containers."""

import os
import shutil
import subprocess
import sys
from contextlib import closing

import psycopg
import pytest
import sqlalchemy as sa

from depthsweep.sweeps.ledger import reading
from tests.compose.project import ROOT
from tests.released.homes import LAB_RELEASE, contents, unpack
from tests.support.postgres import find_programs
from tests.support.rig import Rig

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it uses GNU's tar and dd")


class Volumes:
    def __init__(self, folder, postgres):
        self.folder, self.postgres = folder, postgres
        self.ledger, self.mlflow = postgres.new_database(), postgres.new_database()
        for name in ("secrets", "ray-token", "postgres", "artifacts", "state", "storage"):
            (folder / name).mkdir(parents=True)

    def run(self, *arguments, archive=None):
        env = {"PATH": f"{find_programs()}:{os.environ['PATH']}", "VOLUMES": str(self.folder)}
        env |= {"PGHOST": "127.0.0.1", "PGPORT": str(self.postgres.port), "PGUSER": "tests"}
        env["LEDGER_DATABASE"] = sa.make_url(self.ledger).database
        env["MLFLOW_DATABASE"] = sa.make_url(self.mlflow).database
        command = ["bash", ROOT / "docker/backup-volumes", *arguments]
        return subprocess.run(command, input=archive, env=env, capture_output=True)

    def sweeps(self):
        with psycopg.connect(self.ledger) as connection:
            query = "SELECT to_jsonb(sweeps) - 'secrets' FROM sweeps ORDER BY position"
            return connection.execute(query).fetchall()


def test_it_brings_back_everything_but_the_secrets_unless_asked(tmp_path, postgres):
    old, new = Volumes(tmp_path / "old", postgres), Volumes(tmp_path / "new", postgres)
    home, recorded = unpack(tmp_path / "released", old.ledger, LAB_RELEASE)
    shutil.move(home / "sweeps", old.folder / "storage")
    for token in ("secrets/token", "ray-token/token"):
        (old.folder / token).write_text("token-4711")
    with psycopg.connect(old.mlflow) as connection:
        connection.execute("CREATE TABLE runs AS SELECT 'a run' AS name")
        assert b"the stack is running" in old.run("--create", ".").stderr
    secrets = [recorded["secrets"]["DATA_KEY"].encode(), b"token-4711"]

    full, plain = old.run("--create", "--with-secrets"), old.run("--create", ".")
    assert (full.stderr, plain.stderr) == (b"", b"")
    assert [(one in full.stdout, one in plain.stdout) for one in secrets] == [(True, False)] * 2

    assert b"not a backup" in new.run("--extract", archive=b"notes").stderr
    assert new.run("--extract", archive=plain.stdout).returncode == 0
    assert b"not empty" in new.run("--extract", archive=plain.stdout).stderr
    assert contents(new.folder / "storage") == contents(old.folder / "storage")
    assert new.sweeps() == old.sweeps()
    with psycopg.connect(new.mlflow) as connection:
        assert connection.execute("SELECT name FROM runs").fetchall() == [("a run",)]
    with closing(Rig(new.folder / "state", database_url=new.ledger).db) as db:
        assert reading.secrets(db, recorded["sweeps"]["upload"]["sweep"]["id"]) == {}


def test_an_archive_of_an_earlier_release_is_unpacked_as_it_is(tmp_path, postgres):
    old, new = Volumes(tmp_path / "old", postgres), Volumes(tmp_path / "new", postgres)
    (old.folder / "postgres/PG_VERSION").write_text("17")
    archive = subprocess.check_output(["tar", f"--directory={old.folder}", "--file=-", "-c", "."])
    assert new.run("--extract", archive=archive).returncode == 0
    assert contents(new.folder) == contents(old.folder)
    assert b"run --no-deps" in new.run("--extract", archive=archive).stderr
