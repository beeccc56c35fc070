"""Questions to the ledger, answered with plain records."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import fields
from functools import cache
from typing import Any

import sqlalchemy as sa

from depthsweep.sweeps.domain.amendments import Amendment
from depthsweep.sweeps.domain.errors import NotFound
from depthsweep.sweeps.domain.records import Code, Epoch, Replicate, Role, SearchId, Sweep, Trial
from depthsweep.sweeps.domain.replicates import join
from depthsweep.sweeps.domain.states import UNFINISHED, SweepState, TrialState
from depthsweep.sweeps.domain.users import ADMIN
from depthsweep.sweeps.ledger import schema
from depthsweep.sweeps.ledger.database import Database
from depthsweep.trainers.data.dataset import DataInfo

S, T, R, E = schema.sweeps.c, schema.trials.c, schema.replicates.c, schema.epochs.c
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
_REPLICATE_FIELDS = [field.name for field in fields(Replicate)]
_REPLICATES = (
    sa.select(*(R[name] for name in _REPLICATE_FIELDS))
    .where(R.sweep_id == sa.bindparam("id"))
    .order_by(R.trial, R["index"], R.attempt)
)
_OF_TRIAL = _REPLICATES.where(R.trial == sa.bindparam("number"))
_IS_OPEN = sa.or_(*(R.state == state for state in UNFINISHED))
_OPEN_TRIALS = sa.select(R.trial).where(R.sweep_id == sa.bindparam("id"), _IS_OPEN).distinct()
_OPEN = _REPLICATES.where(
    _IS_OPEN, R.trial.in_(_OPEN_TRIALS.order_by(R.trial).limit(sa.bindparam("limit")))
)
IS_RERUN = T.role == Role.RERUN
BEST_FIRST = (T.score.asc().nulls_last(), T.tiebreak, T.number)


def as_trial(row: Sequence[Any]) -> Trial:
    values = dict(zip(_TRIAL_FIELDS, row, strict=False))
    values["state"] = TrialState(values["state"])
    values["role"] = Role(values["role"])
    values["group"] = values["group"] and SearchId(*values["group"])
    return Trial(**values)


def as_sweep(row: Sequence[Any]) -> Sweep:
    values = dict(zip(SWEEP_FIELDS, row, strict=False))
    best = row[len(SWEEP_FIELDS) :]
    values["state"] = SweepState(values["state"])
    values["data"] = values["data"] and DataInfo(**values["data"])
    values["amendments"] = [Amendment(**amendment) for amendment in values["amendments"] or ()]
    values["code"] = values["code"] and Code(**values["code"])
    return Sweep(**values, best=as_trial(best) if best and best[0] is not None else None)


def _replicates(connection: sa.Connection, query: Query, **values: Any) -> list[Replicate]:
    """Each one's latest attempt."""
    latest = {}
    for row in connection.execute(query, values):
        found = dict(zip(_REPLICATE_FIELDS, row, strict=True))
        found["state"] = TrialState(found["state"])
        latest[found["trial"], found["index"]] = Replicate(**found)
    return list(latest.values())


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
    owner: str | None = None,
) -> tuple[Sequence[Sequence[Any]], int | None]:
    name = name and name.strip()
    part = name and re.sub("[/%_]", r"/\g<0>", name)
    values = {"states": list(states), "name": part, "before": before, "limit": limit + 1}
    query = _paged(query, bool(states), bool(name), bool(owner), before is not None)
    with db.reading() as connection:
        rows = connection.execute(query, values | {"owner": owner}).all()
    return rows[:limit], rows[limit - 1][-1] if len(rows) > limit else None


@cache  # Building a statement takes longer than running it.
def _paged(query: Query, by_state: bool, by_name: bool, by_owner: bool, later: bool) -> Query:
    if by_state:
        query = query.where(S.state.in_(sa.bindparam("states", expanding=True)))
    if by_name:
        part = sa.bindparam("name", type_=schema.Text)
        query = query.where(S.name.icontains(part, escape="/") | (S.id == sa.func.lower(part)))
    if by_owner:
        query = query.where(S.owner == sa.bindparam("owner"))
    if later:
        query = query.where(S.position < sa.bindparam("before"))
    return query.add_columns(S.position).order_by(S.position.desc()).limit(sa.bindparam("limit"))


def active_sweeps(db: Database) -> list[Sweep]:
    """Oldest first."""
    states = [state for state in SweepState if state.active]
    return _sweeps(db, SWEEPS.where(S.state.in_(states)).order_by(S.position))


