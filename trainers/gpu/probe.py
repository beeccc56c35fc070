"""Opens a GPU from a fresh process, so that a failure is the GPU's and no trial's.

It asks the driver itself: importing torch takes seconds, and a script may not use torch at all.
"""

import ctypes
import os
import subprocess
import sys
from typing import NamedTuple

_PATIENCE_SECONDS = 60
_EXCLUSIVE = "exclusive"
# From cuda.h
_COMPUTE_MODE, _EXCLUSIVE_PROCESS = 20, 3
_OUT_OF_MEMORY, _STUB_LIBRARY = 2, 34


class Probed(NamedTuple):
    fault: str | None = None
    cannot_be_shared: bool = False


def probe(gpu: str, *, shared: bool = False) -> Probed:
    """`gpu` is as in CUDA_VISIBLE_DEVICES. A machine with no NVIDIA driver shows no fault."""
    from depthsweep.trainers import clock  # Run as a script, this file cannot import the package.

    def run(seconds: float) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            [sys.executable, "-I", "-S", __file__, *["--shared"] * shared],
            env=os.environ | {"CUDA_VISIBLE_DEVICES": gpu},
            capture_output=True,
            text=True,
            timeout=seconds,
        )

    try:
        done = clock.call_with_timeout(run, _PATIENCE_SECONDS, subprocess.TimeoutExpired)
    except subprocess.TimeoutExpired:
        return Probed(f"the driver gave no answer in {_PATIENCE_SECONDS} s")
    answer = done.stdout.strip()
    return Probed(cannot_be_shared=True) if answer == _EXCLUSIVE else Probed(answer or None)


def _open(shared: bool) -> str:
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return ""
    device, mode, context = ctypes.c_int(), ctypes.c_int(), ctypes.c_void_p()
    status = (
        cuda.cuInit(0)
        or cuda.cuDeviceGet(ctypes.byref(device), 0)
        or cuda.cuDeviceGetAttribute(ctypes.byref(mode), _COMPUTE_MODE, device)
    )
    if shared and mode.value == _EXCLUSIVE_PROCESS:
        return _EXCLUSIVE
    status = status or cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), device)
    if status in (0, _OUT_OF_MEMORY, _STUB_LIBRARY):  # A full GPU is busy, not broken.
        return ""
    text = ctypes.c_char_p()
    cuda.cuGetErrorString(status, ctypes.byref(text))
    return f"CUDA error {status}: {(text.value or b'unknown').decode()}"


if __name__ == "__main__":
    print(_open(shared="--shared" in sys.argv))
