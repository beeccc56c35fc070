"""Brings the MLflow runs of a sweep's trials level with the ledger."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any, NamedTuple

from depthsweep.sweeps.domain.jobs import JobId
from depthsweep.sweeps.domain.records import Sweep, Trial
from depthsweep.sweeps.domain.states import TrialState
from depthsweep.sweeps.driver.job_log import read_logs
from depthsweep.sweeps.ledger import outbox, reading
from depthsweep.sweeps.ledger.database import Database
from depthsweep.sweeps.mirror import entries
from depthsweep.sweeps.mirror.bulk import BulkWriter
from depthsweep.sweeps.mirror.step_points import BEGAN_TAG, began_tag, step_points
from depthsweep.sweeps.mirror.tracking import Tracking
from depthsweep.sweeps.storage.files import Storage
from depthsweep.sweeps.storage.step_history import StepHistory, StepReader

BATCH_TRIALS = 100
_BATCH_POINTS = 5000
"""A batch locks MLflow's store, which must not last long even on a busy machine."""


class _Update(NamedTuple):
    """What a trial's run lacks, and how many epochs it has with that."""

    trial: Trial
    content: entries.RunContent
    epochs: int
    is_settled: bool
    """False if a retry of the trial would change the means of these epochs."""

    def cursor(self, run: str) -> dict[str, Any]:
        return {
            "mlflow_run_id": run,
            "mirrored_epochs": self.epochs,
            "mirrored_revision": self.trial.revision,
        }


