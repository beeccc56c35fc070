import pytest

from depthsweep.sweeps.mirror.environment import MLFLOW_ENVIRONMENT
from tests.support.stack import free_port


def test_the_cause_of_a_failure_holds_no_password(monkeypatch):
    for name, value in MLFLOW_ENVIRONMENT.items():
        monkeypatch.setenv(name, value)
    from depthsweep.sweeps.mirror.process import describe
    from depthsweep.sweeps.mirror.tracking import Tracking

    tracking = Tracking(f"http://me:hunter2@127.0.0.1:{free_port()}", None)
    with pytest.raises(Exception, match="hunter2") as failure:
        tracking.find_experiment("sweep")
    assert "127.0.0.1" in describe(failure.value)
    assert "hunter2" not in describe(failure.value)
