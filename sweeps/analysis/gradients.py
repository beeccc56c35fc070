"""How the gradient's norm changes along a network's depth."""

import math
import re
import sys
from collections.abc import Sequence

from depthsweep.sweeps.analysis import scope
from depthsweep.sweeps.analysis.curves import Curve, Point, Series
from depthsweep.sweeps.analysis.parameters import describe, flatten, pick
from depthsweep.sweeps.domain.records import Trial
from depthsweep.sweeps.domain.summary import summarize
from depthsweep.trainers.interface import GRADIENT_NORM

_LARGEST_LOG = math.log(sys.float_info.max)
_NAME = re.compile(re.escape(GRADIENT_NORM) + r"([1-9][0-9]{0,8})")


class GradientCurve(Curve):
    """Its means are geometric."""


def gradient_curve(trials: Sequence[Trial]) -> Curve:
    """A series for each complete trial that logged its blocks' norms, at its last epoch.

    A point's `rank` puts the deepest networks first, as a crowded figure names only a few.
    """
    trials = scope.searched(trials)
    logged = [(trial, norms) for trial in trials if (norms := _norms(trial))]
    logged.sort(key=lambda pair: -len(pair[1]))
    names = scope.differing(trials) if logged else []
    series = []
    for rank, (trial, norms) in enumerate(logged, 1):
        points = [_point(block, norms[block], trial, rank) for block in sorted(norms)]
        setting = pick(flatten(trial.params), names)
        label = f"trial {trial.number}: {describe(setting)}".removesuffix(": ")
        series.append(Series(label=label, setting=setting, points=points))
    return GradientCurve(
        x="block", metric="grad_norm", kind="grid", series=series, baselines=[], missing=[]
    )


def _point(block: int, norms: list[float], trial: Trial, rank: int) -> Point:
    """The geometric mean, since seeds' norms differ by factors, and often by many decades."""
    mean, ci95 = 0.0, None
    if min(norms) > 0:
        logs = summarize([math.log(norm) for norm in norms], trial.folds)
        mean = math.exp(logs.mean)
        if logs.ci95 and logs.ci95[1] < _LARGEST_LOG:
            ci95 = math.exp(logs.ci95[0]), math.exp(logs.ci95[1])
    return Point(x=block, mean=mean, ci95=ci95, n=len(norms), trial=trial.number, rank=rank)


def _norms(trial: Trial) -> dict[int, list[float]]:
    matches = filter(None, map(_NAME.fullmatch, trial.metrics))
    return {int(m[1]): values for m in matches if (values := scope.final_values(trial, m[0]))}
