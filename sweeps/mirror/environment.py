"""The settings under which MLflow stays small and contacts nothing. Imports no MLflow."""

MLFLOW_ENVIRONMENT = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "DO_NOT_TRACK": "true",
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",  # It costs a request for each run.
    # MLflow's own retries last minutes and can make a run twice. The mirror has its cursor.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "60",
}

NO_DATABRICKS = (
    "Databricks is not supported, since it has rules of its own for experiments and artifacts; "
    "name an MLflow server, or leave this unset for the service's own"
)
