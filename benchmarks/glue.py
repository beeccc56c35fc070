"""The baseline sweep: the textbook loop under Tune, Optuna, ASHA and MLflow, as their guides say.

`usual` leaves all at its defaults. `tuned` reuses actors and logs each trial as one batch.
Run as `python -m benchmarks.glue KIND SPEC FOLDER CORES`; it leaves its timings in the folder.
"""

import json
import os
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

from depthsweep.sweeps.mirror.environment import MLFLOW_ENVIRONMENT
from depthsweep.sweeps.tune.environment import head_environment, ray_environment
from depthsweep.trainers.data.dataset import Dataset
from depthsweep.trainers.data.store import DataStore
from depthsweep.trainers.sresnet import SResNetTrainer


def train(config: dict[str, Any], data: Dataset | None) -> None:
    """With no data, a trial that costs nothing."""
    from ray import tune

    if data is None:
        tune.report({"val_error": config["x"]})
        return
    from benchmarks import textbook

    for metrics in textbook.train(SResNetTrainer().resolve(config, data.info), data, seed=0):
        tune.report(metrics)


def sweep(spec: dict[str, Any], folder: Path, *, tuned: bool) -> dict[str, Any]:
    from mlflow.entities import Metric
    from ray import tune
    from ray.air.integrations.mlflow import MLflowLoggerCallback
    from ray.tune.schedulers import ASHAScheduler
    from ray.tune.search.optuna import OptunaSearch

    points: dict[str, list[Metric]] = defaultdict(list)
    results: list[float] = []
    ends: list[float] = []

    class BatchedLogger(MLflowLoggerCallback):
        def log_trial_result(self, iteration: int, trial: Any, result: dict[str, Any]) -> None:
            stamp, step = int(time.time() * 1000), result["training_iteration"]
            own = [name for name in result if name.endswith(("_error", "_loss"))]
            points[trial.trial_id] += [Metric(name, result[name], stamp, step) for name in own]

        def log_trial_end(self, trial: Any, failed: bool = False) -> None:
            client = self.mlflow_util._get_client()
            client.log_batch(self._trial_runs[trial], points.pop(trial.trial_id, []))
            super().log_trial_end(trial, failed)

    class Clock(tune.Callback):
        def on_trial_result(self, **_: Any) -> None:
            results.append(time.time())

        def on_trial_complete(self, **_: Any) -> None:
            ends.append(time.time())

    def domain(value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        kind = {"uniform": tune.uniform, "log_uniform_values": tune.loguniform}
        return kind[value["distribution"]](value["min"], value["max"])

    store = DataStore(folder)
    data = store.load(store.fetch(spec["dataset"]).fingerprint) if "dataset" in spec else None
    logger = (BatchedLogger if tuned else MLflowLoggerCallback)(
        f"sqlite:///{folder / 'mlflow.db'}", experiment_name="glue"
    )
    logger.setup()  # Makes MLflow's tables, which a warm start would not have to.
    tuner = tune.Tuner(
        tune.with_parameters(train, data=data),
        param_space={name: domain(value) for name, value in spec["parameters"].items()},
        tune_config=tune.TuneConfig(
            metric="val_error",
            mode="min",
            search_alg=OptunaSearch(seed=spec.get("seed", 0))
            if spec["method"] == "bayes"
            else None,
            scheduler=ASHAScheduler() if "early_terminate" in spec else None,
            num_samples=spec["run_cap"],
            max_concurrent_trials=spec.get("max_concurrent"),
            reuse_actors=tuned,
        ),
        run_config=tune.RunConfig(storage_path=str(folder / "tune"), callbacks=[logger, Clock()]),
    )
    began = time.time()
    if errors := tuner.fit().errors:
        raise errors[0]
    return {
        "fit": time.time() - began,
        "first_epoch": results[0] - began,
        "epochs": len(results),
        "ends": ends,
    }


def main() -> None:
    kind, spec, folder, cores = sys.argv[1:]
    # Before Ray and MLflow are imported: left alone, both contact outside addresses.
    os.environ.update(ray_environment(None, single_node=True) | MLFLOW_ENVIRONMENT)
    os.environ.update(head_environment(Path(folder, "home")))
    import ray

    # A short path, since Ray keeps its sockets there.
    with tempfile.TemporaryDirectory(prefix="glue-", ignore_cleanup_errors=True) as scratch:
        ray.init("local", num_cpus=int(cores), include_dashboard=False, _temp_dir=scratch)
        try:
            timings = sweep(json.loads(Path(spec).read_text()), Path(folder), tuned=kind == "tuned")
        finally:
            ray.shutdown()
    Path(folder, "timings.json").write_text(json.dumps(timings))


if __name__ == "__main__":
    main()
