"""Copies one sweep from the ledger to MLflow, a few seconds' worth at a time.

A cursor moves only after MLflow has accepted what it stands for, and every step can be repeated.
So whenever either side fails, MLflow ends up with each run and each point exactly once.
"""

import logging
import threading
import time
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from importlib import import_module
from pathlib import Path

from depthsweep.sweeps.domain.records import Sweep
from depthsweep.sweeps.ledger import outbox, reading
from depthsweep.sweeps.ledger.database import Database
from depthsweep.sweeps.ledger.running_trials import mirrored_running_trials
from depthsweep.sweeps.mirror import description, entries, result_files, runs_view, store
from depthsweep.sweeps.mirror.bulk import BulkWriter
from depthsweep.sweeps.mirror.jobs import under_lease
from depthsweep.sweeps.mirror.model import log_model
from depthsweep.sweeps.mirror.tracking import Tracking
from depthsweep.sweeps.mirror.trial_runs import TrialRuns, job_with_steps
from depthsweep.sweeps.processes.messages import MirrorOrders
from depthsweep.sweeps.storage.files import Storage
from depthsweep.sweeps.storage.step_history import StepReader, batch_files, jobs_with_steps
from depthsweep.trainers.data.errors import DataError

TURN_SECONDS = 3.0
_IMPORTING = threading.Lock()


@dataclass
class _Pass:
    """One walk over the trials that MLflow lacked at some moment. It may take many turns.

    Trials that change meanwhile wait for the next pass, so they cannot use up every turn.
    """

    valid_for: tuple[str, int | None]
    """The summary run and, unless the sweep is active, its revision."""
    revision: int
    began_at: float
    trials_left: list[int]
    summary_is_done: bool = False


