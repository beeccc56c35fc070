"""Asks NVIDIA's management library how busy some GPUs are. That opens no CUDA context."""

import ctypes
import os
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

_NAME_BYTES = 96


class GpuUse(NamedTuple):
    """Of whole GPUs, whoever uses them: in a container, NVML cannot name their processes."""

    percent: float
    """The share of the last moment in which a kernel ran, as a mean over the GPUs."""
    memory_bytes: int


class _NvmlError(Exception):
    pass


def gpu_use(gpus: Sequence[str]) -> GpuUse | None:
    """`gpus` are as in CUDA_VISIBLE_DEVICES. None if the driver does not tell, as under MIG."""
    if not gpus:
        return None
    try:
        each = [_use_of(_handle(gpu)) for gpu in dict.fromkeys(gpus)]
    except _NvmlError:
        return None
    return GpuUse(sum(use.percent for use in each) / len(each), sum(u.memory_bytes for u in each))


def _use_of(handle: ctypes.c_void_p) -> GpuUse:
    rates, memory = (ctypes.c_uint * 2)(), (ctypes.c_ulonglong * 3)()
    _call("nvmlDeviceGetUtilizationRates", handle, rates)
    _call("nvmlDeviceGetMemoryInfo", handle, memory)
    (kernels, _), (_, _, used) = rates, memory
    return GpuUse(kernels, used)


@cache
def _handle(gpu: str) -> ctypes.c_void_p:
    if not gpu.isdigit():
        _call("nvmlDeviceGetHandleByUUID", gpu.encode(), ctypes.byref(handle := ctypes.c_void_p()))
        return handle
    if not _counts_as_cuda_does():
        raise _NvmlError("CUDA may mean another GPU by that number")
    return _handle_at(int(gpu))


def _handle_at(index: int) -> ctypes.c_void_p:
    _call("nvmlDeviceGetHandleByIndex_v2", index, ctypes.byref(handle := ctypes.c_void_p()))
    return handle


@cache
def _counts_as_cuda_does() -> bool:
    """NVML counts in the order of the bus. CUDA puts the fastest first, unless told otherwise."""
    if os.environ.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID":
        return True
    _call("nvmlDeviceGetCount_v2", ctypes.byref(count := ctypes.c_uint()))
    models = set()
    for index in range(count.value):
        name = ctypes.create_string_buffer(_NAME_BYTES)
        _call("nvmlDeviceGetName", _handle_at(index), name, _NAME_BYTES)
        models.add(name.value)
    return len(models) == 1


def _call(name: str, *arguments: object) -> None:
    function = getattr(_library(), name, None)
    if function is None or function(*arguments):
        raise _NvmlError(name)


@cache
def _library() -> ctypes.CDLL | None:
    try:
        library = ctypes.CDLL("libnvidia-ml.so.1")
    except OSError:
        return None
    return None if library.nvmlInit_v2() else library
