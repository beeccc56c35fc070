"""The homes that a release wrote, and what its API answered about them."""

import json
import lzma
import tarfile
from pathlib import Path

import psycopg

RELEASE = Path(__file__).with_name("5e6727a")


def unpack(folder, database_url=None):
    """Returns the home and the recorded answers. With a URL, the ledger is on PostgreSQL."""
    database = "postgresql" if database_url else "sqlite"
    with tarfile.open(RELEASE / f"{database}.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    if database_url:
        with psycopg.connect(database_url) as connection:
            connection.execute((folder / "ledger.sql").read_bytes())
    answers = json.loads(lzma.decompress((RELEASE / f"{database}.json.xz").read_bytes()))
    return folder / "home", answers


def contents(folder):
    """Each file's bytes, by its path in the folder."""
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}
