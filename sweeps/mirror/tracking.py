"""The few things that we ask of MLflow, each safe to do again after a failure."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import LoggedModelOutput, Metric, Param, RunTag, ViewType
from mlflow.exceptions import MlflowException

from depthsweep.sweeps.mirror import mlflow_internals
from depthsweep.sweeps.mirror.entries import RUN_TAG, SWEEP_TAG, Point

_POINTS_PER_BATCH = 800  # A batch holds 1,000 entries in all, and 100 params and 100 tags.
_MODEL_NAME, _MODEL_TAG = "model", "depthsweep.model"


class LoggedModel(NamedTuple):
    run_id: str
    key: str
    id: str | None
    """None on MLflow 2, where a model is only a folder among its run's artifacts."""
    ready: bool

    @property
    def uri(self) -> str:
        return f"models:/{self.id}" if self.id else f"runs:/{self.run_id}/{_MODEL_NAME}"


def create_store(uri: str) -> None:
    """Make a missing SQLite store, all or nothing. MLflow can never open one that is half made."""
    path = Path(uri.removeprefix("sqlite:///"))
    if uri.startswith("sqlite:///") and not path.exists():
        with FileLock(path.with_suffix(".lock")), TemporaryDirectory(dir=path.parent) as draft:
            MlflowClient(f"sqlite:///{draft}/{path.name}")
            if not path.exists():  # Another service may have been quicker.
                Path(draft, path.name).rename(path)


