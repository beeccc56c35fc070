"""Existing runs, sent to a service, and read again from its MLflow server."""

from pathlib import Path

EXAMPLE = Path(__file__).parents[2] / "examples/import/runs.csv"


def test_imported_runs_reach_mlflow_and_can_be_imported_from_there(service):
    first = service.mirrored(service.client.import_runs(EXAMPLE, "val_acc").id)
    assert "batch_size and warmup changed together" in str(service.client.finding(first.id))
    experiment = first.mlflow_url.partition("/experiments/")[2].partition("/")[0]
    again = service.client.import_runs(service.mlflow_url, "val_acc", part=experiment)
    assert (again.counts, again.best.params) == (first.counts, first.best.params)
