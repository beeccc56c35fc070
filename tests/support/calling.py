"""A trainer made of one function, for sweeps whose true results a test can work out by hand."""

import json

from depthsweep.trainers.interface import Trainer, Training


class Calling(Trainer, Training):
    """Each epoch's metrics are a function of the parameters, the seed and a state of its own."""

    def __init__(self, function, params=None, seeds=()):
        self.function, self.params, self.seeds = function, params, seeds
        self.states = [{} for _ in seeds]

    def start(self, params, context):
        return Calling(self.function, params, context.seeds)

    def train_epoch(self):
        runs = zip(self.seeds, self.states, strict=True)
        rows = [self.function(self.params, seed, state) for seed, state in runs]
        return {name: [row[name] for row in rows] for name in rows[0]}

    def save(self, folder):
        (folder / "states").write_text(json.dumps(self.states))

    def restore(self, folder):
        self.states = json.loads((folder / "states").read_text())

    def export(self, folder, replicate):
        (folder / "state").write_text(json.dumps(self.states[replicate]))
