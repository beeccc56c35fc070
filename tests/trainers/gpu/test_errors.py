import re

import pytest

from depthsweep.trainers.gpu.builds import why_driver_too_old, why_too_old
from depthsweep.trainers.gpu.checkup import check_gpus
from depthsweep.trainers.gpu.errors import is_cuda_error

CUDA_13 = ["sm_75", "sm_80", "sm_90a", "sm_100", "sm_120", "compute_120"]


@pytest.mark.parametrize(
    ("text", "fatal"),
    [
        ("CUDA error: device-side assert triggered", True),
        ("CUDA error: an illegal memory access was encountered", True),
        ("cuDNN error: CUDNN_STATUS_EXECUTION_FAILED", True),
        ("CUDA unknown error - this may be due to an incorrectly set up environment", True),
        ("CUDA driver initialization failed, you might not have a CUDA gpu.", True),
        ("No CUDA GPUs are available", True),
        ("cudaErrorLaunchFailure: unspecified launch failure", True),
        ("CUDA error: out of memory", False),
        ("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`", False),
        ("Expected all tensors to be on the same device, but found cuda:0 and cpu", False),
    ],
)
def test_errors_that_may_leave_a_process_without_its_gpu(text, fatal):
    assert is_cuda_error(RuntimeError(text)) is fatal


def test_a_gpu_that_is_too_old_is_told_which_build_to_use():
    assert why_too_old((7, 5), CUDA_13) is why_too_old((10, 0), CUDA_13) is None
    assert why_too_old((7, 0), ["sm_50", "sm_90"]) is None
    assert "7.0, and this torch needs 7.5; install torch's cu126" in why_too_old((7, 0), CUDA_13)
    assert "no build" in why_too_old((3, 7), CUDA_13)


@pytest.mark.parametrize(
    ("driver", "built_for", "capability", "advice"),
    [
        ((13, 0), "13.2", (9, 0), None),
        ((13, 1), "12.6", (9, 0), None),
        ((12, 2), "12.6", (8, 6), None),
        ((12, 4), "13.0", (8, 6), "Update the driver to 580 or later, or install torch's cu126"),
        ((12, 8), "13.0", (12, 0), "Update the driver to 580 or later$"),
        ((11, 4), "13.0", (8, 0), "Update the driver to 580 or later$"),
        ((11, 8), "12.6", (7, 0), "Update the driver to 525 or later$"),
    ],
)
def test_an_old_driver_is_offered_only_a_build_that_fits(driver, built_for, capability, advice):
    why = why_driver_too_old(driver, built_for, capability)
    assert re.search(advice, why) if advice else why is None


def test_with_no_gpu_the_checkup_says_why(monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    monkeypatch.setattr("torch.version.cuda", None)
    ((_, level, message),) = check_gpus()
    assert level == "error" and "is a CPU build" in message
