import os

import pytest

from depthsweep.sweeps.mirror.environment import MLFLOW_ENVIRONMENT
from tests.support.mirror import AtOnce, orders_for


@pytest.fixture(scope="session")
def store(tmp_path_factory):
    from depthsweep.sweeps.mirror.tracking import create_store

    uri = f"sqlite:///{tmp_path_factory.mktemp('store')}/mlflow.db"
    create_store(uri)
    return uri


@pytest.fixture
def make_loop(rig, monkeypatch):
    for name, value in MLFLOW_ENVIRONMENT.items():
        monkeypatch.setenv(name, value)
    from depthsweep.sweeps.mirror.process import SyncLoop

    # Forking pytest is not safe, so the figures are drawn on one core.
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0}, raising=False)
    return lambda uri, threads=None: SyncLoop(orders_for(rig, uri), AtOnce(), threads or AtOnce())


@pytest.fixture
def no_figures(monkeypatch):
    """Leaves the slow drawing out of the result files. They are a finding and nothing else."""
    from depthsweep.sweeps.mirror import result_files

    def draw(db, sweep, folder, manifest):
        manifest.finding = "a finding"

    monkeypatch.setattr(result_files, "_draw", draw)


@pytest.fixture
def one_trial_a_turn(monkeypatch):
    from depthsweep.sweeps.mirror import sync, trial_runs

    monkeypatch.setattr(sync, "TURN_SECONDS", 0)
    monkeypatch.setattr(trial_runs, "BATCH_TRIALS", 1)
