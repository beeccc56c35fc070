"""Stores a sweep that has ended already, with all its trials, in one transaction."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

import sqlalchemy as sa

from depthsweep.sweeps.domain.objective import Objective
from depthsweep.sweeps.domain.records import Replicate, Trial
from depthsweep.sweeps.domain.states import SweepState, TrialState
from depthsweep.sweeps.ledger import control, schema
from depthsweep.sweeps.ledger.database import Database
from depthsweep.sweeps.ledger.transaction import SweepTransaction, stored_results
from depthsweep.sweeps.spec.model import Spec

_BATCH = 2000


def create_finished(
    db: Database,
    *,
    name: str,
    spec: Spec,
    owner: str,
    trials: Sequence[Trial],
    replicates: Sequence[Replicate],
    now: float,
) -> str:
    """Returns its id. No supervisor ever sees it queued."""
    sweep_id, counts = control.new_id(), Counter(trial.state for trial in trials)
    sweep = schema.sweeps.insert().values(
        id=sweep_id,
        name=name,
        state=SweepState.FINISHED,
        spec=spec.to_json(),
        digest="",
        planned=len(trials),
        searched=len(trials),
        warnings=[],
        counts={str(state): counts[state] for state in TrialState},
        owner=owner,
        created_at=now,
        ended_at=now,
        endings=1,
    )
    with db.writing() as connection:
        connection.execute(sweep)
        _insert(connection, schema.trials, sweep_id, _trial_rows(spec.objective, trials))
        _insert(connection, schema.replicates, sweep_id, map(vars, replicates))
        transaction = SweepTransaction(connection, sweep_id)
        transaction.name_winner(None)  # Which makes the leader the best, and tells the mirror.
        transaction.flush()
    return sweep_id


def _trial_rows(objective: Objective, trials: Iterable[Trial]) -> Iterator[dict[str, Any]]:
    return (vars(trial) | stored_results(objective, trial) | {"revision": 1} for trial in trials)


def _insert(
    connection: sa.Connection, table: sa.Table, sweep_id: str, rows: Iterator[dict[str, Any]]
) -> None:
    while batch := list(islice(rows, _BATCH)):
        connection.execute(table.insert(), [row | {"sweep_id": sweep_id} for row in batch])
