"""Reads an experiment of someone's MLflow, under the titles of `mlflow.search_runs`."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import sqlalchemy as sa

from depthsweep.sweeps.mirror.environment import MLFLOW_ENVIRONMENT
from depthsweep.sweeps.spec.run_table import RunTable, check_size, chosen_part

TABLES = {"experiments", "runs", "params", "latest_metrics", "tags"}
"""Those that tell a database to be MLflow's. It has had them since its release 1.3."""
_TAGS = ("mlflow.runName", "mlflow.parentRunId")
_EXPERIMENTS = """
    SELECT DISTINCT e.name, e.experiment_id FROM experiments e
    JOIN runs r ON r.experiment_id = e.experiment_id
    WHERE e.lifecycle_stage = 'active' AND r.lifecycle_stage = 'active' ORDER BY e.name"""
_ACTIVE = "r.experiment_id = :id AND r.lifecycle_stage = 'active'"


def read_database(connection: sa.Connection, name: str | None) -> RunTable:
    """MLflow's own store would migrate a database of an earlier release as it opened it."""
    experiments = {row.name: row.experiment_id for row in connection.execute(sa.text(_EXPERIMENTS))}
    name = _chosen(name, experiments)

    def rows(query: str) -> sa.CursorResult[*tuple[Any, ...]]:
        return connection.execute(sa.text(query), {"id": experiments[name]})

    check_size(rows(f"SELECT count(*) FROM runs r WHERE {_ACTIVE}").scalar_one())
    table, places = RunTable(name=name), {}
    runs = f"SELECT run_uuid, status FROM runs r WHERE {_ACTIVE} ORDER BY start_time, run_uuid"
    for run, status in rows(runs):
        places[run] = len(table.rows)
        table.add_row()
        table.put(-1, "run_id", run)
        table.put(-1, "status", status)
    for prefix, source, is_nan in [
        ("params", "params", "NULL"),
        ("metrics", "latest_metrics", "x.is_nan"),
        ("tags", "tags", "NULL"),
    ]:
        for run, key, value, not_a_number in rows(
            f"SELECT x.run_uuid, x.key, x.value, {is_nan} FROM {source} x "
            f"JOIN runs r ON x.run_uuid = r.run_uuid WHERE {_ACTIVE}"
        ):
            if run in places and (prefix != "tags" or key in _TAGS):
                table.put(places[run], f"{prefix}.{key}", "nan" if not_a_number else value)
    return table


def experiments_in(folder: Path) -> list[Path]:
    """Those of an `mlruns` folder, or the folder itself if it is one of them."""
    found = [folder] if (folder / "meta.yaml").is_file() else folder.glob("*/")
    return [
        path
        for path in found
        if path.name.isdecimal() and (path / "meta.yaml").is_file() and not path.is_file()
    ]


def read_folder(folder: Path, name: str | None) -> RunTable:
    """MLflow makes a bin in the folder that it opens, so it is given one of links."""
    with TemporaryDirectory() as root:
        for experiment in experiments_in(folder):
            Path(root, experiment.name).symlink_to(experiment.resolve())
        return read_server(Path(root).as_uri(), name)


def read_server(address: str, name: str | None) -> RunTable:
    with _variables(MLFLOW_ENVIRONMENT | {"MLFLOW_ALLOW_FILE_STORE": "true"}):
        from mlflow import MlflowClient
        from mlflow.exceptions import MlflowException

        try:
            client = MlflowClient(address)
            found = _all_pages(client.search_experiments, 1000)
            experiments = {one.name: one.experiment_id for one in found}
            if name is None and len(experiments) == 2:  # Every store has this one, used or not.
                is_unused = not client.search_runs(["0"], max_results=1)
                experiments = {n: id for n, id in experiments.items() if id != "0" or not is_unused}
            name = _chosen(name, experiments)
            # A folder is read whole for each page, and a server times a long page out.
            size = 50_000 if address.startswith("file:") else 1000
            runs = _all_pages(client.search_runs, size, [experiments[name]])
            table = RunTable.of(map(_record, runs))
        except MlflowException as error:
            raise ValueError(f"cannot be read as MLflow's: {error.message[:300]}") from None
    table.name = name
    table.rows.reverse()  # MLflow gives the newest first.
    return table


def _chosen(asked: str | None, experiments: dict[str, Any]) -> str:
    """An experiment may be given by its id, too."""
    by_id = {str(id): name for name, id in experiments.items()}
    name = asked if asked in experiments else by_id.get(asked or "", asked)
    return chosen_part("experiment", name, list(experiments))


def _all_pages(search: Any, size: int, *arguments: Any) -> Iterator[Any]:
    page = search(*arguments, max_results=size)
    yield from page
    while page.token:
        page = search(*arguments, max_results=size, page_token=page.token)
        yield from page


def _record(run: Any) -> dict[str, Any]:
    tags = {key: run.data.tags[key] for key in _TAGS if key in run.data.tags}
    values = {"params": run.data.params, "metrics": run.data.metrics, "tags": tags}
    return {"run_id": run.info.run_id, "status": run.info.status, **values}


@contextmanager
def _variables(defaults: dict[str, str]) -> Iterator[None]:
    """Only for a while, since a sweep that starts later takes this process's environment."""
    added = {name: value for name, value in defaults.items() if name not in os.environ}
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            del os.environ[name]
