"""The addresses of a sweep's pages in MLflow."""

from depthsweep.sweeps.domain.records import Sweep

TRIALS_VIEW = "trials"
"""The key of the view that the mirror shares with each experiment."""
TRAINING_MODE = "workflowType=machine_learning"
"""Without it, MLflow shows its pages for generative AI, which have no table of runs."""


def summary_page(mlflow_url: str, sweep: Sweep) -> str:
    return f"{_runs(mlflow_url, sweep)}/{sweep.mlflow_run_id}"


def curves_page(mlflow_url: str, sweep: Sweep) -> str:
    """The summary run's first page, unless its picture of the curves is sure to be there."""
    is_copied = sweep.state.ended and sweep.mirrored_revision == sweep.revision
    path = "/artifacts/overview.png" if is_copied and any(sweep.counts.values()) else ""
    return f"{summary_page(mlflow_url, sweep)}{path}?{TRAINING_MODE}"


def trials_page(mlflow_url: str, sweep: Sweep) -> str:
    return f"{_runs(mlflow_url, sweep)}?viewStateShareKey={TRIALS_VIEW}&{TRAINING_MODE}"


def sibling_page(summary_url: str, run_id: str) -> str:
    """The page of another run of the experiment that has this summary run."""
    return f"{summary_url.rpartition('/')[0]}/{run_id}?{TRAINING_MODE}"


def _runs(mlflow_url: str, sweep: Sweep) -> str:
    return f"{mlflow_url}/#/experiments/{sweep.mlflow_experiment_id}/runs"
