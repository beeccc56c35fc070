"""What a watcher of a sweep has not seen yet."""

from depthsweep.service.presentation import schemas
from depthsweep.sweeps.domain.records import Sweep
from depthsweep.sweeps.ledger import reading
from depthsweep.sweeps.ledger.database import Database


def since(
    db: Database, sweep_id: str, seen: int | None, mlflow_url: str
) -> tuple[Sweep, list[schemas.Trial | schemas.Sweep]]:
    """The sweep now, and the news after revision `seen`: each changed trial, then the sweep."""
    sweep = reading.sweep(db, sweep_id)
    if sweep.revision == seen:
        return sweep, []
    trials = reading.trials(db, sweep_id, changed_since=seen)
    return sweep, [*map(schemas.Trial.of, trials), schemas.Sweep.of(sweep, mlflow_url)]
