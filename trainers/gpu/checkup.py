"""Puts each GPU to work, in a process of its own, since a CUDA error can leave one unusable."""

import multiprocessing
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from os import environ
from typing import Literal

import numpy as np
import torch

from depthsweep.trainers.data.dataset import DataInfo, Dataset, Split
from depthsweep.trainers.error_text import first_line
from depthsweep.trainers.gpu.builds import why_too_old, why_torch_cannot_start_cuda
from depthsweep.trainers.interface import Context, Training
from depthsweep.trainers.loop import devices
from depthsweep.trainers.sresnet import SResNetTrainer

Result = tuple[str, Literal["ok", "error"], str]
"""What was checked, how it went, and what was found."""

_SEEDS, _TIMED_EPOCHS = 8, 3


class Unfit(Exception):
    pass


def check_gpus() -> Iterator[Result]:
    if not torch.cuda.is_available():
        no_gpu = f"the driver shows torch {torch.__version__} no GPU"
        yield "GPUs", "error", why_torch_cannot_start_cuda() or no_gpu
        return
    count = torch.cuda.device_count()
    visible = environ.get("CUDA_VISIBLE_DEVICES")
    for gpu in (visible.split(",") if visible else list(map(str, range(count))))[:count]:
        spawn = multiprocessing.get_context("spawn")
        with ProcessPoolExecutor(1, spawn, _choose, (gpu,)) as process:
            for name, check in _CHECKS.items():
                try:
                    yield f"GPU {gpu}{name}", "ok", process.submit(check).result()
                except (Unfit, RuntimeError, MemoryError) as error:
                    yield f"GPU {gpu}{name}", "error", first_line(error)
                    break


def _choose(gpu: str) -> None:
    environ["CUDA_VISIBLE_DEVICES"] = gpu
    devices.use_all_queues()


def _identify() -> str:
    found = torch.cuda.get_device_properties(0)
    if why := why_too_old((found.major, found.minor), torch.cuda.get_arch_list()):
        raise Unfit(f"{found.name} is {why}")
    return (
        f"{found.name}, {found.total_memory / 2**30:.0f} GiB, compute capability {found.major}."
        f"{found.minor}; CUDA {torch.version.cuda}, cuDNN {torch.backends.cudnn.version()}"
    )


def _kernel() -> str:
    matrix = torch.randint(-8, 8, (512, 512)).float()  # Small integers leave no rounding.
    if not torch.equal((matrix.cuda() @ matrix.cuda()).cpu(), matrix @ matrix):
        raise Unfit("a matrix product differs from the CPU's")
    return "a matrix product equals the CPU's"


def _graph() -> str:
    with closing(_start(seeds=1, images=640)) as training:
        training.train_epoch()
        if (execution := training.details()["execution"]) != "CUDA graph":
            raise Unfit(f"training is {execution}")
    return "captured training agrees with eager training"


def _speed() -> str:
    with closing(_start(seeds=_SEEDS, images=7291)) as training:
        training.train_epoch()
        began = time.perf_counter()
        for _ in range(_TIMED_EPOCHS):
            training.train_epoch()
        rate = _SEEDS * _TIMED_EPOCHS / (time.perf_counter() - began)
    return f"{rate:.3g} replicate-epochs a second (depth 54, {_SEEDS} seeds, the size of USPS)"


def _start(seeds: int, images: int) -> Training:
    pixels = np.random.default_rng(0).integers(0, 256, (images, 1, 16, 16), dtype=np.uint8)
    split = Split(images=pixels, labels=np.arange(images) % 10)
    sizes = {"train": images, "test": images}
    info = DataInfo(
        name="noise", shape=[1, 16, 16], classes=list("0123456789"), sizes=sizes, fingerprint=None
    )
    trainer, data = SResNetTrainer(), Dataset(info=info, train=split, test=split)
    context = Context(seeds=tuple(range(seeds)), data=data, gpus=1, log=lambda line: None)
    return trainer.start(trainer.resolve({"depth": 54}, info), context)


_CHECKS: dict[str, Callable[[], str]] = {
    "": _identify,
    " kernel": _kernel,
    " graph": _graph,
    " speed": _speed,
}
