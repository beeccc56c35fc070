"""Gives the script's MLflow a store of its own, whatever tracking URI it sets.

Runs, experiments and registered models live there for as long as the job does. Metrics, parameters
and tags go on to the trial, and artifacts into the folder of its model.
"""

from __future__ import annotations

import atexit
import os
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import Any

from . import channel

_PARENT = "mlflow.parentRunId"


def adapt_tracking(module: Any) -> None:
    module._tracking_store_registry.get_store = lambda *args, **kwargs: _tracking_store()


def adapt_registry(module: Any) -> None:
    module._get_store = lambda *args, **kwargs: _registry_store()


def _folder() -> str:
    os.environ["MLFLOW_ALLOW_FILE_STORE"] = "true"  # A database would take seconds to create.
    return str(Path(os.environ[channel.PATH]).with_name("mlruns"))


@cache
def _registry_store() -> Any:
    from mlflow.store.model_registry.file_store import FileStore

    return FileStore(_folder())


@cache
def _tracking_store() -> Any:
    from mlflow.entities import RunStatus
    from mlflow.store.tracking.file_store import FileStore

    class Store(FileStore):  # type: ignore[misc]
        def get_experiment(self, experiment_id: Any) -> Any:
            """A script may name an experiment of its usual server by number."""
            if experiment_id and not self._has_experiment(str(experiment_id)):
                number = str(experiment_id)
                self._create_experiment_with_id(f"experiment {number}", number, None, None)
            return super().get_experiment(experiment_id)

        def get_run(self, run_id: str) -> Any:
            self._write_latest(run_id)
            return super().get_run(run_id)

        def update_run_info(self, run_id: str, run_status: Any, *args: Any, **kwargs: Any) -> Any:
            status = run_status and RunStatus.to_string(run_status)
            # A script may go on without a nested run that has failed.
            if status in ("FAILED", "KILLED") and _PARENT not in self.get_run(run_id).data.tags:
                channel.send(marked_as_failed=f"MLflow's status {status}")
            return super().update_run_info(run_id, run_status, *args, **kwargs)

        def search_runs(self, *args: Any, **kwargs: Any) -> Any:
            for run_id in list(latest):
                self._write_latest(run_id)
            return super().search_runs(*args, **kwargs)

        def _write_latest(self, run_id: str) -> None:
            """Only when asked for, since a write takes a millisecond."""
            if metrics := latest.pop(run_id, None):
                super().log_batch(run_id, list(metrics.values()), [], [])

        def _announce(self, run_id: str) -> None:
            """The values that follow are this run's."""
            run = super().get_run(run_id)
            kind = {"job_type": "nested" if _PARENT in run.data.tags else "", "group": ""}
            name, config = run.info.run_name or "", " ".join(run.data.params)
            channel.send(logger_run=run_id, of="mlflow", name=name, config=config, **kind)

        def log_metric(self, run_id: str, metric: Any) -> None:
            self.log_batch(run_id, [metric], [], [])

        def log_param(self, run_id: str, param: Any) -> None:
            self.log_batch(run_id, [], [param], [])

        def set_tag(self, run_id: str, tag: Any) -> None:
            self.log_batch(run_id, [], [], [tag])

        def log_batch(self, run_id: str, metrics: Any, params: Any, tags: Any) -> None:
            # A logged model is given copies of its run's metrics, which we have had.
            fresh = [
                metric
                for metric in metrics
                if (metric.key, metric.timestamp, metric.step) not in sent
                or not getattr(metric, "model_id", None)
            ]
            if any(metric.key == "best_iteration" for metric in fresh):
                # Autologging repeats the best round as the result, perhaps ahead of other rounds.
                values = {metric.key: metric.value for metric in fresh}
                atexit.register(channel.send_values, "mlflow", values, final=True)
                fresh = []
            if fresh and speaking != [run_id]:
                speaking[:] = [run_id]
                self._announce(run_id)
            for step, batch in groupby(fresh, lambda metric: metric.step):
                values = {metric.key: metric.value for metric in batch}
                channel.send_values("mlflow", values, step=step or None)  # 0 is its default.
            sent.update((metric.key, metric.timestamp, metric.step) for metric in metrics)
            latest.setdefault(run_id, {}).update((metric.key, metric) for metric in metrics)
            if params or tags:
                super().log_batch(run_id, [], params, tags)
                own = [entry for entry in (*params, *tags) if not entry.key.startswith("mlflow.")]
                channel.send(notes={entry.key: str(entry.value) for entry in own})

    latest: dict[str, dict[str, Any]] = {}
    speaking: list[str] = []
    sent: set[tuple[str, int, int]] = set()
    channel.send(logger="mlflow")
    return Store(_folder(), str(Path(os.environ["DEPTHSWEEP_MODEL_DIR"], "mlflow")))
