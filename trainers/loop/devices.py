"""The hardware that a trial was granted: choosing it, setting it up, and handing it back."""

import gc
from contextlib import ExitStack

import torch

from depthsweep.trainers.interface import Context
from depthsweep.trainers.loop.heap import keeping_freed_memory

STREAMS_PER_GPU = 16


def granted(context: Context) -> list[torch.device]:
    if context.gpus <= 0:
        return [torch.device("cpu")]
    if not torch.cuda.is_available():
        raise RuntimeError(
            f"the trial was granted a GPU, but torch {torch.__version__} finds no CUDA device; "
            "install a CUDA build of torch, or set `resources: {gpus: 0}`"
        )
    gpus = min(max(1, int(context.gpus)), torch.cuda.device_count(), len(context.seeds))
    return [torch.device("cuda", index) for index in range(gpus)]


def lane_limit(devices: list[torch.device]) -> int:
    """A CPU gains nothing from taking turns between replicates, and would lose its cache."""
    return STREAMS_PER_GPU * len(devices) if devices[0].type == "cuda" else 1


def describe(devices: list[torch.device]) -> str:
    if devices[0].type == "cpu":
        return "cpu"
    return f"cuda ({', '.join(torch.cuda.get_device_name(device) for device in devices)})"


def configure(devices: list[torch.device], threads: int) -> ExitStack:
    """Set the process up for a trial. Closing the result undoes it."""
    undo = ExitStack()
    undo.callback(torch.set_num_threads, torch.get_num_threads())
    torch.set_num_threads(threads)
    if devices[0].type == "cuda":
        matmul = torch.backends.cuda.matmul  # Convolutions use TF32 by default.
        undo.callback(setattr, matmul, "allow_tf32", matmul.allow_tf32)
        matmul.allow_tf32 = True
    else:
        undo.enter_context(keeping_freed_memory())
    return undo


def wait(devices: list[torch.device]) -> None:
    for device in devices:
        if device.type == "cuda":
            torch.cuda.synchronize(device)


def release(devices: list[torch.device]) -> None:
    """Return freed memory to the GPUs, for the other trials that share them."""
    if devices[0].type != "cuda":
        return
    gc.collect()
    # Each stream keeps a cuBLAS workspace, and no public call frees it.
    getattr(torch._C, "_cuda_clearCublasWorkspaces", lambda: None)()
    torch.cuda.empty_cache()
