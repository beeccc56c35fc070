"""Gathers from the ledger all that a sweep's report and figures show."""

from depthsweep.sweeps.domain.records import Sweep
from depthsweep.sweeps.ledger import reading
from depthsweep.sweeps.ledger.database import Database
from depthsweep.sweeps.report.exports import Results
from depthsweep.sweeps.search.importance import Importance, importance
from depthsweep.sweeps.spec.model import Spec

SHOWN_EPOCHS = 1000


def preferred_axes(sweep: Sweep) -> list[str]:
    try:
        return list(Spec.from_json(sweep.spec).make_trainer().axes)
    except LookupError:  # Results outlast the plug-in that made them.
        return []


def gather(
    db: Database, sweep: Sweep, *, with_epochs: bool = True, with_importance: bool = True
) -> Results:
    trials = reading.trials(db, sweep.id)
    searched = [trial for trial in trials if trial.confirms is None]
    shares = importance(Spec.from_json(sweep.spec), searched) if with_importance else Importance()
    return Results(
        sweep=sweep,
        trials=trials,
        epochs=reading.epochs(db, sweep.id, most=SHOWN_EPOCHS) if with_epochs else [],
        axes=preferred_axes(sweep),
        importance=shares.shares,
        why_no_importance=shares.note,
    )
