"""A node whose torch cannot use its GPU pauses the sweep, and no trial fails."""

from types import SimpleNamespace

import pytest

from depthsweep.sweeps.domain.hardware import Resources
from depthsweep.sweeps.driver.failures import report_of
from tests.trainers.toys import history

JOB = SimpleNamespace(resources=Resources(1, 1), is_script=False, packed=False, may_have_gpu=False)


@pytest.fixture(autouse=True)
def cpu_build(monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    monkeypatch.setattr("torch.version.cuda", None)


def test_a_cpu_build_that_is_granted_a_gpu_is_the_nodes_fault():
    with pytest.raises(RuntimeError) as raised:
        history(context={"gpus": 1})
    report = report_of(raised.value, JOB, "box", None, lambda _: [])
    assert report.state == "pending"
    assert report.fault.startswith("node box: torch ") and "DEPTHSWEEP_GPUS=0" in report.fault


def test_the_cuda_error_of_another_library_is_still_the_trials():
    error = RuntimeError("CUDA_ERROR_ILLEGAL_ADDRESS")
    report = report_of(error, JOB, "box", None, lambda _: [])
    assert report.state == "failed" and report.fault is None
