"""How often `seeds: auto` and `confirm` are right, and the runs that they take.

The recorded runs are ARLBench's (Becktepe et al. 2024, arXiv:2409.18827; BSD-3-Clause, © 2024
AutoML Hannover), as `arl_*.npz` in DEPTHSWEEP_DATA_DIR/curves.
"""

import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from scipy import stats

from benchmarks import races
from benchmarks.races import Array, Random, Sample
from benchmarks.results import Options, Row
from depthsweep.sweeps.spec.model import Spec
from depthsweep.sweeps.studies.confirmation_plan import first_plan
from depthsweep.sweeps.studies.reruns import FRESH_SEEDS

TRIALS, RUNS_ALLOWED, SEARCHED = 12, 130, 40


def of_races(name: str, samples: Iterable[tuple[Sample, float]], target: str) -> Row:
    """The baseline gives every trial as many seeds as the race gave any."""
    ended = [races.race(sample, margin) for sample, margin in samples]
    runs = np.mean([one.runs for one in ended])
    equal = np.mean([TRIALS * max(one.seeds.values()) + FRESH_SEEDS for one in ended])
    right = np.mean([one.is_right for one in ended])
    soon = np.mean([one.is_right and one.runs <= RUNS_ALLOWED for one in ended])
    wrong = np.mean([one.is_wrong for one in ended])
    return Row(
        f"{name}, {len(ended)} races",
        f"{runs:.0f} runs; {right:.0%} right, {soon:.0%} within {RUNS_ALLOWED}; {wrong:.1%} wrong",
        f"{equal:.0f} runs",
        f"{equal / runs:.2f}×",
        target,
    )


def of_hardest_case(noise: str, sweeps: int, random: Random) -> Row:
    """Five trials lie just beyond the margin of the best."""
    truth = np.array([0, *[1.01] * 5])
    ended = [races.race(races.simulated(noise, truth, random), 1) for _ in range(sweeps)]
    wrong = np.mean([one.is_wrong for one in ended])
    ruled_out = np.mean([one.rules_out_the_best for one in ended])
    return Row(
        f"The hardest case, {noise}", f"{wrong:.1%} wrong; the best ruled out in {ruled_out:.1%}"
    )


def of_advice(noise: str, sweeps: int, random: Random) -> Row:
    followed = [one for _ in range(sweeps) if (one := races.following_advice(noise, random))]
    settled, runs, forecast = np.mean(followed or [[np.nan] * 3], axis=0)
    found = f"{settled:.0%} of {len(followed)} settled, in {runs:.0f} runs; {forecast:.0f} forecast"
    return Row(f"The advised seeds, {noise}", found)


def of_confirming(name: str, table: Array, sweeps: int, random: Random) -> Row:
    """After a random search on one seed. Regret is 0 for its best point, and 1 for its median."""
    plan = first_plan(Spec(), SEARCHED).confirm
    regrets, flattery, covered = [], [], []
    for _ in range(sweeps):
        truth, values = races.resampled(random.choice(table, SEARCHED, replace=False), random)
        leaders = values[:, 0].argsort()[: plan["top"]]
        winner = leaders[values[leaders, 1 : 1 + plan["seeds"]].mean(axis=1).argmin()]
        fresh, scale = values[winner, -plan["winner_seeds"] :], np.median(truth) - truth.min()
        regrets.append((truth[[leaders[0], winner]] - truth.min()) / scale)
        scores = np.array([values[leaders[0], 0], fresh.mean()])
        flattery.append((truth[[leaders[0], winner]] - scores) / scale)
        half = stats.t.isf(0.025, len(fresh) - 1) * fresh.std(ddof=1) / np.sqrt(len(fresh))
        covered.append(abs(fresh.mean() - truth[winner]) <= half)
    regret, bias = np.mean(regrets, axis=0), np.mean(flattery, axis=0)
    return Row(
        f"confirm on {name}, {sweeps} searches",
        f"regret {regret[1]:.2f}, flattered by {bias[1]:.2f}; {np.mean(covered):.0%} covered",
        f"regret {regret[0]:.2f}, flattered by {bias[0]:.2f}",
    )


def savings(options: Options) -> list[Row]:
    sweeps, random = 5 if options.smoke else 500 * options.rounds, np.random.default_rng(0)
    truths = (random.uniform(0, 6, TRIALS) for _ in range(sweeps))
    samples = ((races.simulated("normal", truth, random), 1.0) for truth in truths)
    rows = [of_races("Simulated", samples, f"90% within {RUNS_ALLOWED}")]
    rows += [of_hardest_case(noise, sweeps, random) for noise in races.NOISES]
    rows += [of_advice(noise, sweeps, random) for noise in ("normal", "uneven", "skewed")]
    folder = Path(os.environ.get("DEPTHSWEEP_DATA_DIR", os.devnull), "curves")
    for path in (paths := sorted(folder.glob("arl_*.npz"))):
        table = np.load(path)["values"][:, :, -1].astype(float)
        points = (random.choice(table, TRIALS, replace=False) for _ in range(sweeps))
        samples = ((races.resampled(own, random), own.std(axis=1).mean()) for own in points)
        rows.append(of_races(path.stem, samples, "60% right"))
        rows.append(of_confirming(path.stem, table, sweeps, random))
    return rows + [Row("ARLBench", "not measured: its tables were not found")] * (not paths)
