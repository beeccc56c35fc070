import sys
from unittest.mock import Mock

import pytest
from ray.exceptions import AuthenticationError, GetTimeoutError, RpcError

from depthsweep.sweeps.domain.jobs import Report
from depthsweep.sweeps.domain.states import TrialState as State
from depthsweep.sweeps.driver.messages import Signal
from depthsweep.sweeps.tune import signals, worker
from tests.support.stack import toy_spec


@pytest.mark.parametrize("kind", [AuthenticationError, GetTimeoutError, RpcError, ValueError])
def test_a_head_that_cannot_be_asked_for_signals_does_not_fail_the_trial(monkeypatch, kind):
    monkeypatch.setattr(signals, "_READ_SECONDS", 0)
    monkeypatch.setattr(signals.ray, "get_actor", Mock())
    monkeypatch.setattr(signals.ray, "get", Mock(side_effect=[Signal.STOP, kind("it restarted")]))
    read = signals.Receiver(ticket=3)
    assert [read(), read()] == [Signal.STOP, None]


@pytest.mark.parametrize(
    "report",
    [Report(state=State.FAILED, reason="no such file"), Report(state=State.PENDING, fault="gone")],
)
def test_a_trial_is_not_blamed_when_its_node_takes_its_files(report, play, monkeypatch):
    monkeypatch.setattr(worker.os, "_exit", sys.exit)
    one = play(toy_spec(), slots=1).turns(1).trials[0].worker
    one._runners = {7: Mock(step=lambda: report)}
    assert one.step()["step"].reports == {7: report}
    one._at_exit.close()
    one._scratch.mkdir()  # As the job does when it next saves.
    with pytest.raises(SystemExit):
        one.step()
