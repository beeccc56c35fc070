"""Reads a study that Optuna has stored, under the titles of Optuna's own export."""

import json
import math
import shutil
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import optuna
import sqlalchemy as sa
from optuna.storages.journal import JournalFileBackend

from depthsweep.sweeps.spec.run_table import RunTable, check_size, chosen_part

TABLES = {"studies", "trials", "trial_params", "trial_values", "study_directions"}
"""Those that tell a database to be Optuna's. It has had them since its release 2.4."""
_INFINITE = {"INF_POS": math.inf, "INF_NEG": -math.inf}
_OF_TRIALS = "SELECT x.* FROM {} x JOIN trials t ON x.trial_id = t.trial_id WHERE t.study_id = :id"


def read_database(connection: sa.Connection, name: str | None) -> RunTable:
    """Optuna's own storage class refuses a database of an earlier release, and may write to it."""
    stored = connection.execute(sa.text("SELECT study_name, study_id FROM studies"))
    studies = {row.study_name: row.study_id for row in stored}
    name = chosen_part("study", name, list(studies))

    def rows(query: str) -> sa.CursorResult[*tuple[Any, ...]]:
        return connection.execute(sa.text(query), {"id": studies[name]})

    check_size(rows("SELECT count(*) FROM trials WHERE study_id = :id").scalar_one())
    goals = rows("SELECT * FROM study_directions WHERE study_id = :id ORDER BY objective")
    directions = [row.direction.lower() for row in goals]
    attributes = rows("SELECT * FROM study_system_attributes WHERE study_id = :id")
    names = next((row.value_json for row in attributes if row.key == "study:metric_names"), "[]")
    titles = _titles_of_goals(json.loads(names), len(directions))
    table, places = _empty_table(name, titles, directions), {}
    for trial in rows("SELECT * FROM trials WHERE study_id = :id ORDER BY number"):
        places[trial.trial_id] = len(table.rows)
        table.add_row()
        table.put(-1, "number", trial.number)
        table.put(-1, "state", trial.state)
    # A study that is still running may have gained trials since they were listed.
    for row in rows(_OF_TRIALS.format("trial_values")):
        value = _INFINITE.get(getattr(row, "value_type", ""), row.value)
        if row.trial_id in places and value is not None:
            table.put(places[row.trial_id], titles[row.objective], value)
    distribution = cache(optuna.distributions.json_to_distribution)
    for row in rows(_OF_TRIALS.format("trial_params")):
        if row.trial_id in places:
            value = distribution(row.distribution_json).to_external_repr(row.param_value)
            table.put(places[row.trial_id], f"params_{row.param_name}", value)
    for row in rows(_OF_TRIALS.format("trial_user_attributes")):
        if row.trial_id in places:
            table.put(places[row.trial_id], f"user_attrs_{row.key}", json.loads(row.value_json))
    return table


def read_journal(path: Path, name: str | None) -> RunTable:
    with TemporaryDirectory() as folder:  # Optuna puts a lock beside the file that it opens.
        copy = shutil.copyfile(path, Path(folder, "journal"))
        try:
            storage = optuna.storages.JournalStorage(JournalFileBackend(str(copy)))
        except (ValueError, KeyError, TypeError, AssertionError) as error:
            raise ValueError(f"cannot be read as Optuna's journal: {error}") from None
        name = chosen_part("study", name, optuna.get_all_study_names(storage))
        study = optuna.load_study(study_name=name, storage=storage)
        directions = [direction.name.lower() for direction in study.directions]
        titles = _titles_of_goals(study.metric_names or [], len(directions))
        table = _empty_table(name, titles, directions)
        for trial in study.get_trials(deepcopy=False):
            table.add_row()
            cells = {"number": trial.number, "state": trial.state.name}
            cells |= dict(zip(titles, trial.values or (), strict=False))
            cells |= {f"params_{key}": value for key, value in trial.params.items()}
            cells |= {f"user_attrs_{key}": value for key, value in trial.user_attrs.items()}
            for title, value in cells.items():
                table.put(-1, title, value)
    return table


def _titles_of_goals(names: list[str], count: int) -> list[str]:
    if count == 1:
        return [f"value_{names[0]}" if names else "value"]
    return [f"values_{name}" for name in names or range(count)]


def _empty_table(name: str, titles: list[str], directions: list[str]) -> RunTable:
    given = None if name.startswith("no-name-") else name
    return RunTable(
        titles.copy(), name=given, directions=dict(zip(titles, directions, strict=True))
    )
