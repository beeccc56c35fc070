"""The best trial's kept model, as an MLflow model. Writing one never loads it, nor torch."""

import shutil
import warnings
from importlib.metadata import version
from pathlib import Path
from typing import Any

from depthsweep import __version__
from depthsweep.sweeps.domain.records import Trial
from depthsweep.sweeps.mirror import entries
from depthsweep.sweeps.mirror.tracking import LoggedModel, Tracking
from depthsweep.sweeps.storage.files import Storage
from depthsweep.trainers.data.errors import DataError
from depthsweep.trainers.model import files

_LOADER = "depthsweep.trainers.model.pyfunc"


def log_model(
    tracking: Tracking, storage: Storage, experiment: str, summary: str, trial: Trial, scratch: Path
) -> str | None:
    """Returns the model's URI; None if the trial has no model, or one in a plug-in's own form.

    `scratch` is always the same folder for a sweep, so that a killed attempt's files are cleared.
    """
    shutil.rmtree(scratch, ignore_errors=True)
    if trial.model is None:
        return None
    replicate = trial.details.get("model_replicate", 0)
    key = f"trial-{trial.number}-replicate-{replicate}"
    found = tracking.newest_model(experiment, summary, key)
    if found and found.ready:
        return found.uri
    kept, saved = scratch / "model", scratch / "saved"
    try:
        if not storage.read_folder(trial.model, kept):
            raise DataError(f"the model of trial {trial.number} is missing or damaged")
        if not files.is_kept_model(kept):
            return None
        config = files.read_config(kept)
        # Of this one replicate, where the trial's run has the mean of all.
        facts = {name: v[replicate] for name, v in trial.metrics.items() if replicate < len(v)}
        facts |= {"trial": trial.number, "replicate": replicate, "seed": trial.seeds[replicate]}
        params, tags = entries.as_text(trial.params), entries.as_text(facts)
        model = found or tracking.create_model(experiment, summary, key, params, tags)
        _save(kept, saved, config, facts, model)
        tracking.finish_model(model, saved)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    return model.uri


def _save(
    kept: Path, path: Path, config: dict[str, Any], facts: dict[str, Any], model: LoggedModel
) -> None:
    import numpy as np
    from mlflow import pyfunc
    from mlflow.models import Model, ModelSignature
    from mlflow.types import Schema, TensorSpec

    images = TensorSpec(np.dtype(np.float32), (-1, *config["shape"]))
    logits = TensorSpec(np.dtype(np.float32), (-1, len(config["classes"])))
    about = {name: config[name] for name in ("classes", "preprocessing", "dataset")}
    # With an example, MLflow would load the model to try it.
    warnings.filterwarnings("ignore", ".*An input example was not provided")
    pyfunc.save_model(
        str(path),
        loader_module=_LOADER,
        data_path=str(kept),
        mlflow_model=Model(run_id=model.run_id, model_id=model.id, model_uuid=model.id),
        signature=ModelSignature(Schema([images]), Schema([logits])),
        metadata=facts | about | {"depthsweep_version": __version__},
        # Given, or MLflow would load the model to infer them. Without depthsweep itself, since pip
        # would take whichever package has that name on an index.
        pip_requirements=[
            f"{name}=={version(name).partition('+')[0]}"
            for name in ("mlflow", "numpy", "safetensors", "torch")
        ],
    )
