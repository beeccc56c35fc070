"""Gathers from the ledger all that a sweep's finding, report and figures show."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from typing import Generic, TypeVar

from depthsweep.sweeps.analysis.finding import Finding
from depthsweep.sweeps.analysis.model.fit import model_of
from depthsweep.sweeps.domain.records import Epoch, Sweep, Trial
from depthsweep.sweeps.ledger import reading
from depthsweep.sweeps.ledger.database import Database
from depthsweep.sweeps.report.exports import Results
from depthsweep.sweeps.spec.model import spec_of
from depthsweep.sweeps.studies.capabilities import Capability
from depthsweep.sweeps.studies.kinds import study_of

SHOWN_EPOCHS = 1000
_FEWEST_EPOCHS = 5
_EPOCHS_IN_ALL = 50_000
"""Of all runs together. A large sweep's histories are thinned to about this many."""

Value = TypeVar("Value")


class _ByRevision(Generic[Value]):
    """Keeps a value for each of the sweeps last asked about, until that sweep changes."""

    def __init__(self, most: int) -> None:
        self._most, self._lock = most, threading.Lock()
        self._known: OrderedDict[Hashable, tuple[int, Value]] = OrderedDict()

    def get(self, db: Database, sweep: Sweep, make: Callable[[], Value]) -> Value:
        key = db, sweep.id
        known = self._known.get(key)
        if known is None or known[0] != sweep.revision:
            known = sweep.revision, make()
        with self._lock:
            self._known[key] = known
            self._known.move_to_end(key)
            if len(self._known) > self._most:
                self._known.popitem(last=False)
        return known[1]


_findings, _histories = _ByRevision[Finding](most=64), _ByRevision[list[Epoch]](most=2)


def preferred_axes(sweep: Sweep) -> list[str]:
    try:
        return list(spec_of(sweep).make_trainer().axes)
    except LookupError:  # Results outlast the plug-in that made them.
        return []


def finding_of(db: Database, sweep: Sweep, trials: Sequence[Trial] | None = None) -> Finding:
    """The one finding that everything shows. `trials` are the sweep's, if they are at hand."""

    def conclude() -> Finding:
        known = reading.trials(db, sweep.id) if trials is None else trials
        return study_of(sweep).conclude(sweep, known, histories(db, sweep, known))

    return _findings.get(db, sweep, conclude)


def histories(db: Database, sweep: Sweep, trials: Sequence[Trial]) -> list[Epoch]:
    """The epochs that conclusions are drawn from. There are none until the sweep has ended."""
    if not sweep.state.ended:
        return []
    return _histories.get(db, sweep, lambda: _thinned_epochs(db, sweep, trials))


def _thinned_epochs(db: Database, sweep: Sweep, trials: Sequence[Trial]) -> list[Epoch]:
    most = SHOWN_EPOCHS
    while (
        most > _FEWEST_EPOCHS
        and sum(min(trial.epochs_done, most) * len(trial.seeds) for trial in trials)
        > _EPOCHS_IN_ALL
    ):
        most = max(_FEWEST_EPOCHS, most // 2)
    return reading.epochs(db, sweep.id, most=most)


def gather(
    db: Database, sweep: Sweep, *, with_epochs: bool = True, with_importance: bool = True
) -> Results:
    trials = reading.trials(db, sweep.id)
    read_epochs = histories if sweep.state.ended else _thinned_epochs
    epochs = read_epochs(db, sweep, trials) if with_epochs else []
    shares, why = dict[str, float](), study_of(sweep).why_not(Capability.IMPORTANCE)
    if with_importance and not why:
        model = model_of(sweep, trials, epochs if with_epochs else read_epochs(db, sweep, trials))
        shares, why = model.importance, model.note
    return Results(
        sweep=sweep,
        trials=trials,
        epochs=epochs,
        axes=preferred_axes(sweep),
        importance=shares,
        why_no_importance=why,
        read_finding=lambda: finding_of(db, sweep, trials),
    )
