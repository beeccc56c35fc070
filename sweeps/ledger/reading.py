"""Questions to the ledger, answered with plain records."""

from collections.abc import Collection, Sequence
from dataclasses import fields, replace
from typing import Any

import sqlalchemy as sa

from depthsweep.sweeps.errors import NotFound
from depthsweep.sweeps.ledger import schema
from depthsweep.sweeps.ledger.database import Database
from depthsweep.sweeps.records import Epoch, Sweep, Trial
from depthsweep.sweeps.states import SweepState, TrialState
from depthsweep.trainers.data.dataset import DataInfo

S, T, E = schema.sweeps.c, schema.trials.c, schema.epochs.c

_TRIAL_FIELDS = [field.name for field in fields(Trial)]
_SWEEP_FIELDS = [field.name for field in fields(Sweep) if field.name != "best"]
TRIALS = sa.select(*(T[name] for name in _TRIAL_FIELDS))
_SWEEPS = (
    sa.select(*(S[name] for name in _SWEEP_FIELDS), *TRIALS.selected_columns)
    .select_from(
        schema.sweeps.outerjoin(schema.trials, (T.sweep_id == S.id) & (T.number == S.best_number))
    )
    .where(~S.deleted)
)
Stamp = tuple[Any, ...]
"""A sweep's id, its revision, and all else of its record that changes without a new revision."""
_STAMPS = _SWEEPS.with_only_columns(
    S.id, S.revision, S.seconds, S.closed, S.mirrored_revision, S.mlflow_run_id, T.mlflow_run_id
)
_ONE_SWEEP = _SWEEPS.where(S.id == sa.bindparam("id"))
BEST_FIRST = (T.score.asc().nulls_last(), T.tiebreak, T.number)


def as_trial(row: Sequence[Any]) -> Trial:
    values = dict(zip(_TRIAL_FIELDS, row, strict=False))
    values["state"] = TrialState(values["state"])
    return Trial(**values)


def _as_sweep(row: Sequence[Any]) -> Sweep:
    values = dict(zip(_SWEEP_FIELDS, row, strict=False))
    best = row[len(_SWEEP_FIELDS) :]
    values["state"] = SweepState(values["state"])
    values["data"] = values["data"] and DataInfo(**values["data"])
    return Sweep(**values, best=None if best[0] is None else as_trial(best))


def _sweeps(db: Database, query: sa.Select[*tuple[Any, ...]], **values: str) -> list[Sweep]:
    with db.reading() as connection:
        return [_as_sweep(row) for row in connection.execute(query, values).all()]


def _trials(db: Database, sweep_id: str, query: sa.Select[*tuple[Any, ...]]) -> list[Trial]:
    with db.reading() as connection:
        rows = connection.execute(query.where(T.sweep_id == sweep_id)).all()
    return [as_trial(row) for row in rows]


def sweep(db: Database, sweep_id: str) -> Sweep:
    for found in _sweeps(db, _ONE_SWEEP, id=sweep_id):
        return found
    raise NotFound(f"there is no sweep {sweep_id!r}")


def sweeps(
    db: Database,
    *,
    states: Collection[SweepState] = (),
    name: str | None = None,
    before: int | None = None,
    limit: int = 20,
) -> tuple[list[Sweep], int | None]:
    """One page of sweeps, newest first, and the `before` of the next page if there is one."""
    rows, more = _page(db, _SWEEPS, states, name, before, limit)
    return [_as_sweep(row) for row in rows], more


def stamps(
    db: Database,
    *,
    states: Collection[SweepState],
    name: str | None,
    before: int | None,
    limit: int,
) -> tuple[list[Stamp], int | None]:
    """The same page as `sweeps` gives, at a fraction of the cost."""
    return _page(db, _STAMPS, states, name, before, limit)


