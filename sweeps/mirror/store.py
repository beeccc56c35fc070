"""A home's own MLflow store, read directly: MLflow has no call that moves its artifacts' paths."""

import sqlite3
from contextlib import closing
from pathlib import Path
from urllib.parse import unquote

from depthsweep.sweeps.domain.errors import Unavailable
from depthsweep.sweeps.mirror.entries import RUN_TAG, SUMMARY, SWEEP_TAG

DATABASE, ARTIFACTS = "mlflow.db", "mlartifacts"

_EXPERIMENTS = f"""
    SELECT artifact_location FROM experiments JOIN experiment_tags USING (experiment_id)
    WHERE key = '{SWEEP_TAG}'"""
_TEXT_COLUMNS = """
    SELECT t.name, c.name FROM sqlite_master t, pragma_table_info(t.name) c
    WHERE t.type = 'table' AND (c.type LIKE '%CHAR%' OR c.type = 'TEXT')"""
_REPLACE_PREFIX = """
    UPDATE "{0}" SET "{1}" = :new || substr("{1}", length(:old) + 1) WHERE instr("{1}", :old) = 1"""
_EXPECTED_FILES = f"""
    SELECT artifact_uri || '/spec.json' FROM runs JOIN tags USING (run_uuid)
    WHERE key = '{RUN_TAG}' AND value = '{SUMMARY}' AND lifecycle_stage = 'active'
    AND status NOT IN ('SCHEDULED', 'RUNNING')
    UNION SELECT m.artifact_location || '/MLmodel'
    FROM logged_models m JOIN experiments e USING (experiment_id)
    WHERE m.lifecycle_stage = 'active' AND e.lifecycle_stage = 'active' AND status = 2 -- READY"""


def connect(home: Path) -> closing[sqlite3.Connection]:
    return closing(sqlite3.connect(home / DATABASE, timeout=60, isolation_level=None))


def relocate(home: Path) -> None:
    """Point the store at this home's artifacts, if the home was moved or copied."""
    here = (home / ARTIFACTS).resolve()
    try:
        for root in {uri.rpartition("/")[0] for uri in _addresses(home, _EXPERIMENTS)}:
            if _path(root).resolve() != here:
                prefixes = {"old": f"{root}/", "new": f"{here.as_uri()}/"}
                with connect(home) as store, store:
                    store.execute("BEGIN IMMEDIATE")
                    # Runs, models, registered models and traces all have addresses under the root.
                    for table, column in store.execute(_TEXT_COLUMNS).fetchall():
                        store.execute(_REPLACE_PREFIX.format(table, column), prefixes)
    except sqlite3.DatabaseError as error:
        # MLflow cannot use a damaged store either, and training goes on without MLflow.
        if error.sqlite_errorname != "SQLITE_NOTADB":
            raise Unavailable(f"cannot update the paths in {home / DATABASE}: {error}") from error


def missing_artifacts(home: Path) -> list[str]:
    """Looks for one file of each ended sweep's results, and of each logged model."""
    return [str(p) for p in map(_path, _addresses(home, _EXPECTED_FILES)) if not p.exists()]


def _addresses(home: Path, query: str) -> list[str]:
    if not (home / DATABASE).exists():
        return []
    with connect(home) as store:
        # MLflow may still be making its tables, of which this one comes late.
        is_made = store.execute("PRAGMA table_info(logged_models)").fetchall()
        rows = store.execute(query).fetchall() if is_made else []
    return [uri for (uri,) in rows if uri.startswith("file://")]


def _path(uri: str) -> Path:
    return Path(unquote(uri.removeprefix("file://"), errors="surrogateescape"))
