"""Brings MLflow level with the ledger for one sweep.

A cursor moves only after MLflow has accepted what it stands for, and every step can be repeated.
So whenever either side fails, MLflow ends up with each run and each point exactly once.
"""

import json
import logging
import shutil
import time
from concurrent.futures import BrokenExecutor
from importlib import import_module
from pathlib import Path

from depthsweep.sweeps.domain.errors import SweepError
from depthsweep.sweeps.domain.records import Sweep, Trial
from depthsweep.sweeps.domain.states import TrialState
from depthsweep.sweeps.ledger import outbox, reading
from depthsweep.sweeps.ledger.database import Database
from depthsweep.sweeps.mirror import entries
from depthsweep.sweeps.mirror.drawing import forked_map
from depthsweep.sweeps.mirror.model import log_model
from depthsweep.sweeps.mirror.tracking import Tracking
from depthsweep.sweeps.mirror.trial_runs import sync_trial
from depthsweep.sweeps.report import page, results
from depthsweep.sweeps.report.files import curve_files, curve_metrics
from depthsweep.sweeps.report.tables import replicate_table
from depthsweep.sweeps.storage.files import Storage
from depthsweep.trainers.data.errors import DataError

REDRAW_SECONDS = 60.0


class Mirror:
    """`results_root` gets each sweep's figures and report, which are then copied to MLflow."""

    def __init__(self, db: Database, tracking: Tracking, storage: str, results_root: Path) -> None:
        self._db = db
        self._tracking = tracking
        self._storage = storage
        self._results_root = results_root
        self._drawn: dict[str, tuple[float, dict[str, int]]] = {}

    def remove(self, sweep_id: str) -> None:
        """Finish the deletion of a sweep."""
        Storage(self._storage, sweep_id).remove()
        shutil.rmtree(self._results_root / sweep_id, ignore_errors=True)
        self._tracking.delete_experiment(sweep_id)
        outbox.purge(self._db, sweep_id)

    def sync(self, sweep_id: str) -> None:
        sweep = reading.sweep(self._db, sweep_id)
        experiment = self._tracking.experiment(sweep.id, sweep.name)
        known = sweep.mlflow_run_id if experiment == sweep.mlflow_experiment_id else None
        summary = known if known and self._tracking.revive_run(known) else None
        if summary is None:
            summary = self._tracking.find_run(experiment, entries.SUMMARY)
            summary = summary or self._tracking.create_run(
                experiment, entries.SUMMARY, "summary", entries.milliseconds(sweep.created_at)
            )
            outbox.start_mirror(self._db, sweep.id, experiment, summary)
        for behind in outbox.unmirrored_trials(self._db, sweep.id):
            sync_trial(self._db, self._tracking, sweep, experiment, summary, behind)
        # What was true of an earlier best trial, or of an earlier ending, must not linger.
        passing = ["best", *["model_uri", "model_error", "results_error"] * sweep.state.ended]
        self._tracking.replace_tags(summary, entries.summary_tags(sweep), passing)
        level = self._publish(sweep, summary)
        status = entries.STATUS[sweep.state]
        self._tracking.set_status(summary, status, entries.milliseconds(sweep.ended_at))
        if sweep.state.ended and sweep.best:
            self._publish_model(sweep, sweep.best, experiment, summary)
        if level:
            outbox.mark_sweep(self._db, sweep.id, mirrored_revision=sweep.revision)

    def _publish(self, sweep: Sweep, summary: str) -> bool:
        """Draw the curves, and at the end the rest. False if a redraw was put off until later."""
        ended = {state: n for state, n in sweep.counts.items() if TrialState(state).ended and n}
        drawn_at, drawn = self._drawn.setdefault(sweep.id, (time.monotonic(), {}))
        if not sweep.state.ended and ended == drawn:
            return True
        if sweep.state.active and time.monotonic() - drawn_at < REDRAW_SECONDS:
            return False
        folder = self._results_root / sweep.id
        folder.mkdir(parents=True, exist_ok=True)
        points: list[entries.Point] = []
        try:
            points = self._draw(sweep, folder)
        except (OSError, SweepError, BrokenExecutor):
            raise
        except Exception as error:
            # Trying again would fail again, and hold up the runs, which matter more.
            logging.exception("cannot draw the results of sweep %s", sweep.id)
            self._tracking.log(summary, tags=entries.as_text({"results_error": repr(error)}))
        self._tracking.upload(summary, folder)
        self._tracking.log(summary, points=points)
        self._drawn[sweep.id] = time.monotonic(), ended
        if sweep.state.ended:
            del self._drawn[sweep.id]
        return True

    def _publish_model(self, sweep: Sweep, best: Trial, experiment: str, summary: str) -> None:
        storage = Storage(self._storage, sweep.id)
        try:
            if uri := log_model(self._tracking, storage, experiment, summary, best):
                self._tracking.log(summary, tags={"model_uri": uri})
        except DataError as error:  # Trying again would not bring the file back.
            logging.warning("cannot log the model of sweep %s: %s", sweep.id, error)
            self._tracking.log(summary, tags=entries.as_text({"model_error": str(error)}))

    def _draw(self, sweep: Sweep, folder: Path) -> list[entries.Point]:
        """Write the result files. An ended sweep's curves are also returned, as metrics."""
        final = sweep.state.ended
        found = results.gather(self._db, sweep, with_epochs=final, with_importance=final)
        with forked_map() as each:
            exhibits = page.exhibits(found, each) if final else None
            files = curve_files(sweep, found.trials, found.axes)
            files["spec.json"] = json.dumps(sweep.spec, indent=2).encode()
            for name, content in files.items():
                (folder / name).parent.mkdir(exist_ok=True)
                (folder / name).write_bytes(content)
            if not final:
                return []
            (folder / "replicates.csv").write_bytes(replicate_table(found.trials).csv())
            if sweep.best and sweep.best.model:
                import_module("mlflow.pyfunc")  # For the model, while the figures are drawn.
            (folder / "report.html").write_text(page.render(found, exhibits), encoding="utf-8")
        # Points cannot be rewritten, so each later ending has keys of its own.
        prefix = f"round_{sweep.endings}/" if sweep.endings > 1 else ""
        time_ms = entries.milliseconds(sweep.ended_at)
        return [
            entries.Point(prefix + key, value, time_ms, step)
            for key, step, value in curve_metrics(sweep, found.trials, found.axes)
        ]
