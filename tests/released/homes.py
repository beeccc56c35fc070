"""The homes that a release wrote, and what its API answered about them."""

import json
import lzma
import tarfile
from pathlib import Path

import psycopg
import pytest

RELEASE = Path(__file__).with_name("5e6727a")
LAB_RELEASE = Path(__file__).with_name("36efc95")
"""Its homes have users, an upload with a secret, and a paused sweep of each kind of study."""


def unpack(folder, database_url=None, release=RELEASE):
    """Returns the home and the recorded answers. With a URL, the ledger is on PostgreSQL."""
    database = "postgresql" if database_url else "sqlite"
    with tarfile.open(release / f"{database}.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    if database_url:
        with psycopg.connect(database_url) as connection:
            connection.execute((folder / "ledger.sql").read_bytes())
    answers = json.loads(lzma.decompress((release / f"{database}.json.xz").read_bytes()))
    return folder / "home", answers


def contents(folder):
    """Each file's bytes, by its path in the folder."""
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def assert_kept(old, new, path):
    """Every recorded field still has its value. New fields may appear."""
    if isinstance(old, dict):
        assert isinstance(new, dict) and old.keys() <= new.keys(), path
        for key in old:
            assert_kept(old[key], new[key], f"{path}.{key}")
    elif isinstance(old, list):
        assert len(new) == len(old), path
        for index, pair in enumerate(zip(old, new, strict=True)):
            assert_kept(*pair, f"{path}[{index}]")
    elif path.endswith(".mlflow_url"):  # Its port is the service's.
        assert new.partition("#")[2] == old.partition("#")[2], path
    elif isinstance(old, float):
        tolerance = 1e-3 if path.endswith((".seconds", ".seconds_left")) else 1e-9
        assert new == pytest.approx(old, rel=tolerance), path
    else:
        assert new == old, path
