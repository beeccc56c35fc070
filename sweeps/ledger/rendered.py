"""The JSON of each sweep and trial, made when it is written, so that a read only joins bytes.

What the mirror sets makes no new revision. Those fields come last, and are added on reading.

The stored JSON is a copy. Where it is missing or behind, as after a write by an older release that
shares the database, the record is rendered instead. A change to `shown.py` needs a migration that
sets `rendered_revision` to null.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import sqlalchemy as sa
from pydantic import BaseModel
from pydantic_core import to_json

from depthsweep.sweeps.domain.errors import NotFound
from depthsweep.sweeps.domain.records import Trial
from depthsweep.sweeps.domain.states import SweepState, TrialState
from depthsweep.sweeps.ledger import reading, schema, shown
from depthsweep.sweeps.ledger.database import Database
from depthsweep.sweeps.ledger.reading import S, T

_TRIAL = (T.number, sa.case((T.rendered_revision == T.revision, T.rendered)), T.mlflow_run_id)
_SWEEPS = reading.SWEEPS.with_only_columns(
    S.id,
    sa.case((S.rendered_revision == S.revision, S.rendered)),
    S.mirrored_revision == S.revision,
    S.mlflow_experiment_id,
    S.mlflow_run_id,
    *_TRIAL,
)
_ONE_SWEEP = _SWEEPS.where(S.id == sa.bindparam("id"))
_TRIALS = (
    sa.select(*_TRIAL)
    .join_from(schema.trials, schema.sweeps)
    .where(S.id == sa.bindparam("id"), ~S.deleted, T.number > sa.bindparam("after"))
    .order_by(T.number)
    .limit(sa.bindparam("limit"))
)
_TRIALS_BY_STATE = _TRIALS.where(T.state.in_(sa.bindparam("states", expanding=True)))
_ONE_TRIAL = (
    sa.select(*_TRIAL)
    .join_from(schema.trials, schema.sweeps)
    .where(S.id == sa.bindparam("id"), ~S.deleted, T.number == sa.bindparam("number"))
)


def trial_columns(trial: Trial) -> dict[str, Any]:
    """To be written with every change to the trial."""
    trial = replace(trial, reason=schema.storable(trial.reason))
    return _columns(lambda: shown.Trial.of(trial), trial.revision, {"mlflow_run_id"})


def sweep_columns(row: Mapping[Any, Any]) -> dict[str, Any]:
    """To be written with every change to the sweep, given its row after the change."""
    row = {**row, "reason": schema.storable(row["reason"])}
    sweep = reading.as_sweep([row[name] for name in reading.SWEEP_FIELDS])
    mirrors = {"mirrored", "mlflow_url", "mlflow_run_id"}
    return _columns(lambda: shown.Sweep.of(sweep, ""), sweep.revision, mirrors)


def _columns(view: Callable[[], BaseModel], revision: int, mirrors: set[str]) -> dict[str, Any]:
    text = None
    with suppress(ValueError):  # A copy that cannot be made must not cost the record.
        text = view().model_dump_json(exclude=mirrors).encode().removesuffix(b"}")
    return {"rendered": text, "rendered_revision": revision}


def fill(connection: sa.Connection, only: str | None = None) -> None:
    """Render every sweep with its trials, or `only` one."""
    query = sa.select(schema.sweeps).where(S.id == only if only else sa.true())
    for row in connection.execute(query).mappings().all():
        connection.execute(schema.sweeps.update().where(S.id == row["id"]), sweep_columns(row))
        own = T.sweep_id == row["id"]
        found = map(reading.as_trial, connection.execute(reading.TRIALS.where(own)).all())
        if values := [trial_columns(one) | {"trial": one.number} for one in found]:
            update = schema.trials.update().where(own, T.number == sa.bindparam("trial"))
            connection.execute(update, values)


def trial(db: Database, sweep_id: str, number: int) -> bytes:
    with db.reading() as connection:
        row = connection.execute(_ONE_TRIAL, {"id": sweep_id, "number": number}).first()
    return _trial(db, sweep_id, *(row or (number, None, None)))


def trials(
    db: Database, sweep_id: str, *, states: Collection[TrialState], after: int, limit: int
) -> tuple[list[bytes], int | None]:
    """One page in order of their numbers, and the `after` of the next page if there is one."""
    values = {"id": sweep_id, "states": list(states), "after": after, "limit": limit + 1}
    with db.reading() as connection:
        rows = connection.execute(_TRIALS_BY_STATE if states else _TRIALS, values).all()
    if not rows:
        reading.sweep(db, sweep_id)  # Raises, unless the page is just empty.
    more = rows[limit - 1].number if len(rows) > limit else None
    return [_trial(db, sweep_id, *row) for row in rows[:limit]], more


def sweep(db: Database, sweep_id: str, mlflow_url: str) -> bytes:
    return _sweep(db, reading.sweep_row(db, _ONE_SWEEP, sweep_id), mlflow_url)


def sweeps(
    db: Database,
    mlflow_url: str,
    *,
    states: Collection[SweepState],
    name: str | None,
    before: int | None,
    limit: int,
) -> tuple[list[bytes], int | None]:
    """The page that `reading.sweeps` gives."""
    rows, more = reading.sweep_rows(db, _SWEEPS, states, name, before, limit)
    items = []
    for row in rows:
        with suppress(NotFound):  # It had no copy, and was deleted just now.
            items.append(_sweep(db, row, mlflow_url))
    return items, more


def _trial(db: Database, sweep_id: str, number: int, text: bytes | None, run: str | None) -> bytes:
    if text is None:
        return shown.Trial.of(reading.trial(db, sweep_id, number)).model_dump_json().encode()
    return b"".join((text, b',"mlflow_run_id":', to_json(run), b"}"))


def _sweep(db: Database, row: Sequence[Any], mlflow_url: str) -> bytes:
    sweep_id, text, mirrored, experiment, run, *best = row[:8]
    if text is None:
        return shown.Sweep.of(reading.sweep(db, sweep_id), mlflow_url).model_dump_json().encode()
    # The last one: the spec, which comes earlier, may have such a key too.
    head, _, tail = text.rpartition(b'"best":null')
    trial = b"null" if best[0] is None else _trial(db, sweep_id, *best)
    url = shown.run_url(mlflow_url, experiment, run)
    end = to_json({"mirrored": mirrored, "mlflow_url": url, "mlflow_run_id": run})
    return b"".join((head, b'"best":', trial, tail, b",", end[1:]))
