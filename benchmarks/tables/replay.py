"""Plays a table to one method, on simulated workers that each train an epoch in a tick."""

import math
from typing import Protocol

from benchmarks.tables.table import Config, Table

LOOKS = 10
"""The pick is judged after each tenth of the budget."""


class Method(Protocol):
    def ask(self) -> tuple[int, Config]:
        """A trial to train. One that was stopped goes on from there, at no new cost."""

    def tell(self, trial: int, epoch: int, value: float) -> bool:
        """Whether it goes on. The last epoch ends it anyway."""


def replay(table: Table, method: Method, workers: int, seed: int) -> list[float]:
    """The regret of the pick at each look. The method is not told which point stood in for its own.

    The pick is the trial with the best last epoch, or until there is one, the furthest trial.
    """
    seen = seed % table.seeds
    points: dict[int, int] = {}
    epochs: dict[int, int] = {}
    jobs: list[int | None] = [None] * workers
    best, regrets, spent = (0, math.inf, 0), [], 0
    while spent < table.budget:
        for worker in (k for k in range(workers) if jobs[k] is None):
            jobs[worker], config = method.ask()
            if jobs[worker] not in points:
                points[jobs[worker]] = table.nearest(config, set(points.values()))
        for worker, trial in enumerate(jobs):
            epochs[trial] = epoch = min(epochs.get(trial, 0) + 1, table.epochs)
            value = float(table.values[points[trial], seen, epoch - 1])
            if not method.tell(trial, epoch, value) or epoch == table.epochs:
                jobs[worker] = None
            best = min(best, (-epoch, value, points[trial]))
            spent += 1
            if spent * LOOKS % table.budget == 0:
                regrets.append(float(table.regrets(seen)[best[2]]))
    return regrets[:LOOKS]
