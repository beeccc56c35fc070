import math
import sys
from unittest.mock import Mock

import pytest
from ray.exceptions import AuthenticationError, GetTimeoutError, RpcError

from depthsweep.sweeps.domain.states import TrialState as State
from depthsweep.sweeps.driver.messages import Report, Signal
from depthsweep.sweeps.tune import worker


@pytest.mark.parametrize("kind", [AuthenticationError, GetTimeoutError, RpcError])
def test_a_head_that_cannot_be_asked_for_signals_does_not_fail_the_trial(monkeypatch, kind):
    answers = Mock(side_effect=[b'{"3": "stop"}', b'{"3": "stop"}', kind("the head restarted")])
    monkeypatch.setattr(worker.internal_kv, "_internal_kv_get", answers)
    assert [worker.read_signal("key", number) for number in (3, 4, 3)] == [Signal.STOP, None, None]


@pytest.mark.parametrize(
    "report",
    [Report(state=State.FAILED, reason="no such file"), Report(state=State.PENDING, fault="gone")],
)
def test_a_trial_is_not_blamed_when_its_node_takes_its_files(report, tmp_path, monkeypatch):
    monkeypatch.setattr(worker.os, "_exit", sys.exit)
    one = worker.Worker.__new__(worker.Worker)
    one._scratch, one._runner = tmp_path, Mock(seconds_left=math.inf, step=lambda: report)
    assert one.step() == {"report": report}
    tmp_path.rmdir()
    with pytest.raises(SystemExit):
        one.step()
