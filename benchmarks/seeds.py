"""`seeds: auto` against equal seeds for all: the runs that each takes to conclude rightly.

The recorded runs are ARLBench's (Becktepe et al. 2024, arXiv:2409.18827; BSD-3-Clause, © 2024
AutoML Hannover), as `arl_*.npz` in DEPTHSWEEP_DATA_DIR/curves.
"""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from benchmarks.results import Options, Row
from depthsweep.sweeps.domain import race
from depthsweep.sweeps.search.allocation import FRESH_SEEDS

TRIALS, LEAST, MOST = 12, 3, 40
Array = NDArray[np.float64]
Sample = tuple[Array, Array, float]
"""Each trial's true mean, its results on `MOST` seeds, and the margin."""


def simulated(random: np.random.Generator) -> Sample:
    """The true means lie anywhere within six deviations of the noise."""
    truth = random.uniform(0, 6, TRIALS)
    return truth, truth[:, None] + random.normal(size=(TRIALS, MOST)), 0.5


def recorded(table: Array, random: np.random.Generator) -> Sample:
    """Seeds are drawn again from the table's ten, whose mean is then the truth."""
    own = table[random.choice(len(table), TRIALS, replace=False)]
    draws = random.integers(own.shape[1], size=(TRIALS, MOST))
    return own.mean(axis=1), np.take_along_axis(own, draws, 1), 0.5 * own.std(axis=1).mean()


def is_right(ending: str | None, live: list[int], truth: Array, margin: float) -> bool:
    """To reach the limit of seeds is no conclusion, and so no right one."""
    equal = ending == "equal" and np.abs(truth[live] - truth[live[0]]).max() <= margin
    return bool((ending == "ahead" or equal) and truth[live].min() == truth.min())


def with_equal_seeds(values: Array, margin: float) -> tuple[str | None, list[int]]:
    """One look, with an ordinary paired t test at the race's level."""
    seeds, leader = values.shape[1], int(values.mean(axis=1).argmin())
    gaps = values - values[leader]
    t = stats.t.isf(race.level(TRIALS) / 2, seeds - 1)
    centre, half = gaps.mean(axis=1), t * gaps.std(axis=1, ddof=1) / np.sqrt(seeds)
    rivals = [k for k in range(TRIALS) if k != leader and centre[k] - half[k] <= 0]
    equal = all(abs(centre[k]) + half[k] <= margin for k in rivals)
    return ("equal" if rivals else "ahead") if equal else None, [leader, *rivals]


def measure(name: str, draw: Callable[[np.random.Generator], Sample], sweeps: int) -> list[Row]:
    random = np.random.default_rng(0)
    runs, in_step, right, wrong, fixed = [], [], [], [], []
    for truth, values, margin in (draw(random) for _ in range(sweeps)):
        found = race.run(dict(enumerate(values.tolist())), LEAST, MOST, margin)
        runs.append(sum(found.dropped.values()) + len(found.live) * found.seeds + FRESH_SEEDS)
        in_step.append(TRIALS * found.seeds + FRESH_SEEDS)
        right.append(is_right(found.ending, found.live, truth, margin))
        wrong.append(found.ending != "max" and not right[-1])
        looks = (with_equal_seeds(values[:, :n], margin) for n in range(LEAST, MOST + 1))
        fixed.append([is_right(*look, truth, margin) for look in looks])
    rates, ours = np.mean(fixed, axis=0), np.mean(runs)
    fewest = int(np.argmax(rates >= np.mean(right))) if rates.max() >= np.mean(right) else -1
    seeds = range(LEAST, MOST + 1)[fewest]
    baselines = {
        "equal seeds, added until the same ending": (np.mean(in_step), np.mean(right)),
        f"{seeds} seeds for all, chosen in hindsight": (
            TRIALS * seeds + FRESH_SEEDS,
            rates[fewest],
        ),
    }
    return [
        Row(
            f"{name}, {sweeps} sweeps, against {baseline}",
            f"{ours:.0f} runs; {np.mean(right):.0%} right, {np.mean(wrong):.1%} wrong",
            f"{theirs:.0f} runs; {rate:.0%} right",
            f"{theirs / ours:.2f}×",
            "2.5×",
        )
        for baseline, (theirs, rate) in baselines.items()
    ]


def savings(options: Options) -> list[Row]:
    sweeps = 5 if options.smoke else 500 * options.rounds
    rows = measure("Simulated", simulated, sweeps)
    folder = Path(os.environ.get("DEPTHSWEEP_DATA_DIR", os.devnull), "curves")
    for path in (paths := sorted(folder.glob("arl_*.npz"))):
        table = np.load(path)["values"][:, :, -1].astype(float)
        rows += measure(path.stem, partial(recorded, table), sweeps)
    return rows + [Row("ARLBench", "not measured: its tables were not found")] * (not paths)
