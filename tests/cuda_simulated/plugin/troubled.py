"""A plug-in network that takes as much of a GPU's memory as it is told to, or breaks CUDA."""

import math
from weakref import WeakKeyDictionary

import torch
from torch import nn

from depthsweep import ClassifierTrainer, Parameter

_ballast = WeakKeyDictionary()
"""Outside the network, so that it is neither saved nor a reason to train without a graph."""


class Network(nn.Linear):
    def __init__(self, params, data):
        super().__init__(math.prod(data.shape), len(data.classes))
        self.gib, self.asserts = params["gib"], params["asserts"]

    def forward(self, images):
        if images.is_cuda and self not in _ballast:
            _ballast[self] = images.new_empty(self.gib * 2**30, dtype=torch.uint8)
        if images.is_cuda and self.asserts:
            torch._assert_async(images.new_zeros(()))
        return super().forward(images.flatten(1))


class Troubled(ClassifierTrainer):
    network_parameters = (
        Parameter(name="gib", kind="int", default=0, low=0),
        Parameter(name="asserts", kind="int", default=0, low=0, high=1),
    )

    def build(self, params, data):
        return Network(params, data)
