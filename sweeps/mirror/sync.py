"""Copies one sweep from the ledger to MLflow, a few seconds' worth at a time.

A cursor moves only after MLflow has accepted what it stands for, and every step can be repeated.
So whenever either side fails, MLflow ends up with each run and each point exactly once.
"""

import logging
import threading
import time
from functools import cached_property
from importlib import import_module

from depthsweep.sweeps.domain.records import Sweep
from depthsweep.sweeps.ledger import outbox, reading
from depthsweep.sweeps.ledger.database import Database
from depthsweep.sweeps.mirror import entries, result_files
from depthsweep.sweeps.mirror.jobs import under_lease
from depthsweep.sweeps.mirror.model import log_model
from depthsweep.sweeps.mirror.tracking import Tracking
from depthsweep.sweeps.mirror.trial_runs import Place, sync_trial
from depthsweep.sweeps.processes.messages import MirrorOrders
from depthsweep.sweeps.storage.files import Storage
from depthsweep.trainers.data.errors import DataError

TURN_SECONDS = 3.0
_IMPORTING = threading.Lock()


class Mirror:
    """Several threads may use it at once, each for another sweep."""

    def __init__(self, db: Database, orders: MirrorOrders) -> None:
        self._db = db
        self._orders = orders
        self._uploaded: dict[str, str] = {}
        """The version of the result files that each summary run has."""

    @cached_property
    def _tracking(self) -> Tracking:
        artifacts = self._orders.home / "mlartifacts" if self._orders.own_store else None
        return Tracking(self._orders.tracking_uri, artifacts)

    def update(self, sweep: outbox.UnmirroredSweep, files_done: bool) -> bool:
        """Copy what is new in the sweep, or finish its deletion. False if there is more to do."""
        if sweep.deleted and not files_done:
            return True
        work = self._remove if sweep.deleted else self._copy
        return under_lease(self._db, f"mirror/{sweep.id}", lambda: work(sweep.id))

    def _remove(self, sweep_id: str) -> bool:
        self._tracking.delete_experiment(sweep_id)
        outbox.purge(self._db, sweep_id)
        return True

    def _copy(self, sweep_id: str) -> bool:
        sweep = reading.sweep(self._db, sweep_id)
        experiment = self._tracking.experiment(sweep.id, sweep.name)
        known = sweep.mlflow_run_id if experiment == sweep.mlflow_experiment_id else None
        summary = known if known and self._tracking.revive_run(known) else None
        if summary is None:
            summary = self._tracking.find_run(experiment, entries.SUMMARY)
            summary = summary or self._tracking.create_run(
                experiment,
                entries.SUMMARY,
                "summary",
                entries.milliseconds(sweep.created_at),
                owner=sweep.owner,
                description=entries.link_back(self._orders.dashboard_url, sweep.id),
            )
            outbox.start_mirror(self._db, sweep.id, experiment, summary)
        # The oldest change first, or trials that keep changing could use up every turn.
        trials = outbox.unmirrored_trials(self._db, sweep.id)
        trials.sort(key=lambda behind: behind.trial.revision)
        storage = Storage(self._orders.storage_url, sweep.id)
        deadline = time.monotonic() + TURN_SECONDS
        while trials:
            link = entries.link_back(self._orders.dashboard_url, sweep.id, trials[0].trial.number)
            place = Place(experiment, summary, link)
            sync_trial(self._db, self._tracking, sweep, place, trials.pop(0), storage)
            if time.monotonic() >= deadline:
                break
        # What was true of an earlier best trial, or of an earlier ending, must not linger.
        outdated = [
            "best",
            "finding",
            *["model_uri", "model_error", "results_error"] * sweep.state.ended,
        ]
        self._tracking.replace_tags(summary, entries.summary_tags(sweep), outdated)
        if sweep.state.ended and sweep.best and sweep.best.model:
            with _IMPORTING:  # Now, while the report is drawn. Its imports are circular.
                import_module("mlflow.pyfunc")
        manifest = result_files.read_manifest(self._orders.home, sweep.id)
        complete = manifest.is_current(sweep) and not trials
        if complete or sweep.state.active:
            self._log_results(sweep, summary, manifest)
            status = entries.STATUS[sweep.state]
            self._tracking.set_status(summary, status, entries.milliseconds(sweep.ended_at))
        if complete:
            self._log_model(sweep, experiment, summary)
            outbox.mark_sweep(self._db, sweep.id, mirrored_revision=sweep.revision)
        return not trials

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