def sweep_with_key(db: Database, idempotency_key: str) -> tuple[Sweep, str] | None:
    """With its digest."""
    query = SWEEPS.add_columns(S.digest).where(S.idempotency_key == idempotency_key)
    with db.reading() as connection:
        row = connection.execute(query).first()
    return (as_sweep(row), row[-1]) if row else None


def unfinished_twins(db: Database, digest: str) -> list[Sweep]:
    """The admin's sweeps with the same spec, data and code that have not ended, newest first."""
    states = [state for state in SweepState if not state.ended]
    query = SWEEPS.where(S.digest == digest, S.state.in_(states), S.owner == ADMIN.name)
    return _sweeps(db, query.order_by(S.position.desc()))


def packages(db: Database, sweep_id: str) -> dict[str, str] | None:
    """The versions in the sweep's environment, once a job has had one."""
    found: dict[str, str] | None = _column(db, sweep_id, "packages")
    return found


def secrets(db: Database, sweep_id: str) -> dict[str, str]:
    return _column(db, sweep_id, "secrets") or {}


def _column(db: Database, sweep_id: str, name: str) -> Any:
    query = sa.select(S[name]).where(S.id == sa.bindparam("id"), ~S.deleted)
    return sweep_row(db, query, sweep_id)[0]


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


def rerun_of(db: Database, sweep_id: str, number: int) -> Trial | None:
    """The latest complete one of those that confirm this trial."""
    query = TRIALS.where(IS_RERUN, T.parent == number, T.state == TrialState.COMPLETE)
    return next(iter(_trials(db, sweep_id, query.order_by(T.number.desc()))), None)


def leaders(db: Database, sweep_id: str, count: int) -> list[Trial]:
    """The search's best complete trials, best first."""
    query = TRIALS.where(T.score.is_not(None), ~IS_RERUN)
    return _trials(db, sweep_id, query.order_by(*BEST_FIRST).limit(count))


def replicates(db: Database, sweep_id: str, number: int) -> list[Replicate]:
    with db.reading() as connection:
        return replicates_of(connection, sweep_id, number)


def replicates_of(connection: sa.Connection, sweep_id: str, number: int) -> list[Replicate]:
    return _replicates(connection, _OF_TRIAL, id=sweep_id, number=number)


def open_replicates(db: Database, sweep_id: str, trials: int) -> list[Replicate]:
    """The pending and running replicates of the first so many `trials` that have any."""
    with db.reading() as connection:
        return _replicates(connection, _OPEN, id=sweep_id, limit=trials)


def trials_with_failures(db: Database, sweep_id: str) -> set[int]:
    query = sa.select(R.trial).where(R.sweep_id == sweep_id, R.state == TrialState.FAILED)
    with db.reading() as connection:
        return set(connection.scalars(query))


def epochs(
    db: Database,
    sweep_id: str,
    *,
    number: int | None = None,
    after: int = 0,
    until: int | None = None,
    most: int | None = None,
) -> list[Epoch]:
    """The trials' histories, in order. An epoch has the values of the seeds that reached it.

    A history of more than `most` epochs is thinned evenly, and keeps its first and its last.
    """
    its_trials = T.sweep_id == sweep_id, T.number == number if number is not None else sa.true()
    query = sa.select(E.trial, E.epoch, E.replicate, E.metrics, E.seconds, E.recorded_at)
    query = query.where(E.sweep_id == sweep_id, E.epoch > after)
    query = query.where(E.trial == number if number is not None else sa.true())
    if until is not None:
        query = query.where(E.epoch <= until)
    if most is not None:
        on_stride = (E.epoch - 1) % (T.epochs_done // most + 1) == 0
        query = query.where(
            *its_trials, T.number == E.trial, on_stride | (E.epoch == T.epochs_done)
        )
    rows: dict[tuple[int, int], dict[int, Any]] = defaultdict(dict)
    with db.reading() as connection:
        found = connection.execute(
            sa.select(T.number, T.curve_replicates, T.epochs_done).where(*its_trials)
        )
        curves = {trial: (curve, last) for trial, curve, last in found}
        for row in connection.execute(query):
            rows[row.trial, row.epoch][row.replicate] = row
    joined = []
    for (trial, epoch), reached in sorted(rows.items()):
        curve, last = curves.get(trial, ([], 0))
        if epoch <= last and curve[0] in reached:
            joined.append(
                Epoch(
                    trial=trial,
                    epoch=epoch,
                    metrics=join([reached[k].metrics if k in reached else {} for k in curve]),
                    seconds=sum(reached[k].seconds for k in curve if k in reached),
                    recorded_at=reached[curve[0]].recorded_at,
                )
            )
    return joined
