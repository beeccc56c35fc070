"""Where the mirror looks for new steps. Steps make no revision, so the outbox never lists them."""

import sqlalchemy as sa

from depthsweep.sweeps.domain.states import SweepState, TrialState
from depthsweep.sweeps.ledger.database import Database
from depthsweep.sweeps.ledger.outbox import Behind, UnmirroredSweep
from depthsweep.sweeps.ledger.reading import TRIALS, S, T, as_trial

_TRAINING = sa.select(S.id, S.revision).where(
    (S.state == SweepState.RUNNING) | (S.state == SweepState.PAUSING), ~S.deleted
)


def training_sweeps(db: Database) -> list[UnmirroredSweep]:
    with db.reading() as connection:
        rows = connection.execute(_TRAINING)
        return [UnmirroredSweep(id, False, revision, active=True) for id, revision in rows]


def mirrored_running_trials(db: Database, sweep_id: str) -> list[Behind]:
    """The running trials of which MLflow has all that the ledger has."""
    query = TRIALS.add_columns(T.mirrored_seeds, T.mirrored_epochs)
    query = query.where(T.sweep_id == sweep_id, T.state == TrialState.RUNNING)
    with db.reading() as connection:
        rows = connection.execute(query.where(T.revision == T.mirrored_revision))
        return [Behind(as_trial(row), *row[-2:]) for row in rows]
