"""Runs a conductor's jobs under Ray Tune."""

import os
import shutil
from pathlib import Path
from typing import Any

from ray import tune
from ray.tune.search import Searcher

from depthsweep.sweeps.driver.conductor import Conductor
from depthsweep.sweeps.tune import scratch
from depthsweep.sweeps.tune.pool import Leave, Pool, leaving_on_error
from depthsweep.sweeps.tune.worker import Worker
from depthsweep.trainers.data.dataset import Dataset

_TUNE_SETTINGS = {
    "TUNE_MAX_PENDING_TRIALS_PG": "10000",  # the conductor limits jobs, not Tune
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",  # the ledger is the only record
    "TUNE_FORCE_TRIAL_CLEANUP_S": "10",  # for a worker that is frozen as it starts
    "TUNE_PRINT_ALL_TRIAL_ERRORS": "0",  # the pool logs those that it has not caused
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_RESOURCE_CHECKS": "1",
    "RAY_AIR_NEW_OUTPUT": "0",
}


class _MoreWorkers(Searcher):  # type: ignore[misc]
    """Tune asks this for a new trial at every turn of its loop."""

    def __init__(self, pool: Pool, config: dict[str, Any]) -> None:
        super().__init__()
        self._pool, self._config = pool, config

    @leaving_on_error
    def suggest(self, trial_id: str) -> dict[str, Any] | None:
        self._pool.poll()
        return dict(self._config) if self._pool.wants_worker else None

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """The pool has heard already."""


def run_jobs(conductor: Conductor, pool: Pool, data: Dataset | None, node_folder: Path) -> None:
    """Returns once no job is running or can start. The workers end with this process."""
    os.environ.update(_TUNE_SETTINGS)
    # One copy of the data in each node's object store, which its workers map.
    worker = tune.with_parameters(Worker, data=data)
    config = {"is_script": conductor.is_script, "resources": conductor.resources}
    resources = conductor.resources
    group = tune.PlacementGroupFactory(
        resources.bundles, resources.strategy, bundle_label_selector=resources.label_selectors
    )
    name = conductor.sweep.id
    try:
        with scratch.working_folder(node_folder) as folder:
            tune.Tuner(
                tune.with_resources(worker, group),
                tune_config=tune.TuneConfig(
                    search_alg=_MoreWorkers(pool, config),
                    scheduler=pool,
                    num_samples=-1,
                    reuse_actors=True,
                    trial_dirname_creator=lambda trial: trial.trial_id,
                ),
                run_config=tune.RunConfig(
                    name=name,
                    storage_path=str(folder),
                    checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                    verbose=0,
                ),
            ).fit()
    except Leave as leave:
        if leave.__cause__ is not None:
            raise leave.__cause__ from None
    finally:
        for staging in scratch.ray_folder(node_folder).glob(f"session_*/artifacts/*/{name}"):
            shutil.rmtree(staging, ignore_errors=True)
