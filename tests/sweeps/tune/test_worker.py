from unittest.mock import Mock

import pytest
from ray.exceptions import AuthenticationError, GetTimeoutError, RpcError

from depthsweep.sweeps.driver.messages import Signal
from depthsweep.sweeps.tune import worker


@pytest.mark.parametrize("kind", [AuthenticationError, GetTimeoutError, RpcError])
def test_a_head_that_cannot_be_asked_for_signals_does_not_fail_the_trial(monkeypatch, kind):
    answers = Mock(side_effect=[b'{"3": "stop"}', b'{"3": "stop"}', kind("the head restarted")])
    monkeypatch.setattr(worker.internal_kv, "_internal_kv_get", answers)
    assert [worker.read_signal("key", number) for number in (3, 4, 3)] == [Signal.STOP, None, None]
