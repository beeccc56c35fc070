"""Reads, from the ledger, the trials of the earlier sweeps that guide a search."""

from dataclasses import replace

from depthsweep.sweeps.analysis import scope
from depthsweep.sweeps.domain.errors import NotFound
from depthsweep.sweeps.domain.records import Trial
from depthsweep.sweeps.ledger import reading
from depthsweep.sweeps.ledger.database import Database
from depthsweep.sweeps.search.protocols import MEASURED_OTHERWISE
from depthsweep.sweeps.spec import earlier_trials
from depthsweep.sweeps.spec.space import Space
from depthsweep.sweeps.studies.capabilities import Capability
from depthsweep.sweeps.studies.kinds import study_of
from depthsweep.trainers.classifier import ClassifierTrainer


def searched_trials(db: Database, sweep_id: str) -> list[Trial]:
    return scope.searched(reading.trials(db, sweep_id))


def priors(db: Database, space: Space, *, running_statistics: bool = False) -> list[list[Trial]]:
    """One list for each sweep in `warm_start`. One that was deleted since gives no trials."""
    sources = [source for source in space.spec.warm_starts if isinstance(source, str)]
    return [_usable_trials(db, space, source, running_statistics) for source in sources]


def _usable_trials(
    db: Database, space: Space, sweep_id: str, running_statistics: bool
) -> list[Trial]:
    try:
        sweep = reading.sweep(db, sweep_id)
    except NotFound:
        return []
    is_usable = study_of(sweep).supports(Capability.WARM_START)
    trials = searched_trials(db, sweep.id) if is_usable else []
    is_classifier = isinstance(space.trainer, ClassifierTrainer)
    if is_classifier and sweep.running_statistics != running_statistics:
        # Running statistics lag, so the same network scores worse under them.
        trials = [replace(t, details=t.details | {MEASURED_OTHERWISE: True}) for t in trials]
    return earlier_trials.from_sweep(space, trials).trials
