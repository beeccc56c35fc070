"""Whether the installed build of torch fits this machine's driver and GPUs, and which one would.

Under a driver that is too old, NVML and Ray still count the GPUs, and torch only finds none.
"""

import ctypes
import re
import subprocess
import sys
from collections.abc import Sequence

Version = tuple[int, int]

_FIRST_DRIVER = {12: 525, 13: 580}
"""For each major version of CUDA. A driver runs the builds for every minor version of its own."""
_OLDER_BUILD, _OLDER_CUDA = "cu126", 12
_OLDER_BUILD_CAPABILITIES = (5, 0), (9, 0)
_USE_OLDER_BUILD = (
    f"install torch's {_OLDER_BUILD} build, as pytorch.org/get-started shows. Under Compose, put "
    f"DEPTHSWEEP_TORCH_BUILD={_OLDER_BUILD} in .env and run `docker compose up --build`"
)
_PATIENCE_SECONDS = 120
_CAPABILITY_MAJOR, _CAPABILITY_MINOR = 75, 76  # From cuda.h


def why_driver_too_old(driver: Version, built_for: str, capability: Version | None) -> str | None:
    """`driver` is the newest CUDA that the driver supports, and `built_for` is torch's CUDA."""
    needed = int(built_for.partition(".")[0])
    if driver[0] >= needed:
        return None
    advice = "Update the driver"
    if needed in _FIRST_DRIVER:
        advice += f" to {_FIRST_DRIVER[needed]} or later"
    if driver[0] >= _OLDER_CUDA and (capability is None or _older_build_runs_on(capability)):
        advice += f", or {_USE_OLDER_BUILD}"
    return (
        f"NVIDIA's driver is too old: it supports CUDA {_dotted(driver)}, and this torch is built "
        f"for CUDA {built_for}. {advice}"
    )


def why_too_old(capability: Version, architectures: Sequence[str]) -> str | None:
    """Of a GPU. `architectures` are those that torch was built for, such as `sm_75`."""
    built = (re.fullmatch(r"(?:sm|compute)_(\d+)(\d)[a-z]?", name) for name in architectures)
    oldest = min(((int(found[1]), int(found[2])) for found in built if found), default=capability)
    if capability >= oldest:
        return None
    advice = (
        _USE_OLDER_BUILD
        if _older_build_runs_on(capability)
        else "no build of a supported torch runs on it, so set DEPTHSWEEP_GPUS=0"
    )
    has, needs = _dotted(capability), _dotted(oldest)
    return f"too old: it has compute capability {has}, and this torch needs {needs}; {advice}"


def why_torch_cannot_start_cuda() -> str | None:
    """For a torch that finds no GPU: None unless its build is the cause."""
    import torch

    if not torch.version.cuda:
        advice = "Install a CUDA build, or set DEPTHSWEEP_GPUS=0 to train on the CPU"
        return f"torch {torch.__version__} is a CPU build. {advice}"
    driver = _driver_version()
    return why_driver_too_old(driver, torch.version.cuda, _capability()) if driver else None


def why_torch_is_unfit() -> str | None:
    """Why this build of torch cannot train on the visible GPUs. This starts CUDA."""
    import torch

    if not torch.cuda.is_available():
        return why_torch_cannot_start_cuda()
    for gpu in range(torch.cuda.device_count()):
        if why := why_too_old(torch.cuda.get_device_capability(gpu), torch.cuda.get_arch_list()):
            return f"{torch.cuda.get_device_name(gpu)} is {why}"
    return None


def ask_in_new_process() -> str | None:
    """As `why_torch_is_unfit`, without importing torch here. None on a machine with no GPU."""
    if not _driver_version():
        return None
    try:
        command = [sys.executable, "-P", "-m", __name__]
        done = subprocess.run(command, capture_output=True, text=True, timeout=_PATIENCE_SECONDS)
    except subprocess.TimeoutExpired:
        return None  # The probe before a GPU's first job reports a driver that hangs.
    return done.stdout.strip() or None


def _older_build_runs_on(capability: Version) -> bool:
    oldest, newest = _OLDER_BUILD_CAPABILITIES
    return oldest <= capability <= newest


def _dotted(version: Version) -> str:
    return f"{version[0]}.{version[1]}"


def _driver_version() -> Version | None:
    number = ctypes.c_int()
    try:
        status = ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(number))
    except OSError:
        return None
    return None if status else (number.value // 1000, number.value % 1000 // 10)


def _capability() -> Version | None:
    """Of the first GPU, from the driver, which answers even when it is too old for torch."""
    cuda = ctypes.CDLL("libcuda.so.1")
    device, major, minor = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
    status = (
        cuda.cuInit(0)
        or cuda.cuDeviceGet(ctypes.byref(device), 0)
        or cuda.cuDeviceGetAttribute(ctypes.byref(major), _CAPABILITY_MAJOR, device)
        or cuda.cuDeviceGetAttribute(ctypes.byref(minor), _CAPABILITY_MINOR, device)
    )
    return None if status else (major.value, minor.value)


if __name__ == "__main__" and _capability():
    print(why_torch_is_unfit() or "")