class Tracking:
    """`artifact_root` is for a store of our own; a server that we are given picks the place."""

    def __init__(self, uri: str, artifact_root: Path | None) -> None:
        self.uri = uri
        self._client = MlflowClient(uri)
        self._artifact_root = artifact_root

    def find_experiment(self, sweep_id: str) -> tuple[str, bool] | None:
        """The id of the sweep's experiment, and whether it is marked as deleted."""
        query = f"tags.`{SWEEP_TAG}` = '{sweep_id}'"
        for found in self._client.search_experiments(ViewType.ALL, filter_string=query):
            return found.experiment_id, found.lifecycle_stage == "deleted"
        return None

    def experiment(self, sweep_id: str, name: str) -> str:
        """The sweep's experiment: found, restored, or made."""
        if found := self.find_experiment(sweep_id):
            if found[1]:
                self._client.restore_experiment(found[0])
            return found[0]
        place = self._artifact_root and (self._artifact_root / sweep_id).as_uri()
        tags = {SWEEP_TAG: sweep_id, "mlflow.experimentKind": "custom_model_development"}
        # A server that keeps its runs in files refuses a name with a plain apostrophe.
        name = name.replace("'", "\N{RIGHT SINGLE QUOTATION MARK}")
        return str(self._client.create_experiment(f"{name[:200]} ({sweep_id})", place, tags))

    def tag_experiment(self, experiment_id: str, key: str, value: str) -> None:
        if self._client.get_experiment(experiment_id).tags.get(key) != value:
            self._client.set_experiment_tag(experiment_id, key, value)

    def experiments_without(self, key: str) -> dict[str, str]:
        """The ids of the sweeps whose experiments lack this tag, by the experiment's id."""
        lacking, query, token = dict[str, str](), f"tags.`{SWEEP_TAG}` LIKE '%'", None
        while True:
            page = self._client.search_experiments(filter_string=query, page_token=token)
            lacking |= {e.experiment_id: e.tags[SWEEP_TAG] for e in page if key not in e.tags}
            if not (token := page.token):
                return lacking

    def delete_experiment(self, sweep_id: str) -> None:
        if found := self.find_experiment(sweep_id):
            place = self._client.get_experiment(found[0]).artifact_location
            mlflow_internals.delete_artifacts(place, self.uri)
            if not found[1]:
                self._client.delete_experiment(found[0])

    def find_run(self, experiment_id: str, key: str) -> str | None:
        query = f"tags.`{RUN_TAG}` = '{key}'"
        for run in self._client.search_runs([experiment_id], query, max_results=1):
            return str(run.info.run_id)
        return None

    def find_runs(self, experiment_id: str, key_prefix: str) -> list[str]:
        query = f"tags.`{RUN_TAG}` LIKE '{key_prefix}%'"
        return [str(run.info.run_id) for run in self._client.search_runs([experiment_id], query)]

    def create_run(self, experiment_id: str, started_at: int, tags: dict[str, str]) -> str:
        """`tags` has the run's `identity_tags`, and may have more."""
        return str(self._client.create_run(experiment_id, started_at, tags).info.run_id)

    def revive_run(self, run_id: str) -> bool:
        """Restore the run if it is marked as deleted. False if it is gone for good."""
        try:
            if self._client.get_run(run_id).info.lifecycle_stage == "deleted":
                self._client.restore_run(run_id)
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            return False
        return True

    def progress_of(self, run_id: str) -> tuple[dict[str, str], dict[str, int]]:
        """The run's tags, and the last step that it has of each metric."""
        data = self._client.get_run(run_id).data
        return data.tags, {metric.key: metric.step for metric in data.to_proto().metrics}

    def delete_run(self, run_id: str) -> None:
        if self.revive_run(run_id):
            self._client.delete_run(run_id)

    def log(
        self,
        run_id: str,
        *,
        points: Sequence[Point] = (),
        params: Mapping[str, str] | None = None,
        tags: Mapping[str, str] | None = None,
    ) -> None:
        metrics = [Metric(*point) for point in points]
        all_params = [Param(*item) for item in (params or {}).items()]
        all_tags = [RunTag(*item) for item in (tags or {}).items()]
        while metrics or all_params or all_tags:
            batch = metrics[:_POINTS_PER_BATCH], all_params[:100], all_tags[:100]
            self._client.log_batch(run_id, *batch, synchronous=True)
            del metrics[:_POINTS_PER_BATCH], all_params[:100], all_tags[:100]

    def replace_tags(self, run_id: str, tags: Mapping[str, str], groups: Sequence[str]) -> None:
        """Set the tags, and remove any others of these groups, such as `best.params.p_s`."""
        self.log(run_id, tags=tags)
        for key in self._client.get_run(run_id).data.tags:
            if key.partition(".")[0] in groups and key not in tags:
                self._client.delete_tag(run_id, key)

    def edit_tag(self, run_id: str, key: str, edit: Callable[[str], str]) -> None:
        before = self._client.get_run(run_id).data.tags.get(key, "")
        if (after := edit(before)) != before:
            self.log(run_id, tags={key: after})

    def set_status(self, run_id: str, status: str, ended_at: int) -> None:
        if ended_at:
            self._client.set_terminated(run_id, status, ended_at)
        else:
            self._client.update_run(run_id, status)

    def upload(self, run_id: str, folder: Path, names: Sequence[str]) -> None:
        for name in names:
            self._client.log_artifact(run_id, str(folder / name), name.rpartition("/")[0] or None)

    def log_text(self, run_id: str, name: str, text: str) -> None:
        self._client.log_text(run_id, text, name)

    def newest_model(self, experiment_id: str, run_id: str, key: str) -> LoggedModel | None:
        """The run's newest model, which `runs:/<run>/model` names, if it is the one with `key`."""
        query = f"name = '{_MODEL_NAME}' AND source_run_id = '{run_id}'"
        order = [{"field_name": "creation_time", "ascending": False}]
        try:
            found = self._client.search_logged_models([experiment_id], query, None, 1, order)
        except MlflowException as error:
            if error.error_code != "ENDPOINT_NOT_FOUND":
                raise
            stored = self._client.get_run(run_id).data.tags.get(_MODEL_TAG)
            return LoggedModel(run_id, key, None, ready=stored == key)
        if found and found[0].tags.get(_MODEL_TAG) == key:
            return LoggedModel(run_id, key, found[0].model_id, found[0].status == "READY")
        return None

    def create_model(
        self,
        experiment_id: str,
        run_id: str,
        key: str,
        params: dict[str, str],
        tags: dict[str, str],
    ) -> LoggedModel:
        tags = tags | {_MODEL_TAG: key}
        made = self._client.create_logged_model(experiment_id, _MODEL_NAME, run_id, tags, params)
        return LoggedModel(run_id, key, made.model_id, ready=False)

    def finish_model(self, model: LoggedModel, folder: Path) -> None:
        run_id, model_id = model.run_id, model.id
        if model_id is None:
            self.log(run_id, tags={_MODEL_TAG: ""})  # Meanwhile the folder may hold parts of two.
            self._client.log_artifacts(run_id, str(folder), _MODEL_NAME)
            self.log(run_id, tags={_MODEL_TAG: model.key})
            return
        self._client.log_model_artifacts(model_id, str(folder))
        outputs = self._client.get_run(run_id).outputs
        if not outputs or all(output.model_id != model_id for output in outputs.model_outputs):
            self._client.log_outputs(run_id, [LoggedModelOutput(model_id, step=0)])
        self._client.finalize_logged_model(model_id, "READY")
