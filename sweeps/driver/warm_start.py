"""Reads, from the ledger, the trials of the earlier sweeps that guide a search."""

from depthsweep.sweeps.analysis import scope
from depthsweep.sweeps.domain.errors import NotFound
from depthsweep.sweeps.domain.records import Trial
from depthsweep.sweeps.ledger import reading
from depthsweep.sweeps.ledger.database import Database
from depthsweep.sweeps.spec import earlier_trials
from depthsweep.sweeps.spec.space import Space
from depthsweep.sweeps.studies.capabilities import Capability
from depthsweep.sweeps.studies.kinds import study_of


def searched_trials(db: Database, sweep_id: str) -> list[Trial]:
    return scope.searched(reading.trials(db, sweep_id))


def priors(db: Database, space: Space) -> list[list[Trial]]:
    """One list for each sweep in `warm_start`. One that was deleted since gives no trials."""
    sources = [source for source in space.spec.warm_starts if isinstance(source, str)]
    return [_usable_trials(db, space, source) for source in sources]


def _usable_trials(db: Database, space: Space, sweep_id: str) -> list[Trial]:
    try:
        sweep = reading.sweep(db, sweep_id)
    except NotFound:
        return []
    is_usable = study_of(sweep).supports(Capability.WARM_START)
    trials = searched_trials(db, sweep.id) if is_usable else []
    return earlier_trials.from_sweep(space, trials).trials
