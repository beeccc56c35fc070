"""A plug-in: one function that builds a network gets the data sets and the training loop."""

import math

from depthsweep import ClassifierTrainer, Parameter


class Perceptron(ClassifierTrainer):
    network_parameters = (
        Parameter(name="layers", kind="int", default=1, low=1, high=100),
        Parameter(name="units", kind="int", default=64, low=1, high=4096),
    )

    def build(self, params, data):
        from torch import nn  # Imported here, so that checking a spec stays instant.

        network, width = nn.Sequential(nn.Flatten()), math.prod(data.shape)
        for _ in range(params["layers"]):
            network.extend([nn.Linear(width, params["units"]), nn.ReLU()])
            width = params["units"]
        return network.append(nn.Linear(width, len(data.classes)))
