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
        self._settled: set[int] = set()
        """The trials that have only failed runs' files left. There may be thousands of them."""

    def drop_unwanted(self, objective: Objective, keep: int, changed: int) -> None:
        """`changed` is the trial whose last job has just ended."""
        self._settled.discard(changed)
        winner = reading.sweep(self._db, self._id).winner  # It may have won just now.
        jobs = [job for job in outputs.kept(self._storage) if job.trial not in self._settled]
        trials = [reading.trial(self._db, self._id, n) for n in {job.trial for job in jobs}]
        # The rank of one that is being given more seeds may yet change.
        ended = [trial for trial in trials if not trial.open_jobs]
        searched = [trial for trial in ended if not trial.is_rerun]
        reruns = [trial for trial in ended if trial.is_rerun]
        wanted = {t.number for group in (searched, reruns) for t in objective.leaders(group)[:keep]}
        for trial in ended:
            if trial.number not in wanted and trial.number != winner:
                replicates = reading.replicates(self._db, self._id, trial.number)
                failed = {
                    replicate.job
                    for replicate in replicates
                    if replicate.state is TrialState.FAILED
                }
                for job in jobs:
                    if job.trial == trial.number and job.first_replicate not in failed:
                        outputs.drop(self._storage, job)
                self._settled.add(trial.number)