@dataclass(frozen=True, kw_only=True)
class TrialRuns:
    """The runs of one sweep, which are children of its `summary` run."""

    db: Database
    tracking: Tracking
    bulk: BulkWriter | None
    storage: Storage
    step_reader: StepReader
    sweep: Sweep
    experiment: str
    summary: str
    dashboard_url: str

    def copy_first(self, numbers: Sequence[int]) -> int:
        """Copy the first of these trials, or a batch of the first. Returns how many are done."""
        numbers = numbers[: BATCH_TRIALS if self.bulk else 1]
        behind = outbox.trials_to_copy(self.db, self.sweep.id, numbers)
        waiting = [behind[number] for number in numbers if number in behind]
        if not waiting:  # Another service has copied them.
            return len(numbers)
        new = list(takewhile(_has_no_run_to_change, waiting))
        if self.bulk and new:
            last = self._add(self.bulk, new)
        else:
            last = waiting[0].trial
            self.copy(waiting[0])
        return numbers.index(last.number) + 1

    def _add(self, bulk: BulkWriter, new: Sequence[outbox.Behind]) -> Trial:
        """Make the runs of as many of these trials as fit in a batch, and return the last."""
        unmarked = (entry.trial for entry in new if entry.mirrored_seeds is None)
        marks = {trial.number: _new_run_mark(trial) for trial in unmarked}
        outbox.mark_trials(self.db, self.sweep.id, marks)
        batch: list[_Update] = []
        points = 0
        for entry in new:
            batch.append(self._update(entry.trial, 0, self._steps(entry.trial), {}))
            points += len(batch[-1].content.points)
            if points >= _BATCH_POINTS:
                break
        settled = [update.content for update in batch if update.is_settled]
        added = bulk.add(self.experiment, self.summary, settled)
        cursors = {}
        for update in batch:
            trial = update.trial
            if run := added.get(update.content.key):
                self._attach_log(run, trial)
                cursors[trial.number] = update.cursor(run)
            else:
                self.copy(outbox.Behind(trial, len(trial.seeds), mirrored_epochs=0))
        outbox.mark_trials(self.db, self.sweep.id, cursors)
        return batch[-1].trial

    def copy(self, behind: outbox.Behind) -> None:
        """Through MLflow's own calls, which can also update a run, and reach any server."""
        trial, run = behind.trial, behind.trial.mlflow_run_id
        tried = behind.mirrored_seeds == len(trial.seeds)
        steps, last_sent = self._steps(trial), dict[str, int]()
        is_there = bool(tried and run and self.tracking.revive_run(run))
        if run and is_there and (began := began_tag(steps)):
            has_tags, last_sent = self.tracking.progress_of(run)
            # The ledger cannot tell that a job has started over before its first epoch.
            tried = has_tags.get(BEGAN_TAG) in (None, began[BEGAN_TAG])
        if not tried:  # Added seeds or a job's new start give other points.
            for outdated in self._runs_of(behind):
                self.tracking.delete_run(outdated)
        if not tried or (run and not is_there):
            run, last_sent = None, {}
            self._mark(trial, **_new_run_mark(trial))
        update = self._update(trial, behind.mirrored_epochs if run else 0, steps, last_sent)
        content, tags = update.content, update.content.tags
        if run is None:
            # An earlier try may have made the run, though its answer was lost.
            run = self.tracking.find_run(self.experiment, content.key) if tried else None
        if run is None:
            run, tags = self.tracking.create_run(self.experiment, content.started_at, tags), {}
        elif trial.mlflow_run_id:  # A user may have renamed or described it since.
            tags = self._tags(trial) | _changed_name(trial) | began_tag(steps)
        if not update.is_settled:  # So that a retry starts a new run, and deletes this one.
            self._mark(trial, mlflow_run_id=run, mirrored_seeds=outbox.OUTDATED)
        self.tracking.log(run, points=content.points, params=content.params, tags=tags)
        self._attach_log(run, trial)
        self.tracking.set_status(run, content.status, content.ended_at)
        self._mark(trial, **update.cursor(run))

    def _runs_of(self, behind: outbox.Behind) -> list[str]:
        """Also finds a run whose id was never stored, because the mirror died as it made it."""
        if behind.trial.mlflow_run_id:
            return [behind.trial.mlflow_run_id]
        if behind.mirrored_seeds is None:
            return []
        return self.tracking.find_runs(self.experiment, _key_prefix(behind.trial))

    def _tags(self, trial: Trial) -> dict[str, str]:
        group = trial.group
        if group is None and trial.confirms is not None:
            group = reading.trial(self.db, self.sweep.id, trial.confirms).group
        return entries.trial_tags(self.sweep, trial, group)

    def _steps(self, trial: Trial) -> StepHistory:
        return self.step_reader.read(self.storage, job_with_steps(trial))

    def _update(
        self, trial: Trial, cursor: int, steps: StepHistory, last_sent: Mapping[str, int]
    ) -> _Update:
        """For a run that has `cursor` epochs already, and each key's steps up to `last_sent`."""
        # One epoch back, since the final values are set against the last one.
        epochs = reading.epochs(self.db, self.sweep.id, number=trial.number, after=cursor - 1)
        # A point cannot be rewritten, so its mean waits for every seed that is still to come.
        epochs = [e for e in epochs if e.epoch <= trial.settled_epochs or trial.state.ended]
        points = entries.epoch_points([epoch for epoch in epochs if epoch.epoch > cursor])
        if trial.state is TrialState.COMPLETE:
            points += entries.final_points(trial, epochs[-1] if epochs else None)
        points += step_points(trial, steps, last_sent)
        key = f"{_key_prefix(trial)}{len(trial.seeds)}-seeds"
        link = entries.link_back(self.dashboard_url, self.sweep.id, trial.number)
        identity = entries.identity_tags(key, _name(trial), self.sweep.owner, link, self.summary)
        content = entries.RunContent(
            tags=self._tags(trial) | identity | began_tag(steps),
            params={} if cursor else entries.as_text(trial.params),
            points=points,
            status=entries.STATUS[trial.state],
            started_at=entries.milliseconds(trial.started_at or trial.ended_at),
            ended_at=entries.milliseconds(trial.ended_at),
        )
        is_settled = all(epoch.epoch <= trial.settled_epochs for epoch in epochs)
        return _Update(trial, content, epochs[-1].epoch if epochs else cursor, is_settled)

    def _attach_log(self, run: str, trial: Trial) -> None:
        if trial.state in (TrialState.FAILED, TrialState.DIVERGED):
            log = read_logs(self.storage, reading.replicates(self.db, self.sweep.id, trial.number))
            text = log.decode(errors="replace") or str(trial.reason)
            self.tracking.log_text(run, "log.txt", text)

    def _mark(self, trial: Trial, **values: Any) -> None:
        outbox.mark_trial(self.db, self.sweep.id, trial.number, **values)


def job_with_steps(trial: Trial) -> str:
    """A trial's run has the steps of its first job."""
    return JobId(trial.number, 0).stem


def _has_no_run_to_change(behind: outbox.Behind) -> bool:
    may_be_outdated = behind.mirrored_seeds not in (None, len(behind.trial.seeds))
    return behind.trial.mlflow_run_id is None and not may_be_outdated


def _key_prefix(trial: Trial) -> str:
    return f"trial-{trial.number}-of-"


def _new_run_mark(trial: Trial) -> dict[str, Any]:
    """Stored before a run is made, so that a later try looks for that run first.

    It must also come before the epochs are read, since a job that starts over outdates it.
    """
    return {"mlflow_run_id": None, "mirrored_seeds": len(trial.seeds), "mirrored_epochs": 0}


def _name(trial: Trial) -> str:
    suffix = "" if trial.confirms is None else f" (confirms {trial.confirms})"
    pruned = " (pruned)" if trial.state is TrialState.PRUNED else ""
    return f"trial {trial.number}{suffix}{pruned}"


def _changed_name(trial: Trial) -> dict[str, str]:
    return {entries.NAME_TAG: _name(trial)} if trial.state is TrialState.PRUNED else {}
