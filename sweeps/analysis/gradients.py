"""How the gradient's norm changes along a network's depth."""

import re
from collections.abc import Sequence

from depthsweep.sweeps.analysis import scope
from depthsweep.sweeps.analysis.curves import Curve, Point, Series
from depthsweep.sweeps.analysis.parameters import describe, flatten, pick, varied
from depthsweep.sweeps.analysis.summary import summarize
from depthsweep.sweeps.records import Trial
from depthsweep.trainers.interface import GRADIENT_NORM

_NAME = re.compile(re.escape(GRADIENT_NORM) + r"([1-9][0-9]{0,8})")


def gradient_curve(trials: Sequence[Trial]) -> Curve:
    """A series for each complete trial that logged its blocks' norms, at its last epoch.

    A point's `rank` puts the deepest networks first, as a crowded figure names only a few.
    """
    trials = scope.searched(trials)
    logged = [(trial, norms) for trial in trials if (norms := _norms(trial))]
    logged.sort(key=lambda pair: -len(pair[1]))
    names = varied([flatten(trial.params) for trial in trials]) if logged else []
    series = []
    for rank, (trial, norms) in enumerate(logged, 1):
        summaries = {block: summarize(norms[block]) for block in sorted(norms)}
        points = [
            Point(x=block, mean=one.mean, ci95=one.ci95, n=one.n, trial=trial.number, rank=rank)
            for block, one in summaries.items()
        ]
        setting = pick(flatten(trial.params), names)
        label = f"trial {trial.number}: {describe(setting)}".removesuffix(": ")
        series.append(Series(label=label, setting=setting, points=points))
    return Curve(
        x="block", metric="grad_norm", kind="grid", series=series, baselines=[], missing=[]
    )


def _norms(trial: Trial) -> dict[int, list[float]]:
    matches = filter(None, map(_NAME.fullmatch, trial.metrics))
    return {int(m[1]): values for m in matches if (values := scope.final_values(trial, m[0]))}
