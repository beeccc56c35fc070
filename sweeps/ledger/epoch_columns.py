"""Each seed's epochs as arrays, for charts that ask again every second."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import sqlalchemy as sa
from numpy.typing import NDArray

from depthsweep.sweeps.domain.records import Replicate, Trial
from depthsweep.sweeps.ledger import reading
from depthsweep.sweeps.ledger.database import Database
from depthsweep.sweeps.ledger.reading import TRIALS, E, T
from depthsweep.sweeps.storage.bounded_cache import BoundedCache

Array = NDArray[np.float64]

_FROM_EPOCH = (
    sa.select(E.epoch, E.seconds, E.recorded_at, E.metrics)
    .where(E.sweep_id == sa.bindparam("id"), E.trial == sa.bindparam("trial"))
    .where(E.replicate == sa.bindparam("index"), E.epoch >= sa.bindparam("epoch"))
    .order_by(E.epoch)
)
_SMALLEST_SIZE = 100


@dataclass(frozen=True)
class EpochColumns:
    epochs: Array = field(default_factory=lambda: np.empty(0))
    seconds: Array = field(default_factory=lambda: np.empty(0))
    """Each epoch's own, as this seed's share of its job's."""
    metrics: dict[str, Array] = field(default_factory=dict)
    """NaN where an epoch lacks the metric."""
    last: tuple[int, float] = 0, 0.0
    """The last epoch, and when it was recorded."""

    def with_rows(self, rows: Sequence[Any]) -> "EpochColumns":
        if not rows:
            return self
        epochs, seconds, recorded_at, reports = zip(*rows, strict=True)
        names = dict.fromkeys([*self.metrics, *(name for values in reports for name in values)])
        lacking = np.full(len(self.epochs), np.nan)
        metrics = {
            name: np.append(self.metrics.get(name, lacking), [r.get(name, np.nan) for r in reports])
            for name in names
        }
        columns = np.append(self.epochs, epochs), np.append(self.seconds, seconds)
        return EpochColumns(*columns, metrics, (epochs[-1], recorded_at[-1]))


@dataclass(frozen=True)
class TrialEpochs:
    revision: int
    replicates: list[Replicate]
    columns: dict[int, EpochColumns]
    """By the replicates' indices."""


class EpochReader:
    """Reads only the epochs that are new. It keeps up to `values` in memory."""

    def __init__(self, values: int) -> None:
        self._known = BoundedCache[TrialEpochs](values)

    def read(self, db: Database, sweep_id: str, trial: Trial) -> TrialEpochs:
        key = db, sweep_id, trial.number
        known = self._known.get(key)
        if known and known.revision == trial.revision:
            return known
        columns = defaultdict(EpochColumns, known.columns if known else {})
        with db.reading() as connection:
            replicates = reading.replicates_of(connection, sweep_id, trial.number)
            for replicate in replicates:
                whose = {"id": sweep_id, "trial": trial.number, "index": replicate.index}
                columns[replicate.index] = _updated(connection, whose, columns[replicate.index])
        found = TrialEpochs(trial.revision, replicates, dict(columns))
        size = sum(len(seed.epochs) * (2 + len(seed.metrics)) for seed in columns.values())
        self._known.put(key, found, size + _SMALLEST_SIZE * len(replicates))
        return found


def _updated(connection: sa.Connection, whose: dict[str, Any], known: EpochColumns) -> EpochColumns:
    """The last known epoch is read again, since it is gone or new if the job has started over."""
    rows = connection.execute(_FROM_EPOCH, whose | {"epoch": known.last[0]}).all()
    if not len(known.epochs):
        return known.with_rows(rows)
    if rows and (rows[0].epoch, rows[0].recorded_at) == known.last:
        return known.with_rows(rows[1:])
    return _updated(connection, whose, EpochColumns())


def numbered_trials(db: Database, sweep_id: str, numbers: Collection[int]) -> dict[int, Trial]:
    """Those of these numbers that the sweep has."""
    query = TRIALS.where(T.sweep_id == sweep_id, T.number.in_(numbers))
    with db.reading() as connection:
        return {row.number: reading.as_trial(row) for row in connection.execute(query)}
