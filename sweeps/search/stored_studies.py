"""Reads a study that Optuna has stored, for `warm_start`."""

from collections.abc import Sequence

import optuna
from sqlalchemy.exc import SQLAlchemyError


def study_as_csv(url: str, name: str | None, goals: Sequence[str]) -> str:
    """Raises `ValueError`, with the end of a sentence about the study."""
    try:
        storage = optuna.storages.RDBStorage(url, skip_table_creation=True)
        names = optuna.get_all_study_names(storage)
        if name not in names and (name or len(names) != 1):
            raise ValueError(f"needs `study` to be one of those stored: {', '.join(names)[:300]}")
        study = optuna.load_study(study_name=name or names[0], storage=storage)
    except (SQLAlchemyError, optuna.exceptions.OptunaError, RuntimeError) as error:
        cause = getattr(error.__cause__ or error, "orig", error)
        raise ValueError(f"cannot be read as Optuna's storage: {cause}") from None
    if (theirs := [direction.name.lower() for direction in study.directions]) != list(goals):
        raise ValueError(f"was to {' and '.join(theirs)}, and this is to {' and '.join(goals)}")
    table = study.trials_dataframe(("value", "params", "user_attrs", "state"))
    if not goals[1:]:
        table = table.rename(columns={f"value_{n}": "value" for n in study.metric_names or ()})
    return str(table.to_csv(index=False))
