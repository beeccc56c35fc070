"""Trains the winner's best run again if its model or its outputs were dropped before it won.

The recorded results stay as they are. Only the files come back.
"""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from depthsweep.sweeps.domain.errors import StorageError
from depthsweep.sweeps.domain.jobs import JobId, Report
from depthsweep.sweeps.domain.records import FILES_LOST, RETRAINED, Replicate, Role, Sweep, Trial
from depthsweep.sweeps.domain.replicates import split
from depthsweep.sweeps.domain.states import TrialState
from depthsweep.sweeps.ledger import reading
from depthsweep.sweeps.ledger.driver_writer import DriverWriter
from depthsweep.sweeps.ledger.job_steps import Recorded
from depthsweep.sweeps.spec.model import spec_of
from depthsweep.sweeps.storage import outputs
from depthsweep.sweeps.storage.files import Storage


class Retraining:
    """It records the job in place of a `DriverWriter`, since the replicate has ended long ago."""

    def __init__(
        self, writer: DriverWriter, storage: Storage, sweep: Sweep, trial: Trial, run: Replicate
    ) -> None:
        self._writer, self._storage, self._trial, self._run = writer, storage, trial, run
        self._goal, self._ending = spec_of(sweep).metric.name, sweep.endings
        self._crashes = 0
        self.job = JobId(run.trial, run.index)
        self.replicate = replace(run, job=run.index, epochs_done=0, seconds=0.0)

    @classmethod
    def needed(cls, writer: DriverWriter, storage: Storage, sweep: Sweep) -> "Retraining | None":
        """It is tried once each time that the sweep ends."""
        spec, best = spec_of(sweep), sweep.best
        if best is None or not spec.keep_models or best.role is Role.FORK:
            return None
        earlier = best.details.get(RETRAINED, {})
        if earlier.get("ending") == sweep.endings:
            return None
        replicates = reading.replicates(writer.db, sweep.id, best.number)
        run = spec.objective.best_run(replicates)
        written = outputs.read(storage, JobId(run.trial, run.index)) if spec.is_script else None
        # An added seed's model takes the place of a better one that has been dropped.
        has_other_model = best.details.get("model_replicate", run.index) != run.index
        lacks_outputs = "failure" in earlier or (written and not written.is_kept)
        if best.lost_its_model or has_other_model or lacks_outputs:
            return cls(writer, storage, sweep, best, run)
        return None

    def record(self, job: JobId, report: Report, *stopping: object) -> Recorded:
        if report.unstored:
            self._writer.set_retrained_aside(job, report.unstored)
        if not report.state.ended:
            return Recorded(self._trial, report.state, [])
        outcome: dict[str, Any] = {"replicate": self._run.index, "ending": self._ending}
        if report.state is TrialState.COMPLETE and FILES_LOST not in report.details:
            metrics = split(report.result or report.metrics, 0)
            is_same = metrics.get(self._goal) == self._run.metrics.get(self._goal)
            outcome |= {"metrics": metrics, "is_same": is_same}
        else:
            outcome["failure"] = report.reason
            with suppress(StorageError):  # What it left would pass for the recorded run's files.
                outputs.drop(self._storage, job)
        trial = self._writer.keep_retrained(job, report.model, outcome)
        replaced = [name for name in [self._trial.model] if name and name != trial.model]
        # As a complete job, so that its checkpoints are removed even after a failure.
        return Recorded(trial, TrialState.COMPLETE, replaced)

    def crashed(self, job: JobId, limit: int, reason: str, seconds: float) -> Recorded:
        self._crashes += 1
        state = TrialState.FAILED if self._crashes >= limit else TrialState.PENDING
        return self.record(job, Report(state=state, reason=reason))
