"""Epochs that a search spends to find a good trial, replayed on recorded learning curves."""

import json
import random
from statistics import fmean, quantiles
from typing import Any

from benchmarks import curves, stand_in
from benchmarks.results import Options, Row
from depthsweep.sweeps.domain.records import Trial
from depthsweep.sweeps.domain.states import TrialState
from depthsweep.sweeps.search.proposer import Search
from depthsweep.sweeps.search.stopping import make_stopper
from depthsweep.sweeps.studies.plan import make_plan

BEST_SHARE = 0.05
HYPERBAND = {"type": "hyperband", "min_iter": 1, "eta": 3}
SEARCHES: dict[str, dict[str, Any]] = {
    "ours": {"method": "bayes", "early_terminate": HYPERBAND},
    "random": {"method": "random"},
    "random, stopped": {"method": "random", "early_terminate": HYPERBAND},
}


def good_points(recorded: curves.Curves) -> set[tuple[float, ...]]:
    """The best 5% by final error. Points that tie with one outside it are left out."""
    first_outside = sorted(c[-1] for c in recorded.values())[round(BEST_SHARE * len(recorded))]
    return {point for point, curve in recorded.items() if curve[-1] < first_outside}


def epochs_to_find(recorded: curves.Curves, **settings: Any) -> tuple[int, bool]:
    """Epochs spent, a trial at a time, until a good point is trained to its end; and if one was."""
    spec = {"dataset": "digits", "parameters": curves.GRID | curves.FIXED, "run_cap": len(recorded)}
    info = stand_in.random_images("digits").info
    plan = make_plan(json.dumps(spec | settings).encode(), datasets=lambda _: info, samples=0)
    search, stopper = Search(plan.spec, plan.data, []), make_stopper(plan.spec, [])
    good, spent = good_points(recorded), 0
    for number, proposal in enumerate(iter(search.propose, None)):
        point = tuple(proposal.params[name] for name in curves.GRID)
        for epoch, error in enumerate(recorded[point], 1):
            spent += 1
            metrics = {"val_error": [error]}
            if stopped := stopper and stopper.judge(number, epoch, metrics, len(recorded[point])):
                break
        if not stopped and point in good:
            return spent, True
        state = TrialState.PRUNED if stopped else TrialState.COMPLETE
        outcome = {"state": state, "epochs_done": epoch, "metrics": metrics}
        search.observe(Trial(number=number, params=proposal.params, draw=proposal.draw, **outcome))
    return spent, False


def efficiency(options: Options) -> list[Row]:
    """The aim is set on 20 seeds. 400 show how much of that figure is luck."""
    recorded, sizes = curves.read(), [2] if options.smoke else [20, 400]
    runs = {
        name: [epochs_to_find(recorded, seed=seed, **settings) for seed in range(max(sizes))]
        for name, settings in SEARCHES.items()
    }
    return [row for size in sizes for row in _compare(recorded, runs, size)]


def _compare(
    recorded: curves.Curves, runs: dict[str, list[tuple[int, bool]]], size: int
) -> list[Row]:
    def summary(name: str) -> tuple[list[int], str]:
        sample = runs[name][:size]
        spent, missed = [epochs for epochs, _ in sample], sum(not found for _, found in sample)
        text = f"mean {fmean(spent):.0f} ({min(spent)} to {max(spent)}, n={len(spent)})"
        return spent, text + (f"; {missed} never found one" if missed else "")

    ours, text = summary("ours")
    good = len(good_points(recorded))
    # A mean of 20 random searches is rough, but drawing without repeats has an exact one.
    exact = curves.FIXED["epochs"] * (len(recorded) + 1) / (good + 1)
    baselines = {
        "random search": summary("random"),
        "random search's exact mean": ([exact], f"{exact:.0f}"),
        "random search with early stopping": summary("random, stopped"),
    }
    subject = f"Epochs to one of the best {good} of {len(recorded)}: bayes with early stopping"
    return [
        Row(
            f"{'The same' if index else subject}, against {name}",
            text,
            shown,
            _ratio_of_means(ours, spent),
            "" if "stopping" in name else "at most 0.33×",
        )
        for index, (name, (spent, shown)) in enumerate(baselines.items())
    ]


def _ratio_of_means(above: list[int], below: list[int]) -> str:
    """With a bootstrap interval."""
    rng = random.Random(0)
    drawn = [
        fmean(rng.choices(above, k=len(above))) / fmean(rng.choices(below, k=len(below)))
        for _ in range(5000)
    ]
    low, *_, high = quantiles(drawn, n=40)
    return f"{fmean(above) / fmean(below):.2f}× (95%: {low:.2f} to {high:.2f})"
