"""How far an error rate, or a difference of two, could move on another test set of the same size.

The networks are held fixed, so this says nothing of seeds, as an interval over seeds says nothing
of this. Images are taken to be independent, though one writer's digits are alike.
"""

import math
from collections.abc import Sequence
from statistics import NormalDist, fmean
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from depthsweep.sweeps.analysis.scope import TEST_ERROR
from depthsweep.sweeps.domain.records import Trial
from depthsweep.trainers import mistakes
from depthsweep.trainers.interface import TEST_MISTAKES

_Z = NormalDist().inv_cdf(0.975)


class HalfWidth(NamedTuple):
    """Of a 95% interval, in points."""

    points: float
    is_upper_bound: bool = False
    """True where the record does not say which images were wrong."""

    def __str__(self) -> str:
        return f"{'at most ' if self.is_upper_bound else ''}± {self.points:.2f}"


def of_error(trials: Sequence[Trial], images: int) -> HalfWidth:
    """Of their mean test error. The binomial width is that of seeds that miss the same images."""
    if (shares := _share_wrong(trials)) is not None:
        return _from_images(shares)
    rate = _rate(trials)
    return HalfWidth(_half_width(images * rate * (1 - rate), images), is_upper_bound=True)


def of_difference(first: Sequence[Trial], second: Sequence[Trial], images: int) -> HalfWidth:
    """Paired by image, so one that both sides miss adds nothing. At worst there is none such."""
    ours, theirs = _share_wrong(first), _share_wrong(second)
    if ours is not None and theirs is not None:
        return _from_images(ours - theirs)
    unshared = images * (_rate(first) + _rate(second))
    return HalfWidth(_half_width(unshared, images), is_upper_bound=True)


def _rate(trials: Sequence[Trial]) -> float:
    return fmean(fmean(trial.metrics[TEST_ERROR]) for trial in trials) / 100


def _share_wrong(trials: Sequence[Trial]) -> NDArray[np.float64] | None:
    """For each image, the share of a trial's seeds that missed it, as a mean over the trials."""
    shares = []
    for trial in trials:
        texts = [trial.details.get(TEST_MISTAKES, {}).get(str(seed)) for seed in trial.seeds]
        if None in texts:
            return None
        shares.append(np.mean([mistakes.decode(text) for text in texts], axis=0))
    return np.asarray(np.mean(shares, axis=0))


def _from_images(values: NDArray[np.float64]) -> HalfWidth:
    return HalfWidth(_half_width(float(values.var()) * len(values), len(values)))


def _half_width(sum_of_squares: float, images: int) -> float:
    """Few images decide it, and a test set may have none of them. So one more is counted."""
    return 100 * _Z * math.sqrt(sum_of_squares + 1) / images
