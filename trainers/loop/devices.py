"""The hardware that a trial was granted: choosing it, setting it up, and handing it back."""

import gc
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

import torch

from depthsweep.trainers.gpu.builds import why_torch_cannot_start_cuda
from depthsweep.trainers.interface import Context
from depthsweep.trainers.loop.heap import keeping_freed_memory
from depthsweep.trainers.loop.randomness import EXCLUSIVE
from depthsweep.trainers.packing import LANES_PER_GPU

_STREAMS = 32
"""How many distinct ones torch has for a GPU, and the most hardware queues that CUDA gives."""

_trials: list[object] = []
"""One entry for each trial that uses the process's settings."""
_undo = ExitStack()


def use_all_queues() -> None:
    """Call this before CUDA starts. By default, all streams share 8 hardware queues."""
    os.environ.setdefault("CUDA_DEVICE_MAX_CONNECTIONS", str(_STREAMS))


def granted(context: Context) -> list[torch.device]:
    if context.gpus <= 0:
        return [torch.device("cpu")]
    use_all_queues()
    if not torch.cuda.is_available():
        cause = why_torch_cannot_start_cuda() or "the driver shows it none"
        raise RuntimeError(f"the trial was granted a GPU, but torch finds no CUDA device: {cause}")
    gpus = min(max(1, int(context.gpus)), torch.cuda.device_count(), len(context.seeds))
    return [torch.device("cuda", index) for index in range(gpus)]


def lane_limit(devices: list[torch.device]) -> int:
    """A CPU gains nothing from taking turns between replicates, and would lose its cache."""
    return LANES_PER_GPU * len(devices) if devices[0].type == "cuda" else 1


def keeps_lanes(device: torch.device) -> bool:
    """For later trials. On a CPU a new lane costs little."""
    return device.type == "cuda"


def describe(devices: list[torch.device]) -> str:
    if devices[0].type == "cpu":
        return "cpu"
    return f"cuda ({', '.join(torch.cuda.get_device_name(device) for device in devices)})"


@contextmanager
def configured(devices: list[torch.device], threads: int) -> Iterator[None]:
    """The first of a process's trials sets it up, and the last to leave undoes that."""
    with EXCLUSIVE:
        if not _trials:
            _set_up(devices[0], threads)
        _trials.append(None)
    try:
        yield
    finally:
        with EXCLUSIVE:
            _trials.pop()
            if not _trials:
                _undo.close()


def is_idle() -> bool:
    return not _trials


def _set_up(device: torch.device, threads: int) -> None:
    _undo.callback(torch.set_num_threads, torch.get_num_threads())
    torch.set_num_threads(threads)
    if device.type == "cpu":
        _undo.enter_context(keeping_freed_memory())
        return
    for backend, name, value in (
        (torch.backends.cuda.matmul, "allow_tf32", True),  # Convolutions use TF32 by default.
        # A choice of kernels by timing would make a trial's numbers depend on its neighbours.
        (torch.backends.cudnn, "benchmark", False),
        (torch.backends.cudnn, "deterministic", True),
    ):
        _undo.callback(setattr, backend, name, getattr(backend, name))
        setattr(backend, name, value)


@cache
def _free_streams(device: torch.device) -> list[torch.cuda.Stream]:
    return [torch.cuda.Stream(device) for _ in range(_STREAMS)]


def has_free_stream(device: torch.device) -> bool:
    return device.type != "cuda" or bool(_free_streams(device))


def take_stream(device: torch.device) -> torch.cuda.Stream | None:
    """One that no other lane has. torch hands its own out in turn, whether in use or not."""
    with EXCLUSIVE:
        return _free_streams(device).pop() if device.type == "cuda" else None


def return_stream(stream: torch.cuda.Stream | None) -> None:
    if stream is not None:
        _free_streams(stream.device).append(stream)


def is_crowded(device: torch.device) -> bool:
    """Whether half of its memory is taken. Short of memory, cuDNN would pick other kernels."""
    if device.type != "cuda":
        return False
    free, total = torch.cuda.mem_get_info(device)
    return free < total / 2


def release(devices: list[torch.device]) -> None:
    """Return freed memory to the GPUs. That of a graph is not otherwise used again."""
    if devices[0].type == "cuda":
        with EXCLUSIVE:
            torch.cuda.empty_cache()


def release_all() -> None:
    """Only when the process has no lane."""
    gc.collect()
    # Each stream keeps a cuBLAS workspace, which its graphs point to. No public call frees it.
    getattr(torch._C, "_cuda_clearCublasWorkspaces", lambda: None)()
    torch.cuda.empty_cache()
