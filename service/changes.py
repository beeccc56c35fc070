"""What a watcher of a sweep has not seen yet."""

from depthsweep.service import views
from depthsweep.sweeps.ledger import reading
from depthsweep.sweeps.ledger.database import Database
from depthsweep.sweeps.records import Sweep


def since(
    db: Database, sweep_id: str, seen: int | None, mlflow_url: str
) -> tuple[Sweep, list[views.Trial | views.Sweep]]:
    """The sweep now, and the news after revision `seen`: each changed trial, then the sweep."""
    sweep = reading.sweep(db, sweep_id)
    if sweep.revision == seen:
        return sweep, []
    trials = reading.trials(db, sweep_id, changed_since=seen)
    return sweep, [*map(views.Trial.of, trials), views.Sweep.of(sweep, mlflow_url)]
