"""Adds many whole runs to a home's own MLflow store in one transaction.

MLflow has no call for this. Its own take three requests and six transactions for a run, which is
longer than a short trial trains. A test holds these rows equal to the ones that MLflow writes.
"""

import math
import sqlite3
import uuid
from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import cached_property
from pathlib import Path

from depthsweep.sweeps.mirror.entries import NAME_TAG, RUN_TAG, USER_TAG, RunContent

_POINT = ("run_uuid", "key", "value", "timestamp", "step", "is_nan")
_COLUMNS = {
    "runs": (
        *("run_uuid", "experiment_id", "name", "user_id", "status", "start_time", "end_time"),
        *("artifact_uri", "lifecycle_stage", "deleted_time"),
        *("source_type", "source_name", "source_version", "entry_point_name"),
    ),
    "params": ("run_uuid", "key", "value"),
    "tags": ("run_uuid", "key", "value"),
    "metrics": _POINT,
    "latest_metrics": _POINT,
}
_ARTIFACT_ROOT = """
    SELECT artifact_location FROM experiments e JOIN runs USING (experiment_id)
    WHERE run_uuid = ? AND e.lifecycle_stage = 'active'"""
_EXISTING_KEYS = f"""
    SELECT value FROM runs CROSS JOIN tags USING (run_uuid)
    WHERE experiment_id = ? AND lifecycle_stage = 'active' AND key = '{RUN_TAG}'"""


class BulkWriter:
    def __init__(self, database: Path) -> None:
        self._database = database

    def _connect(self) -> closing[sqlite3.Connection]:
        address = f"{self._database.absolute().as_uri()}?mode=rw"
        return closing(sqlite3.connect(address, timeout=60, isolation_level=None, uri=True))

    @cached_property
    def knows_the_tables(self) -> bool:
        """False if a later MLflow has changed their columns. Its own calls must be used then."""
        if not self._database.exists():
            return False
        with self._connect() as store:
            return all(
                {row[1] for row in store.execute(f"PRAGMA table_info({table})")} == set(columns)
                for table, columns in _COLUMNS.items()
            )

    def add(self, experiment: str, summary: str, runs: Sequence[RunContent]) -> dict[str, str]:
        """Add the runs beside their `summary` run, and return their ids by their keys.

        A run is left out if the store has it already, or if MLflow would have to alter a value.
        """
        added = {}
        with self._connect() as store, store:
            store.execute("BEGIN IMMEDIATE")
            root = store.execute(_ARTIFACT_ROOT, [summary]).fetchone()
            if root is None:  # Someone has just deleted the experiment.
                return {}
            existing = {key for (key,) in store.execute(_EXISTING_KEYS, [experiment])}
            for run in runs:
                if run.key in existing or not all(math.isfinite(p.value) for p in run.points):
                    continue
                added[run.key] = run_id = uuid.uuid4().hex
                artifacts = f"{root[0].rstrip('/')}/{run_id}/artifacts"
                for table, rows in _rows(run, experiment, artifacts):
                    names = ", ".join(f'"{name}"' for name in _COLUMNS[table])
                    marks = ", ".join("?" * len(_COLUMNS[table]))
                    insert = f"INSERT INTO {table} ({names}) VALUES ({marks})"
                    store.executemany(insert, [(run_id, *row) for row in rows])
        return added


def _rows(
    run: RunContent, experiment: str, artifacts: str
) -> Iterator[tuple[str, Sequence[tuple[object, ...]]]]:
    """Each table's rows, without the run's id that they all begin with."""
    about = run.tags[NAME_TAG], run.tags[USER_TAG], run.status, run.started_at, run.ended_at or None
    yield "runs", [(experiment, *about, artifacts, "active", None, "UNKNOWN", "", "", "")]
    yield "params", list(run.params.items())
    yield "tags", list(run.tags.items())
    points = sorted(set(run.points), key=lambda point: (point.step, point.timestamp, point.value))
    yield "metrics", [(*point, False) for point in points]
    latest = {point.key: point for point in points}
    yield "latest_metrics", [(*point, False) for point in latest.values()]