def _page(
    db: Database,
    query: sa.Select[*tuple[Any, ...]],
    states: Collection[SweepState],
    name: str | None,
    before: int | None,
    limit: int,
) -> tuple[list[tuple[Any, ...]], int | None]:
    query = query.add_columns(S.position).order_by(S.position.desc()).limit(limit + 1)
    if states:
        query = query.where(S.state.in_(states))
    if name:
        query = query.where(S.name.icontains(name, autoescape=True))
    if before is not None:
        query = query.where(S.position < before)
    with db.reading() as connection:
        rows = [tuple(row) for row in connection.execute(query).all()]
    return rows[:limit], rows[limit - 1][-1] if len(rows) > limit else None


def active_sweeps(db: Database) -> list[Sweep]:
    """Oldest first."""
    states = [state for state in SweepState if state.active]
    return _sweeps(db, _SWEEPS.where(S.state.in_(states)).order_by(S.position))


def unfinished_twin(db: Database, digest: str) -> Sweep | None:
    """The newest sweep with the same spec, data and code that has not ended."""
    states = [state for state in SweepState if not state.ended]
    query = _SWEEPS.where(S.digest == digest, S.state.in_(states)).order_by(S.position.desc())
    return next(iter(_sweeps(db, query.limit(1))), None)


def state_counts(db: Database) -> tuple[dict[str, int], dict[str, int]]:
    """How many sweeps, and how many trials, are in each state."""
    sweep_counts = dict.fromkeys(map(str, SweepState), 0)
    trial_counts = dict.fromkeys(map(str, TrialState), 0)
    with db.reading() as connection:
        for state, counts in connection.execute(sa.select(S.state, S.counts).where(~S.deleted)):
            sweep_counts[state] += 1
            for trial_state, count in counts.items():
                trial_counts[trial_state] += count
    return sweep_counts, trial_counts


def trial(db: Database, sweep_id: str, number: int) -> Trial:
    sweep(db, sweep_id)  # A deleted sweep's trials linger until its mirror is gone.
    for found in _trials(db, sweep_id, TRIALS.where(T.number == number)):
        return found
    raise NotFound(f"sweep {sweep_id} has no trial {number}")


def trials(
    db: Database,
    sweep_id: str,
    *,
    states: Collection[TrialState] = (),
    after: int | None = None,
    changed_since: int | None = None,
    limit: int | None = None,
) -> list[Trial]:
    """In order of their numbers. `changed_since` is a revision of the sweep."""
    query = TRIALS.order_by(T.number).limit(limit)
    if states:
        query = query.where(T.state.in_(states))
    if after is not None:
        query = query.where(T.number > after)
    if changed_since is not None:
        query = query.where(T.revision > changed_since)
    return _trials(db, sweep_id, query)


def leaders(db: Database, sweep_id: str, count: int) -> list[Trial]:
    """The search's best complete trials, best first."""
    query = TRIALS.where(T.score.is_not(None), T.confirms.is_(None))
    return _trials(db, sweep_id, query.order_by(*BEST_FIRST).limit(count))


def epochs(
    db: Database,
    sweep_id: str,
    *,
    number: int | None = None,
    first_replicate: int | None = None,
    after: int = 0,
) -> list[Epoch]:
    """In the order recorded. The values of seeds added later are joined to their epoch's."""
    query = sa.select(E.trial, E.epoch, E.metrics, E.seconds, E.recorded_at)
    query = query.where(E.sweep_id == sweep_id, E.epoch > after)
    if number is not None:
        query = query.where(E.trial == number)
    if first_replicate is not None:
        query = query.where(E.first_replicate == first_replicate)
    joined: dict[tuple[int, int], Epoch] = {}
    with db.reading() as connection:
        for row in connection.execute(query.order_by(E.first_replicate, E.recorded_at, E.epoch)):
            epoch = Epoch(**row._asdict())
            if earlier := joined.get((row.trial, row.epoch)):
                metrics = {k: v + epoch.metrics.get(k, []) for k, v in earlier.metrics.items()}
                epoch = replace(earlier, metrics=metrics, seconds=earlier.seconds + epoch.seconds)
            joined[row.trial, row.epoch] = epoch
    return list(joined.values())
