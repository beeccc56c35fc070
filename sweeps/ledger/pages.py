"""The reads that many clients poll. A trial's JSON columns pass through them unparsed."""

from collections.abc import Collection, Sequence
from typing import Any

import orjson
import sqlalchemy as sa

from depthsweep.sweeps.domain.errors import NotFound
from depthsweep.sweeps.domain.records import Sweep
from depthsweep.sweeps.domain.states import SweepState, TrialState
from depthsweep.sweeps.ledger import reading, schema
from depthsweep.sweeps.ledger.database import Database
from depthsweep.sweeps.ledger.reading import SWEEP_FIELDS, S, T

TrialFields = dict[str, Any]
"""What users are shown of a trial, which only `orjson.dumps` can write."""


class _Unparsed(sa.TypeDecorator[orjson.Fragment]):
    impl = sa.Text
    cache_ok = True

    def result_processor(self, dialect: sa.Dialect, coltype: Any) -> Any:
        return lambda text: text and orjson.Fragment(text)


_TRIAL = {name: T[name] for name in ("number", "state", "reason", "epochs_done", "role", "parent")}
_TRIAL |= {name: T[name] for name in ("seconds", "mlflow_run_id")}
_COLUMNS: dict[str, sa.ColumnElement[Any]] = {
    **_TRIAL,
    **{name: sa.cast(T[name], _Unparsed) for name in ("params", "seeds", "details", "group")},
    "confirms": sa.case((T.role == sa.literal_column("'rerun'"), T.parent)),
    "metrics": sa.cast(T.summaries, _Unparsed),
    "has_model": T.model.is_not(None) & (T.state == sa.literal_column("'complete'")),
}
_SWEEPS = reading.SWEEPS.with_only_columns(*(S[name] for name in SWEEP_FIELDS), *_COLUMNS.values())
_ONE_SWEEP = _SWEEPS.where(S.id == sa.bindparam("id"))
_TRIALS = (
    sa.select(*_COLUMNS.values())
    .join_from(schema.trials, schema.sweeps)
    .where(S.id == sa.bindparam("id"), ~S.deleted, T.number > sa.bindparam("after"))
    .order_by(T.number)
    .limit(sa.bindparam("limit"))
)
_TRIALS_BY_STATE = _TRIALS.where(T.state.in_(sa.bindparam("states", expanding=True)))


def trials(
    db: Database, sweep_id: str, *, states: Collection[TrialState] = (), after: int, limit: int
) -> list[TrialFields]:
    """In order of their numbers."""
    values = {"id": sweep_id, "states": list(states), "after": after, "limit": limit}
    with db.reading() as connection:
        rows = connection.execute(_TRIALS_BY_STATE if states else _TRIALS, values).all()
    if not rows:
        reading.sweep(db, sweep_id)  # Raises, unless the page is just empty.
    return [dict(zip(_COLUMNS, row, strict=True)) for row in rows]


def trial(db: Database, sweep_id: str, number: int) -> TrialFields:
    for found in trials(db, sweep_id, after=number - 1, limit=1):  # Numbers have no gaps.
        return found
    raise NotFound(f"sweep {sweep_id} has no trial {number}")


def sweep(db: Database, sweep_id: str) -> tuple[Sweep, TrialFields | None]:
    """The sweep, with its best trial apart."""
    return _with_best(reading.sweep_row(db, _ONE_SWEEP, sweep_id))


def sweeps(
    db: Database,
    states: Collection[SweepState],
    name: str | None,
    before: int | None,
    limit: int,
    owner: str | None = None,
) -> tuple[list[tuple[Sweep, TrialFields | None]], int | None]:
    """The page that `reading.sweeps` gives."""
    rows, more = reading.sweep_rows(db, _SWEEPS, states, name, before, limit, owner)
    return [_with_best(row) for row in rows], more


def _with_best(row: Sequence[Any]) -> tuple[Sweep, TrialFields | None]:
    of_sweep, best = row[: len(SWEEP_FIELDS)], row[len(SWEEP_FIELDS) :]
    return reading.as_sweep(of_sweep), None if best[0] is None else dict(zip(_COLUMNS, best))  # noqa: B905
