"""A plug-in trainer that costs no CPU, for tests of everything around training.

Each value depends on all the epochs before it, so a wrong resume shows in the numbers.
"""

import ctypes
import json
import os
import random
import signal
import time
from pathlib import Path

import numpy as np

from depthsweep.trainers.interface import Parameter, Trainer, Training

FAULTS = ("none", "raise", "nan", "memory", "crowded", "die", "hang", "silent", "gil", "assert")
UNSEEDED = np.random.random()


class ToyTrainer(Trainer):
    parameters = (
        Parameter(name="x", kind="float", default=0.0),
        Parameter(name="epochs", kind="int", default=3, low=1),
        Parameter(name="sleep", kind="float", default=0.0, low=0),
        Parameter(name="fault", kind="choice", default="none", choices=FAULTS),
        Parameter(name="ballast", kind="int", default=0, low=0),
    )
    metrics = ("val_error",)

    def start(self, params, context):
        return ToyTraining(params, context)


class PackedToyTrainer(ToyTrainer):
    packs_trials = True


class ToyTraining(Training):
    def __init__(self, params, context):
        self.params = params
        self.seeds, self.gpus = context.seeds, context.gpus
        self.epoch = 0
        self.broken = context.scratch and context.scratch.parent / "cuda-is-broken"
        self.walk = [0.0 for _ in self.seeds]

    def train_epoch(self):
        time.sleep(self.params["sleep"])
        self.epoch += 1
        x, fault = self.params["x"], self.params["fault"]
        self.walk = [
            0.5 * walk + random.Random(f"{seed} {x} {self.epoch}").gauss(0, 0.01)
            for seed, walk in zip(self.seeds, self.walk, strict=True)
        ]
        values = [(x - 0.3) ** 2 + 1 / self.epoch + walk for walk in self.walk]
        if self.gpus:
            self.use_gpu(asserts=fault == "assert" and self.epoch == 2)
        if self.epoch == 2:
            misbehave("memory" if fault == "crowded" and self.gpus < 1 else fault, values)
        return {"other" if fault == "silent" else "val_error": values}

    def use_gpu(self, asserts):
        """As with CUDA, a fatal error meets every later call in the same worker."""
        if asserts:
            self.broken.touch()
        if self.broken.exists():
            raise RuntimeError("CUDA error: device-side assert triggered")
        if folder := os.environ.get("FAKE_GPUS"):
            for gpu in os.environ["CUDA_VISIBLE_DEVICES"].split(","):
                if (state := Path(folder, gpu)).exists() and state.read_text() == "gone":
                    raise RuntimeError("CUDA error: unspecified launch failure")

    def finish(self):
        return {"test_error": [self.params["x"] + walk for walk in self.walk]}

    def save(self, folder):
        (folder / "state.json").write_text(json.dumps([self.epoch, self.walk]))
        (folder / "ballast").write_bytes(bytes(self.params["ballast"]))

    def restore(self, folder):
        self.epoch, self.walk = json.loads((folder / "state.json").read_text())

    def export(self, folder, replicate):
        (folder / "walk.txt").write_text(str(self.walk[replicate]))

    def details(self):
        return {
            "pid": os.getpid(),
            "gpus": self.gpus,
            "visible_gpus": os.environ.get("CUDA_VISIBLE_DEVICES"),
            "threads": os.environ.get("OMP_NUM_THREADS"),
            "unseeded": UNSEEDED,
        }


def misbehave(fault, values):
    mended = os.environ.get("TOY_MENDED")
    if mended and Path(mended).exists():
        return
    if fault == "raise":
        raise ValueError("the toy broke")
    if fault == "nan":
        values[-1] = float("nan")
    if fault == "memory":
        bytearray(2**60)
    if fault == "die":
        os.kill(os.getpid(), signal.SIGKILL)
    if fault == "hang":
        time.sleep(3600)
    if fault == "gil":
        ctypes.PyDLL(None).sleep(3600)  # A C call that lets no other thread run.
