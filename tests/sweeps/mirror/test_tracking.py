"""Any sweep's name will do for an experiment."""

import pytest

from depthsweep.sweeps.mirror.tracking import Tracking


@pytest.mark.parametrize("name", ["last night's run", "'a' and 'b'", 'a "b" `c` 5% \\', "a; (b\n"])
def test_a_store_of_files_takes_any_name(name, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    tracking = Tracking((tmp_path / "mlruns").as_uri(), None)
    experiment = tracking.experiment("abc123", name)
    assert tracking.find_experiment("abc123") == (experiment, False)
