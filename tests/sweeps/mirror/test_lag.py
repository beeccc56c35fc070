"""How far behind MLflow is said to be."""

import time

import pytest
from starlette.testclient import TestClient

from depthsweep.service.api.deps import Service
from depthsweep.service.runtime.app import create_app
from depthsweep.service.supervisor.supervisor import Supervisor
from depthsweep.sweeps.domain.mirror_lag import MirrorLag, behind_since
from depthsweep.sweeps.ledger import outbox
from tests.support.mirror import settle
from tests.support.stack import toy_spec

pytestmark = pytest.mark.usefixtures("no_figures")


@pytest.fixture
def http(rig):
    service = Service(rig.settings, rig.db, Supervisor(rig.settings, rig.db))
    return TestClient(create_app(service), "http://127.0.0.1")


def test_the_lag_runs_from_the_oldest_change_that_mlflow_lacks(rig, make_loop, store):
    sweep_id = rig.submit(toy_spec(x=[0, 1, 2], epochs=50))
    assert behind_since(rig.sweep(sweep_id)) == rig.sweep(sweep_id).created_at
    driver = rig.driver(sweep_id).rounds(2)
    settle(make_loop(store))
    assert outbox.mirror_lag(rig.db) == MirrorLag()
    before = time.time()
    driver.round()
    after = time.time()
    driver.round()
    assert before <= behind_since(rig.sweep(sweep_id)) <= after
    lag = outbox.mirror_lag(rig.db)
    assert (lag.sweeps, lag.trials) == (1, 2)
    assert outbox.mirror_lag(rig.db, "another") == MirrorLag()
    driver.die()


def test_the_lag_of_a_sweep_that_never_rests_stays_short(rig, make_loop, store, one_trial_a_turn):
    sweep_id = rig.submit(toy_spec(x=[0, 1], epochs=50))
    driver, loop = rig.driver(sweep_id).rounds(2), make_loop(store)
    outbox.mark_sweep(rig.db, sweep_id, unmirrored_since=1.0)
    before = time.time()
    for _ in range(2):
        loop.tick(leaving=True)  # Which skips the rest between turns.
        driver.round()
    assert behind_since(rig.sweep(sweep_id)) >= before
    driver.die()


def test_the_api_and_the_pages_show_the_lag_while_no_mirror_runs(rig, http, make_loop, store):
    sweep_id = rig.run(rig.submit(toy_spec(x=[0, 1, 2], epochs=1))).id
    outbox.mark_sweep(rig.db, sweep_id, unmirrored_since=time.time() - 3000)
    pages = "/", f"/ui/sweeps/{sweep_id}"

    lag = http.get("/cluster").json()["mirror_lag"]
    assert lag == {"sweeps": 1, "trials": 3, "seconds": pytest.approx(3000, abs=100)}
    assert http.get(f"/sweeps/{sweep_id}").json()["unmirrored_since"]
    metrics = http.get("/metrics").text
    assert "depthsweep_unmirrored_trials 3.0" in metrics
    assert "depthsweep_mirror_lag_seconds 30" in metrics
    for page in pages:
        assert "min behind, with 3 trials still to copy." in http.get(page).text

    settle(make_loop(store))
    assert http.get("/cluster").json()["mirror_lag"] == {"sweeps": 0, "trials": 0, "seconds": 0}
    assert http.get(f"/sweeps/{sweep_id}").json()["unmirrored_since"] is None
    for page in pages:
        assert "MLflow is " not in http.get(page).text
