from pathlib import Path

import torch


def test_torch_still_has_the_call_that_frees_cublas_workspaces():
    # A build without CUDA lacks the call, but has the same type stubs.
    stubs = Path(torch.__file__).with_name("_C") / "__init__.pyi"
    assert "def _cuda_clearCublasWorkspaces()" in stubs.read_text()
