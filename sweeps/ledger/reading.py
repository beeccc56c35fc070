"""Questions to the ledger, answered with plain records."""

import re
from collections.abc import Collection, Sequence
from dataclasses import fields, replace
from functools import cache
from typing import Any

import sqlalchemy as sa

from depthsweep.sweeps.domain.errors import NotFound
from depthsweep.sweeps.domain.records import Epoch, Sweep, Trial
from depthsweep.sweeps.domain.states import SweepState, TrialState
from depthsweep.sweeps.ledger import schema
from depthsweep.sweeps.ledger.database import Database
from depthsweep.trainers.data.dataset import DataInfo

S, T, E = schema.sweeps.c, schema.trials.c, schema.epochs.c
Query = sa.Select[*tuple[Any, ...]]

_TRIAL_FIELDS = [field.name for field in fields(Trial)]
SWEEP_FIELDS = [field.name for field in fields(Sweep) if field.name != "best"]
TRIALS = sa.select(*(T[name] for name in _TRIAL_FIELDS))
SWEEPS = (
    sa.select(*(S[name] for name in SWEEP_FIELDS), *TRIALS.selected_columns)
    .select_from(
        schema.sweeps.outerjoin(schema.trials, (T.sweep_id == S.id) & (T.number == S.best_number))
    )
    .where(~S.deleted)
)
_ONE_SWEEP = SWEEPS.where(S.id == sa.bindparam("id"))
BEST_FIRST = (T.score.asc().nulls_last(), T.tiebreak, T.number)


def as_trial(row: Sequence[Any]) -> Trial:
    values = dict(zip(_TRIAL_FIELDS, row, strict=False))
    values["state"] = TrialState(values["state"])
    return Trial(**values)


def as_sweep(row: Sequence[Any]) -> Sweep:
    values = dict(zip(SWEEP_FIELDS, row, strict=False))
    best = row[len(SWEEP_FIELDS) :]
    values["state"] = SweepState(values["state"])
    values["data"] = values["data"] and DataInfo(**values["data"])
    return Sweep(**values, best=as_trial(best) if best and best[0] is not None else None)


def _sweeps(db: Database, query: Query) -> list[Sweep]:
    with db.reading() as connection:
        return [as_sweep(row) for row in connection.execute(query).all()]


def _trials(db: Database, sweep_id: str, query: Query) -> list[Trial]:
    with db.reading() as connection:
        rows = connection.execute(query.where(T.sweep_id == sweep_id)).all()
    return [as_trial(row) for row in rows]


def sweep(db: Database, sweep_id: str) -> Sweep:
    return as_sweep(sweep_row(db, _ONE_SWEEP, sweep_id))


def sweep_row(db: Database, query: Query, sweep_id: str) -> Sequence[Any]:
    with db.reading() as connection:
        if row := connection.execute(query, {"id": sweep_id}).first():
            return row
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
    rows, more = sweep_rows(db, SWEEPS, states, name, before, limit)
    return [as_sweep(row) for row in rows], more


def sweep_rows(
    db: Database,
    query: Query,
    states: Collection[SweepState],
    name: str | None,
    before: int | None,
    limit: int,
) -> tuple[Sequence[Sequence[Any]], int | None]:
    part = name and re.sub("[/%_]", r"/\g<0>", name)
    values = {"states": list(states), "name": part, "before": before, "limit": limit + 1}
    query = _paged(query, bool(states), bool(name), before is not None)
    with db.reading() as connection:
        rows = connection.execute(query, values).all()
    return rows[:limit], rows[limit - 1][-1] if len(rows) > limit else None


@cache  # Building a statement takes longer than running it.
def _paged(query: Query, by_state: bool, by_name: bool, later: bool) -> Query:
    if by_state:
        query = query.where(S.state.in_(sa.bindparam("states", expanding=True)))
    if by_name:
        query = query.where(S.name.icontains(sa.bindparam("name"), escape="/"))
    if later:
        query = query.where(S.position < sa.bindparam("before"))
    return query.add_columns(S.position).order_by(S.position.desc()).limit(sa.bindparam("limit"))


def active_sweeps(db: Database) -> list[Sweep]:
    """Oldest first."""
    states = [state for state in SweepState if state.active]
    return _sweeps(db, SWEEPS.where(S.state.in_(states)).order_by(S.position))


def unfinished_twin(db: Database, digest: str) -> Sweep | None:
    """The newest sweep with the same spec, data and code that has not ended."""
    states = [state for state in SweepState if not state.ended]
    query = SWEEPS.where(S.digest == digest, S.state.in_(states)).order_by(S.position.desc())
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
