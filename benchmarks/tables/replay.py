"""Plays a problem to one method, on simulated workers that keep one clock."""

import math
from typing import Protocol

from benchmarks.tables.table import Config, Problem, Training

LOOKS = 10
"""The pick is judged after each tenth of the budget."""


class Method(Protocol):
    def ask(self) -> tuple[int, Config]:
        """A trial to train. One that was stopped goes on from there, at no new cost."""

    def tell(self, trial: int, epoch: int, value: float) -> bool:
        """Whether it goes on. The last epoch ends it anyway, as does NaN, which is divergence."""


def replay(
    problem: Problem, method: Method, workers: int, seed: int, cap: int | None = None
) -> list[float]:
    """The regret of the pick at each look. The method is not told which point stood in for its own.

    The budget is `cap` trials, or else the problem's ticks. The pick is the trial with the best
    last epoch, or until there is one, the furthest that has not diverged.
    """
    trainings: dict[int, Training] = {}
    ticks: dict[int, int] = {}
    standings: dict[int, tuple[int, float, int]] = {}
    jobs: list[int | None] = [None] * workers
    regrets: list[float] = []
    budget, spent, ended = cap or problem.budget, 0, 0
    while len(regrets) < LOOKS:
        for worker in range(workers):
            if jobs[worker] is None and len(trainings) < (cap or math.inf):
                jobs[worker], config = method.ask()
                if jobs[worker] not in trainings:
                    used = {training.point for training in trainings.values()}
                    trainings[jobs[worker]] = problem.train(config, used, seed)
        for worker, trial in enumerate(jobs):
            if trial is None:
                continue
            training, spent = trainings[trial], spent + 1
            ticks[trial] = ticks.get(trial, 0) + 1
            if ticks[trial] % training.ticks == 0:
                epoch = min(ticks[trial] // training.ticks, problem.epochs)
                value = float(training.curve[epoch - 1])
                diverged = not math.isfinite(value)
                goes_on = method.tell(trial, epoch, math.nan if diverged else value)
                standings[trial] = (
                    (0, 0, training.point) if diverged else (-epoch, value, training.point)
                )
                if diverged or not goes_on or epoch == problem.epochs:
                    jobs[worker], ended = None, ended + 1
            if (ended if cap else spent) * LOOKS >= budget * (len(regrets) + 1):
                regrets.append(trainings[min(standings, key=standings.get, default=trial)].regret)
    return regrets[:LOOKS]
