import pytest

from depthsweep.trainers.gpu.checkup import check_gpus, why_too_old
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


def test_with_no_gpu_the_checkup_says_why(monkeypatch):
    monkeypatch.setattr("torch.cuda.device_count", lambda: 0)
    ((_, level, message),) = check_gpus()
    assert level == "error" and "finds no GPU" in message
