"""One table: `NAME.npz` in DEPTHSWEEP_DATA_DIR/curves. docs/performance.md credits their makers."""

import json
import math
import os
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

TUNED_ON = (
    *("arl_dqn_acrobot", "arl_sac_bipedal", "fcnet_protein", "taskset_imdb_gru64"),
    *("arl_ppo_fourrooms", "arl_sac_ant", "nb201_cifar100", "taskset_imdb_lstm128"),
)
HELD_OUT = ("arl_dqn_qbert", "arl_sac_hopper", "fcnet_parkinsons", "taskset_imdb_lstm128_long")
NAMES = (*TUNED_ON, *HELD_OUT)
WITHOUT_CURVES = ("fcnet_protein", "nb201_cifar100", "fcnet_parkinsons")
Config = Mapping[str, Any]


class Training(NamedTuple):
    point: int
    curve: np.ndarray
    """What the search sees at each epoch. Lower is better."""
    regret: float
    ticks: int = 1
    """The time that an epoch takes."""


class Problem(Protocol):
    space: dict[str, dict[str, Any]]
    epochs: int
    budget: int
    """In ticks, of all workers together."""

    def train(self, config: Config, used: set[int], seed: int) -> Training: ...

    def ticks(self, config: Config) -> int: ...


def path_of(name: str) -> Path:
    return Path(os.environ.get("DEPTHSWEEP_DATA_DIR", os.devnull), "curves", f"{name}.npz")


class Table:
    def __init__(self, name: str) -> None:
        stored = np.load(path_of(name))
        self.name, self.values = name, stored["values"].astype(float)
        """By point, seed and epoch. Lower is better."""
        described = json.loads(str(stored["space"]))
        self.space: dict[str, dict[str, Any]] = {n: described[n] for n in map(str, stored["names"])}
        self.configs = stored["configs"]
        self.epochs = self.values.shape[2]
        self.budget = 20 * self.epochs if self.epochs > 1 else 80
        self.seeds = 2 if name.startswith("nb201") else self.values.shape[1]
        """Those that every point has."""
        self._places = np.column_stack(
            [self._place(name, self.configs[:, k]) for k, name in enumerate(self.space)]
        )
        self._categorical = np.array(["choices" in one for one in self.space.values()])
        self._of_place = {place.tobytes(): k for k, place in enumerate(self._places)}

    def _place(self, name: str, values: np.ndarray) -> np.ndarray:
        one = self.space[name]
        if "choices" in one:
            return values
        if "values" in one:
            nearest = np.abs(values[:, None] - np.array(one["values"])).argmin(axis=1)
            return nearest / (len(one["values"]) - 1)
        scale = np.log if one.get("log") else np.asarray
        low, high = scale(one["min"]), scale(one["max"])
        return np.asarray((scale(values) - low) / (high - low))

    def nearest(self, config: Config, used: set[int]) -> int:
        """The closest point that has not been used. A parameter with no effect does not count."""
        place = np.full(len(self.space), math.nan)
        for k, (name, one) in enumerate(self.space.items()):
            if "when" not in one or config[one["when"]]:
                value = one["choices"].index(config[name]) if "choices" in one else config[name]
                place[k] = self._place(name, np.array([float(value)]))[0]
        if (exact := self._of_place.get(place.tobytes())) is not None and exact not in used:
            return exact
        gaps = np.nan_to_num(self._places - place)
        distances = (np.where(self._categorical, gaps != 0, gaps) ** 2).sum(axis=1)
        distances[list(used)] = math.inf
        return int(distances.argmin())

    def train(self, config: Config, used: set[int], seed: int) -> Training:
        point, seen = self.nearest(config, used), seed % self.seeds
        return Training(point, self.values[point, seen], float(self.regrets(seen)[point]))

    def ticks(self, config: Config) -> int:
        return 1

    def default_point(self, quality: str, seed: int) -> int:
        """`good` is the best of 25 random points, as in PriorBand's paper. `worst` is the worst."""
        regrets = self.regrets(seed % self.seeds)
        if quality == "worst":
            return int(regrets.argmax())
        drawn = np.random.default_rng(seed).choice(len(regrets), 25, replace=False)
        return int(drawn[regrets[drawn].argmin()])

    def config_of(self, point: int) -> Config:
        config = {}
        for (name, one), value in zip(self.space.items(), self.configs[point], strict=True):
            if math.isnan(value):
                continue
            if "choices" in one:
                config[name] = one["choices"][int(value)]
            elif "values" in one:
                config[name] = min(one["values"], key=lambda listed: abs(listed - value))
            else:
                inside = min(max(float(value), one["min"]), one["max"])
                config[name] = round(inside) if one.get("int") else inside
        return config

    @cache  # noqa: B019
    def regrets(self, seen: int) -> np.ndarray:
        """Each point's last epoch on the other seeds: 0 for the best point, 1 for the median.

        A point that diverged is as bad as the worst that did not.
        """
        last = self.values[:, :, -1]
        truth = np.nanmean(np.delete(last, seen, axis=1), axis=1) if self.seeds > 1 else last[:, 0]
        regrets = (truth - np.nanmin(truth)) / (np.nanmedian(truth) - np.nanmin(truth))
        finite = np.isfinite(regrets)
        return np.where(finite, regrets, regrets[finite].max())


load = cache(Table)
