"""Which runs keep the files that they wrote."""

from depthsweep.sweeps.domain.objective import Objective
from depthsweep.sweeps.domain.states import TrialState
from depthsweep.sweeps.ledger import reading
from depthsweep.sweeps.ledger.database import Database
from depthsweep.sweeps.storage import outputs
from depthsweep.sweeps.storage.files import Storage


class KeptOutputs:
    """Those of the best trials and the best reruns, as with models, and those that failed."""

    def __init__(self, db: Database, sweep_id: str, storage: Storage) -> None:
        self._db, self._id, self._storage = db, sweep_id, storage

    def drop_unwanted(self, objective: Objective, keep: int) -> None:
        jobs = outputs.kept(self._storage)
        trials = [reading.trial(self._db, self._id, n) for n in {job.trial for job in jobs}]
        # The rank of one that is being given more seeds may yet change.
        ended = [trial for trial in trials if not trial.open_jobs]
        searched = [trial for trial in ended if trial.confirms is None]
        reruns = [trial for trial in ended if trial.confirms is not None]
        wanted = {t.number for group in (searched, reruns) for t in objective.leaders(group)[:keep]}
        for trial in ended:
            if trial.number not in wanted:
                replicates = reading.replicates(self._db, self._id, trial.number)
                failed = {one.job for one in replicates if one.state is TrialState.FAILED}
                for job in jobs:
                    if job.trial == trial.number and job.first_replicate not in failed:
                        outputs.drop(self._storage, job)
