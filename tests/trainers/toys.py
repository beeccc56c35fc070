"""Tiny data and tiny trials, for tests that need only torch."""

from contextlib import contextmanager
from functools import partial

import numpy as np
import torch
from torch import nn

from depthsweep.trainers.classifier import ClassifierTrainer
from depthsweep.trainers.data.dataset import DataInfo, Dataset, Split
from depthsweep.trainers.interface import Context, Parameter
from depthsweep.trainers.packing import Pack
from depthsweep.trainers.sresnet import SResNetTrainer

TINY = {"depth": 8, "width": 4, "fc_units": 16, "batch_size": 16, "epochs": 3, "lr": 0.01}


def toy_data(shape=(1, 6, 6), train=60, floats=False, fingerprint=None):
    """Three noisy patterns, read-only as in a worker's shared memory."""
    random = np.random.default_rng(0)
    patterns = random.random((3, *shape))

    def split(count):
        labels = np.arange(count) % 3
        images = 0.5 * patterns[labels] + 0.5 * random.random((count, *shape))
        images = images.astype(np.float32) if floats else (255 * images).astype(np.uint8)
        images.flags.writeable = labels.flags.writeable = False
        return Split(images=images, labels=labels)

    info = DataInfo(
        name="toy",
        shape=list(shape),
        classes=["ant", "bee", "cat"],
        sizes={"train": train, "test": 45},
        fingerprint=fingerprint,
    )
    return Dataset(info=info, train=split(train), test=split(45))


class Perceptron(ClassifierTrainer):
    """A plug-in with dropout, a lazy layer, a frozen weight and a buffer outside `state_dict`."""

    name = "perceptron"
    network_parameters = (Parameter(name="units", kind="int", default=12, low=1),)

    def build(self, params, data):
        units = params["units"]
        network = nn.Sequential(
            nn.Flatten(),
            nn.LazyLinear(units),
            RandomScale(units),
            nn.Dropout(0.2),
            nn.Linear(units, len(data.classes)),
        )
        network[-1].bias.requires_grad_(False)
        return network


class RandomScale(nn.Module):
    def __init__(self, units):
        super().__init__()
        self.register_buffer("scale", torch.rand(units) + 0.5, persistent=False)

    def forward(self, x):
        return x.relu() * self.scale


@contextmanager
def started(seeds=(0,), *, trainer=None, data=None, context=None, **params):
    data = data or toy_data()
    params = ({"epochs": 3, "batch_size": 16} if trainer else TINY) | params
    trainer = trainer or SResNetTrainer()
    granted = Context(seeds=seeds, data=data, **context or {})
    training = trainer.start(trainer.resolve(params, data.info), granted)
    try:
        yield training
    finally:
        training.close()


def to_the_end(training):
    """Each remaining epoch's metrics, then the final ones."""
    return [*iter(training.train_epoch, None), training.finish()]


def history(*args, **options):
    with started(*args, **options) as training:
        return to_the_end(training)


def replicate(epochs, number):
    return [{name: [values[number]] for name, values in epoch.items()} for epoch in epochs]


def packed(trials, at_once, **shared):
    """The trials' histories, from one pack that is refilled as they end."""
    pack, histories, waiting = Pack(), [[] for _ in trials], list(enumerate(trials))

    def steps(trial):
        with started(**shared | trial) as training:
            yield from iter(training.train_epoch, None)
            yield training.finish()

    while waiting or len(pack):
        while waiting and len(pack) < at_once:
            number, trial = waiting.pop(0)
            pack.add(number, partial(next, steps(trial), None))
        for number, metrics in pack.advance().items():
            if metrics is None:
                pack.remove(number)
            else:
                histories[number].append(metrics)
    pack.close()
    return histories
