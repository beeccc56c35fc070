"""A sweep that began before its trainer reported a calibrated loss keeps to the plain one."""

import pytest

from depthsweep.sweeps.domain.jobs import JobId, Report
from depthsweep.sweeps.domain.states import TrialState
from depthsweep.sweeps.ledger import leases
from depthsweep.sweeps.ledger.driver_writer import DriverWriter
from depthsweep.trainers.interface import CALIBRATED_LOSS
from tests.sweeps.driver.test_best_epoch import OnToyData
from tests.sweeps.spec.planning import install


@pytest.mark.parametrize(("first", "winner"), [({}, 0), ({CALIBRATED_LOSS: [0.1]}, 1)])
def test_a_resumed_sweeps_equal_errors_are_ordered_by_one_loss(rig, monkeypatch, first, winner):
    install(monkeypatch, perceptron=OnToyData())
    sweep_id = rig.submit({"trainer": "perceptron", "parameters": {"epochs": [1, 2]}})
    lease = leases.acquire(rig.db, leases.driver(sweep_id), 1)
    results = {1: {"val_loss": [0.2]} | first, 2: {"val_loss": [0.3], CALIBRATED_LOSS: [0.05]}}
    for epochs, losses in results.items():
        writer = DriverWriter(rig.db, sweep_id, lease)
        writer.begin()
        job = JobId(writer.add_trial({"epochs": epochs}, {}, [0], one_job=True).number, 0)
        writer.running(job)
        metrics = {"val_error": [1.0]} | losses
        writer.record(job, Report(epoch=1, metrics=metrics, state=TrialState.COMPLETE))
    sweep, trials = rig.sweep(sweep_id), rig.trials(sweep_id)
    assert trials[0].metrics.keys() == trials[1].metrics.keys()
    assert sweep.best.number == winner