class Mirror:
    """Several threads may use it at once, each for another sweep."""

    def __init__(self, db: Database, orders: MirrorOrders) -> None:
        self._db = db
        self._orders = orders
        self._uploaded: dict[str, str] = {}
        """The version of the result files that each summary run has."""
        self._passes: dict[str, _Pass] = {}
        self._step_reader = StepReader(values=1_000_000)
        self._copied_steps: dict[str, dict[int, Mapping[str, Hashable]]] = {}
        """For each sweep's running trials, the batches that `update_steps` last copied."""

    @cached_property
    def _tracking(self) -> Tracking:
        artifacts = self._orders.home / "mlartifacts" if self._orders.own_store else None
        return Tracking(self._orders.tracking_uri, artifacts)

    @cached_property
    def _bulk(self) -> BulkWriter | None:
        """None for an outside MLflow, whose database we cannot reach."""
        uri, database = self._orders.tracking_uri, self._orders.home / store.DATABASE
        if uri.startswith("sqlite:///"):
            database = Path(uri.removeprefix("sqlite:///"))
        writer = BulkWriter(database)
        return writer if self._orders.own_store and writer.knows_the_tables else None

    def update(self, sweep: outbox.UnmirroredSweep, files_done: bool) -> bool:
        """Copy what is new in the sweep, or finish its deletion. False if there is more to do."""
        if (sweep.deleted or (sweep.empty and not sweep.active)) and not files_done:
            return True  # There is nothing to do until the files are ready.
        if not sweep.active:
            self._copied_steps.pop(sweep.id, None)
        work = self._remove if sweep.deleted else self._copy
        return under_lease(self._db, f"mirror/{sweep.id}", partial(work, sweep.id))

    def update_steps(self, sweep: outbox.UnmirroredSweep) -> bool:
        """Copy the steps of trials with no other news. Always False, since more may come."""
        if self._with_new_steps(sweep.id):
            under_lease(self._db, f"mirror/{sweep.id}", partial(self._copy_steps, sweep.id))
        return False

    def _with_new_steps(self, sweep_id: str) -> list[tuple[outbox.Behind, Mapping[str, Hashable]]]:
        """It asks only the storage and the ledger, so a quiet trial costs MLflow nothing."""
        storage = Storage(self._orders.storage_url, sweep_id)
        jobs, copied = jobs_with_steps(storage), self._copied_steps.get(sweep_id, {})
        found = [
            (behind, batch_files(storage, job))
            for behind in (mirrored_running_trials(self._db, sweep_id) if jobs else ())
            if (job := job_with_steps(behind.trial)) in jobs
        ]
        numbers = {behind.trial.number for behind, _ in found}
        self._copied_steps[sweep_id] = {n: copied[n] for n in numbers & copied.keys()}
        return [(each, files) for each, files in found if files != copied.get(each.trial.number)]

    def _copy_steps(self, sweep_id: str, lease_lost: threading.Event) -> bool:
        runs = self._trial_runs(reading.sweep(self._db, sweep_id))
        for behind, files in self._with_new_steps(sweep_id):  # Now that no other service copies.
            runs.copy(behind)
            self._copied_steps[sweep_id][behind.trial.number] = files
            if lease_lost.is_set():
                break
        return True

    def _remove(self, sweep_id: str, _lease_lost: threading.Event) -> bool:
        self._tracking.delete_experiment(sweep_id)
        outbox.purge(self._db, sweep_id)
        self._passes.pop(sweep_id, None)
        return True

    def _copy(self, sweep_id: str, lease_lost: threading.Event) -> bool:
        """One turn: some trials, the best first, and all of the summary that is ready."""
        now = time.time()
        sweep = reading.sweep(self._db, sweep_id)
        runs = self._trial_runs(sweep)
        experiment, summary = runs.experiment, runs.summary
        valid_for = summary, None if sweep.state.active else sweep.revision
        current = self._passes.get(sweep.id)
        if current is None or current.valid_for != valid_for:
            trials = outbox.unmirrored_trials(self._db, sweep.id)
            current = self._passes[sweep.id] = _Pass(valid_for, sweep.revision, now, trials)
        self._copy_trials(runs, current.trials_left, lease_lost)
        has_results = current.summary_is_done or self._copy_summary(sweep, experiment, summary)
        current.summary_is_done = has_results and not sweep.state.active
        # The summary run ends last, so its status tells whether all the trials are there.
        if sweep.state.active or (has_results and not current.trials_left):
            status = entries.STATUS[sweep.state]
            self._tracking.set_status(summary, status, entries.milliseconds(sweep.ended_at))
        if current.trials_left:
            return False
        if has_results:
            outbox.mark_mirrored(self._db, sweep.id, current.revision, current.began_at)
        elif sweep.state.active:  # Only its plots are older, and they are drawn once a minute.
            outbox.mark_sweep(self._db, sweep.id, unmirrored_since=current.began_at)
        del self._passes[sweep.id]
        return current.revision == sweep.revision

    def _summary_run(self, sweep: Sweep, experiment: str) -> str:
        runs_view.share(self._tracking, experiment, sweep)  # Before any link leads to it.
        known = sweep.mlflow_run_id if experiment == sweep.mlflow_experiment_id else None
        if known and self._tracking.revive_run(known):
            return known
        link = entries.link_back(self._orders.dashboard_url, sweep.id)
        tags = entries.identity_tags(entries.SUMMARY, "summary", sweep.owner, link)
        summary = self._tracking.find_run(experiment, entries.SUMMARY) or self._tracking.create_run(
            experiment, entries.milliseconds(sweep.created_at), tags
        )
        outbox.start_mirror(self._db, sweep.id, experiment, summary)
        self._passes.pop(sweep.id, None)
        return summary

    def _trial_runs(self, sweep: Sweep) -> TrialRuns:
        experiment = self._tracking.experiment(sweep.id, sweep.name)
        return TrialRuns(
            db=self._db,
            tracking=self._tracking,
            bulk=self._bulk,
            storage=Storage(self._orders.storage_url, sweep.id),
            step_reader=self._step_reader,
            sweep=sweep,
            experiment=experiment,
            summary=self._summary_run(sweep, experiment),
            dashboard_url=self._orders.dashboard_url,
        )

    def _copy_trials(
        self, runs: TrialRuns, numbers: list[int], lease_lost: threading.Event
    ) -> None:
        """Removes from `numbers` those that it has copied: at least one, however slow we are."""
        deadline = time.monotonic() + TURN_SECONDS
        while numbers:
            del numbers[: runs.copy_first(numbers)]
            if time.monotonic() >= deadline or lease_lost.is_set():
                break

    def _copy_summary(self, sweep: Sweep, experiment: str, summary: str) -> bool:
        """False if the result files do not show the sweep as it is now."""
        # What was true of an earlier best trial, or of an earlier ending, must not linger.
        outdated = ["best", "finding"]
        if sweep.state.ended:
            outdated += ["model_uri", "model_error", "results_error"]
        self._tracking.replace_tags(summary, entries.summary_tags(sweep), outdated)
        if sweep.state.ended and sweep.best and sweep.best.model:
            with _IMPORTING:  # Now, while the report is drawn. Its imports are circular.
                import_module("mlflow.pyfunc")
        manifest = result_files.read_manifest(self._orders.home, sweep.id)
        is_current = manifest.is_current(sweep)
        finding = manifest.finding_markdown if is_current and sweep.state.ended else ""
        self._tracking.edit_tag(
            summary, description.TAG, partial(description.with_finding, finding)
        )
        if is_current or sweep.state.active:
            self._log_results(sweep, summary, manifest)
        if is_current:
            self._log_model(sweep, experiment, summary)
        return is_current

    def _log_results(self, sweep: Sweep, summary: str, manifest: result_files.Manifest) -> None:
        if manifest.version != self._uploaded.get(summary, ""):
            folder, _, _ = result_files.paths(self._orders.home, sweep.id)
            self._tracking.upload(summary, folder, manifest.files)
            self._uploaded[summary] = manifest.version
        if sweep.state.ended:
            # Points cannot be rewritten, so each later ending has keys of its own.
            # MLflow shows them in the order of their names, so those count down.
            prefix = f"{1000 - sweep.endings:03}_round_{sweep.endings}/" * (sweep.endings > 1)
            at = entries.milliseconds(sweep.ended_at)
            points = [entries.Point(prefix + key, y, at, x) for key, x, y in manifest.curves]
            said = {"results_error": manifest.error, "finding": manifest.finding}
            tags = entries.as_text({name: text for name, text in said.items() if text})
            self._tracking.log(summary, points=points, tags=tags)

    def _log_model(self, sweep: Sweep, experiment: str, summary: str) -> None:
        if not sweep.state.ended or sweep.best is None:
            return
        storage = Storage(self._orders.storage_url, sweep.id)
        _, _, scratch = result_files.paths(self._orders.home, sweep.id)
        try:
            if uri := log_model(self._tracking, storage, experiment, summary, sweep.best, scratch):
                self._tracking.log(summary, tags={"model_uri": uri})
        except DataError as error:  # Trying again would not bring the file back.
            logging.warning("cannot log the model of sweep %s: %s", sweep.id, error)
            self._tracking.log(summary, tags=entries.as_text({"model_error": str(error)}))
