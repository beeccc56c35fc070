"""Plug-ins that do what a CUDA graph would freeze, or a kept lane would carry over."""

import random

import numpy as np
import torch
from torch import nn

from tests.trainers.toys import Perceptron

DRAWS = {
    "torch's CPU generator": lambda: float(torch.rand([])),
    "Python's random": lambda: random.random(),
    "numpy.random": lambda: np.random.rand(),
}


class Behind(Perceptron):
    """The perceptron, behind the layer that `make` gives for a trial's parameters."""

    def __init__(self, make):
        self.make = make

    def build(self, params, data):
        return nn.Sequential(self.make(params), super().build(params, data))


class SometimesHalved(nn.Module):
    """So seldom that two steps are unlikely to show it."""

    def __init__(self, source, chance=0.1):
        super().__init__()
        self.source, self.chance = source, chance
        self.register_buffer("shift", torch.tensor(DRAWS[source]()))

    def forward(self, x):
        halved = self.training and DRAWS[self.source]() < self.chance
        return self.shift + (x / 2 if halved else x)


class DrawingLater(nn.Module):
    def __init__(self):
        super().__init__()
        self.steps = 0

    def forward(self, x):
        self.steps += self.training
        return x * random.random() if self.steps > 9 else x


class WithOwnGenerator(nn.Module):
    def __init__(self):
        super().__init__()
        self.generator = np.random.default_rng(0)

    def forward(self, x):
        return x / 2 if self.training and self.generator.random() < 0.1 else x


class AsIfOnGpu(torch.Tensor):
    is_cpu = False


class Remembering(nn.Module):
    """Keeps a tensor on the GPU in a plain attribute, which it sets once or in every step."""

    def __init__(self, once):
        super().__init__()
        self.once, self.mean = once, None

    def forward(self, x):
        if not self.training:
            return x
        earlier = 0 if self.mean is None else self.mean.as_subclass(torch.Tensor)
        if self.mean is None or not self.once:
            self.mean = (0.99 * earlier + 0.01 * x.mean()).as_subclass(AsIfOnGpu)
        return x - earlier


class Scaled(nn.Module):
    def __init__(self, factor):
        super().__init__()
        self.factor = factor

    def forward(self, x):
        return x * self.factor


class Centred(nn.Module):
    """Updates two buffers and a weight, either in place or by assigning new tensors."""

    def __init__(self, in_place):
        super().__init__()
        self.in_place = in_place
        self.register_buffer("centre", torch.zeros(()))
        self.register_buffer("earlier", torch.zeros(()))
        self.gain = nn.Parameter(torch.ones(()))

    def forward(self, x):
        if self.training:
            # Copies, since a simulated GPU computes nothing and leaves stale memory in a result.
            centre = self.centre.clone().add_(x.max()).div_(2)
            gain = self.gain.data.clone().clamp_(max=0.9)
            if self.in_place:
                self.earlier.copy_(self.centre)
                self.centre.copy_(centre)
                self.gain.data.copy_(gain)
            else:
                self.earlier, self.centre, self.gain.data = self.centre, centre, gain
        return (x - self.centre - self.earlier) * self.gain


class Gathering(nn.Module):
    """Uses one operation that torch warns of on a GPU, and one that it does not."""

    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.ones(()))
        self.register_buffer("columns", torch.tensor([0, 0, 1, 2, 3, 4, 5]))

    def forward(self, x):
        wider = (x * self.gain).index_select(3, self.columns)
        return nn.functional.adaptive_avg_pool2d(wider, 4)
