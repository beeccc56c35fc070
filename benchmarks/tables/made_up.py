"""Kinds of problem that the tables lack. Each search seed meets another instance of its kind."""

import math
from typing import Any

import numpy as np

from benchmarks.tables.table import Config, Training

_NOISE = 0.01
"""Of each report, as a share of the gap between the best point and the median one."""


def _ranges(count: int) -> dict[str, dict[str, Any]]:
    return {f"x{k}": {"min": 0.0, "max": 1.0} for k in range(count)}


class MadeUp:
    """Its loss is 0 at best. A curve falls towards it, from a height that is partly luck."""

    space = _ranges(4)
    epochs, budget = 10, 200

    def __init__(self, seed: int) -> None:
        self.random = random = np.random.default_rng([seed, len(type(self).__name__)])
        self.best = random.uniform(0.1, 0.9, len(self.space))
        self.weights = random.lognormal(0, 0.5, len(self.space))
        self.prepare()
        self._median = np.nanmedian([self.loss(self._draw()) for _ in range(300)])

    def prepare(self) -> None:
        """Draw whatever else makes this instance."""

    def loss(self, config: Config) -> float:
        return float(self.weights @ (self.place(config) - self.best) ** 2)

    def lag(self, config: Config, epochs: np.ndarray) -> np.ndarray:
        return np.exp(-epochs / 2) * self.random.uniform(0.8, 1.2)

    def ticks(self, config: Config) -> int:
        return 1

    def place(self, config: Config) -> np.ndarray:
        return np.array([config[name] for name in self.space])

    def train(self, config: Config, used: set[int], seed: int) -> Training:
        regret, epochs = self.loss(config) / self._median, np.arange(1, self.epochs + 1)
        curve = regret + self.lag(config, epochs) + self.random.normal(0, _NOISE, self.epochs)
        return Training(len(used), curve, np.nan_to_num(regret, nan=2), self.ticks(config))

    def _draw(self) -> Config:
        return {
            name: self.random.choice(one["choices"]) if "choices" in one else self.random.random()
            for name, one in self.space.items()
        }


class Basin(MadeUp):
    """A smooth basin in a plain, between 5 and 20% of each range away from one of its bounds."""

    def prepare(self) -> None:
        gaps = self.random.uniform(0.05, 0.2, len(self.space))
        self.best = abs(self.random.integers(2, size=len(gaps)) - gaps)
        self.width = self.random.uniform(0.25, 0.6)

    def loss(self, config: Config) -> float:
        return 1 - math.exp(-super().loss(config) / (2 * self.width**2))


class Conditional(MadeUp):
    """Three optimisers, each with its own best rate and two parameters of its own."""

    space = {
        "optimiser": {"choices": ["a", "b", "c"]},
        "activation": {"choices": ["p", "q", "r", "s", "t"]},
        "norm": {"choices": ["u", "v", "w"]},
        "rate": {"min": 0.0, "max": 1.0},
    } | {
        f"{kind}{k}": {"min": 0.0, "max": 1.0, "when": "optimiser", "is": kind}
        for kind in "abc"
        for k in range(2)
    }

    def prepare(self) -> None:
        self.penalties, self.rates = {}, dict(zip("abc", self.best, strict=False))
        for name, most in {"optimiser": 0.15, "activation": 0.15, "norm": 0.08}.items():
            choices = self.space[name]["choices"]
            steps = self.random.permutation(np.linspace(0, most, len(choices)))
            self.penalties |= dict(zip(choices, steps, strict=True))

    def loss(self, config: Config) -> float:
        kind = config["optimiser"]
        own = [
            weight * (config[name] - best) ** 2 / 2
            for name, best, weight in zip(self.space, self.best, self.weights, strict=True)
            if self.space[name].get("is") == kind
        ]
        chosen = [self.penalties[config[name]] for name in ("optimiser", "activation", "norm")]
        return float(sum(chosen) + sum(own) + (config["rate"] - self.rates[kind]) ** 2)


class Twenty(MadeUp):
    """Twenty parameters, of which a few matter most in some instances and all alike in others."""

    space = _ranges(20)

    def prepare(self) -> None:
        self.weights = self.random.permutation(self.random.uniform(0.5, 1) ** np.arange(20))


class SlowStart(MadeUp):
    """The better a trial is in the first parameter, the later its curve falls."""

    def prepare(self) -> None:
        self.weights[0] = 2 * self.weights.max()

    def lag(self, config: Config, epochs: np.ndarray) -> np.ndarray:
        nearness = math.exp(-(((config["x0"] - self.best[0]) / 0.3) ** 2))
        return super().lag(config, epochs) + 2 * nearness * (1 - epochs / self.epochs) ** 2


class Cliff(MadeUp):
    """As with a learning rate and momentum: a slanting valley, and just past it runs diverge."""

    def loss(self, config: Config) -> float:
        off = self.place(config) - self.best
        step = off[0] + 0.5 * off[1]
        rest = self.weights[1:] @ off[1:] ** 2
        return math.nan if step > 0.15 else math.tanh(8 * step**2) + 0.3 * float(rest)


class Costly(MadeUp):
    """Two parameters each change an epoch's time fourfold. The best point may be cheap or dear."""

    budget = 1000

    def ticks(self, config: Config) -> int:
        return round(4 ** (config["x0"] + config["x1"]))


KINDS = {
    "basin": Basin,
    "conditional": Conditional,
    "twenty": Twenty,
    "slow": SlowStart,
    "cliff": Cliff,
    "costly": Costly,
}
