"""Every use of a name that MLflow does not document. A test fails when one of them changes."""

import os
from pathlib import Path
from typing import Any

_ARTIFACT_ROOT = "mlflow-artifacts:/"  # Clients send their files through the server.
_BROWSER_DEFAULTS = """<script>try {
localStorage["mlflow.workflowType_v1"] ??= '"machine_learning"';
localStorage["mlflow.assistant.fab.autoOpenedOnFirstLoad_v1"] ??= "true";
} catch {}</script>"""
"""Otherwise MLflow's own links lead to its mode for generative AI, and a chat fills a quarter of
the page. What a user has chosen stays."""


def server_app(store: str, artifacts: Path) -> Any:
    """The public way, `mlflow server`, imports MLflow in two processes and can take no `Gate`."""
    from mlflow.server import constants, handlers

    os.environ[constants.BACKEND_STORE_URI_ENV_VAR] = store
    os.environ[constants.ARTIFACT_ROOT_ENV_VAR] = _ARTIFACT_ROOT
    os.environ[constants.ARTIFACTS_DESTINATION_ENV_VAR] = str(artifacts)
    os.environ[constants.SERVE_ARTIFACTS_ENV_VAR] = "true"
    handlers.initialize_backend_stores(store, store, _ARTIFACT_ROOT)
    _set_browser_defaults()
    from mlflow.server.fastapi_app import app

    return app


def _set_browser_defaults() -> None:
    """MLflow has no setting for these. They are in the browser's storage, under its address."""
    from mlflow.server import app

    if (index := Path(app.static_folder or "", "index.html")).exists():
        page = index.read_text().replace("</head>", f"{_BROWSER_DEFAULTS}</head>", 1)
        app.view_functions["serve"] = lambda: page


def delete_artifacts(location: str, tracking_uri: str) -> None:
    """The client has no call for this, and `mlflow gc` needs access to the server's database."""
    from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

    get_artifact_repository(location, tracking_uri=tracking_uri).delete_artifacts()


def artifacts_seen_by_server(tracking_uri: str, run: Any) -> list[str]:
    """The client's own listing of a folder would look at this machine's disk."""
    from mlflow.utils.credentials import get_default_host_creds
    from mlflow.utils.rest_utils import http_request_safe

    host, route = get_default_host_creds(tracking_uri), "/api/2.0/mlflow/artifacts/list"
    answer = http_request_safe(host, route, "GET", params={"run_id": run.info.run_id})
    return [entry["path"] for entry in answer.json().get("files", [])]
