"""The paths in a home's own MLflow store.

MLflow records where artifacts are as absolute addresses and has no call that changes them, so
this reads and writes its tables directly. That also spares the service an import of MLflow.
"""

import os
import sqlite3
from contextlib import closing
from pathlib import Path
from urllib.parse import unquote

from depthsweep.sweeps.domain.errors import Unavailable
from depthsweep.sweeps.mirror.entries import RUN_TAG, SUMMARY, SWEEP_TAG

DATABASE, ARTIFACTS = "mlflow.db", "mlartifacts"

_EXPERIMENTS = f"""
    SELECT experiment_id, value AS sweep, artifact_location AS place, lifecycle_stage AS stage
    FROM experiments JOIN experiment_tags USING (experiment_id)
    WHERE key = '{SWEEP_TAG}' AND artifact_location LIKE 'file://%'"""
_TEXT_COLUMNS = """
    SELECT t.name, c.name FROM sqlite_master t, pragma_table_info(t.name) c
    WHERE t.type = 'table' AND (c.type LIKE '%CHAR%' OR c.type = 'TEXT')"""
_ENDED_SUMMARIES = f"""
    SELECT sweep, artifact_uri FROM ({_EXPERIMENTS}) JOIN runs USING (experiment_id)
    JOIN tags USING (run_uuid) WHERE key = '{RUN_TAG}' AND value = '{SUMMARY}'
    AND lifecycle_stage = 'active' AND status NOT IN ('SCHEDULED', 'RUNNING')"""
_READY_MODELS = f"""
    SELECT artifact_location FROM ({_EXPERIMENTS}) JOIN logged_models USING (experiment_id)
    WHERE stage = 'active' AND lifecycle_stage = 'active' AND status = 2"""


def connect(home: Path) -> closing[sqlite3.Connection]:
    return closing(sqlite3.connect(home / DATABASE, timeout=60, isolation_level=None))


def relocate(home: Path) -> None:
    """Point the store at this home's artifacts, if the home was moved or copied."""
    if not (home / DATABASE).exists():
        return
    here = home.resolve() / ARTIFACTS
    try:
        with connect(home) as store:
            if not _other_roots(store, here):
                return
            store.execute("BEGIN IMMEDIATE")
            # Runs, models, registered models and traces all have addresses under an experiment's.
            for root in _other_roots(store, here):
                for table, column in store.execute(_TEXT_COLUMNS).fetchall():
                    store.execute(
                        f'UPDATE "{table}" SET "{column}" = :new || substr("{column}", :size + 1) '
                        f'WHERE substr("{column}", 1, :size) = :old',
                        {"old": f"{root}/", "size": len(root) + 1, "new": f"{here.as_uri()}/"},
                    )
            store.execute("COMMIT")
    except sqlite3.DatabaseError as error:
        # MLflow cannot use a damaged store either, and training goes on without MLflow.
        if error.sqlite_errorname != "SQLITE_NOTADB":
            raise Unavailable(f"cannot update the paths in {home / DATABASE}: {error}") from error


def missing_artifacts(home: Path) -> list[Path]:
    """The ended sweeps' results and logged models that the store names but the home lacks."""
    if not (home / DATABASE).exists():
        return []
    with connect(home) as store:
        expected = [_path(uri) / "MLmodel" for (uri,) in _rows(store, _READY_MODELS)]
        for sweep_id, uri in _rows(store, _ENDED_SUMMARIES):
            results = home / "results" / sweep_id
            expected += [_path(uri) / path.relative_to(results) for path in results.rglob("*.*")]
            expected.append(_path(uri))
    return [path for path in expected if not path.exists()]


def _other_roots(store: sqlite3.Connection, here: Path) -> set[str]:
    """A path that leads here through a link is left alone: another process may be using it."""
    roots = {place.rpartition("/")[0] for _, _, place, _ in _rows(store, _EXPERIMENTS)}
    return {root for root in roots if os.path.realpath(_path(root)) != os.path.realpath(here)}


def _rows(store: sqlite3.Connection, query: str) -> list[tuple[str, ...]]:
    # MLflow may still be making its tables, of which this one comes late.
    is_made = store.execute("PRAGMA table_info(logged_models)").fetchall()
    return store.execute(query).fetchall() if is_made else []


def _path(uri: str) -> Path:
    return Path(unquote(uri.removeprefix("file://"), errors="surrogateescape"))
