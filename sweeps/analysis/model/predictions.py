"""What the Gaussian process predicts: curves, shares of the variance, and held-out trials."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
from threadpoolctl import threadpool_limits

from depthsweep.sweeps.analysis.model import gaussian_process
from depthsweep.sweeps.analysis.model.gaussian_process import LEVEL_VARIANCE, Draw, Inputs
from depthsweep.sweeps.analysis.model.observations import Observations
from depthsweep.sweeps.analysis.model.scales import Array, Mask, Scale

_MOST_WORK = 80_000
"""In parameters times rows squared, of the rows that hyperparameters are learnt from."""
_ROWS_FITTED = 80, 140
_SMOOTH_SHAPES = 2
_PRECISION = 0.005
"""Even with no noise, it claims no detail below this share of the highest curve."""
_MISFIT = 0.015
"""As a share of a curve's height."""


@dataclass(frozen=True)
class Predictions:
    means: list[Array]
    covariances: list[Array]
    """Of each parameter's curve, on its grid."""
    clarities: list[float]
    """How far each curve is from flat: the largest z-score between two of its points."""
    variances: Array
    """What each parameter accounts for: its curve, and half of each of its interactions."""
    explained: float
    """The share of the variance among trials at the same epoch that is predicted when held out."""


def predict(seen: Observations) -> Predictions:
    # At these sizes, more threads only wait for each other.
    with threadpool_limits(1, "blas"):
        return _Predictor(seen).predictions()


def _prior_deviations(scale: Scale, count: int) -> tuple[Array, int]:
    """Of its shapes, and how many of them are smooth."""
    if not scale.is_ordered:
        return np.full(count, count**-0.5), count
    smooth = min(count, _SMOOTH_SHAPES)
    waves = np.arange(smooth + 1, count + 1) ** -2.5
    return np.sqrt([*[1 / smooth] * smooth, *waves / (waves.sum() or 1)]), smooth


def _misfit(scale: Scale, curve: Array) -> Array:
    """The covariance of what the model's shapes cannot draw, which is more far from the trials."""
    places = scale.places[~np.isnan(scale.places)]
    if not scale.is_range or not len(places):
        return np.zeros((len(curve), len(curve)))
    width = np.ptp(scale.grid)
    beyond = np.maximum(places.min() - scale.grid, scale.grid - places.max()).clip(0) / width
    sizes = np.ptp(curve) * (_MISFIT + beyond)
    closeness = np.exp(-((5 * (scale.grid[:, None] - scale.grid) / width) ** 2))
    return np.asarray(np.outer(sizes, sizes) * closeness)


class _Predictor:
    def __init__(self, seen: Observations) -> None:
        self._seen = seen
        # Shuffled by trial, so that the first rows are a fair sample.
        turn = np.random.default_rng(0).permutation(len(seen.trials))
        order = np.argsort(turn[seen.trial], kind="stable")
        self._trial, self._earliness = seen.trial[order], seen.earliness[order]
        self._centre, self._spread = float(seen.values.mean()), float(seen.values.std())
        self._values = (seen.values[order] - self._centre) / self._spread
        self._on_grid, at_trials = zip(*(scale.shapes() for scale in seen.scales), strict=True)
        self._at_rows = [own[self._trial] for own in at_trials]
        self._priors = [
            _prior_deviations(scale, own.shape[1])
            for scale, own in zip(seen.scales, at_trials, strict=True)
        ]
        parts = [
            np.hsplit(own * deviations, [smooth])
            for own, (deviations, smooth) in zip(self._at_rows, self._priors, strict=True)
        ]
        smooth, rough = zip(*parts, strict=True)
        inputs = Inputs(smooth, rough, self._trial, self._earliness, self._values)
        rows = int(np.clip((_MOST_WORK / len(seen.scales)) ** 0.5, *_ROWS_FITTED))
        self._draws, self._cautious_draws = gaussian_process.sample(inputs, rows)

    def predictions(self) -> Predictions:
        explained, surprises = self._held_out()
        curves = [self._curve(index, surprises) for index in range(len(self._on_grid))]
        means, covariances, clarities = zip(*curves, strict=True)
        # A search sees little of the poor settings, which are often worse than the model guesses.
        average = self._seen.scales[0].weights @ means[0]
        reach = average - self._values[self._earliness == 0].mean()
        of_level = reach**2 * (1 - max(explained, 0.0))
        precision = (_PRECISION * max(map(np.ptp, means))) ** 2
        return Predictions(
            means=[self._centre + self._spread * own for own in means],
            covariances=[
                self._spread**2 * (own + of_level + precision * np.eye(len(own)))
                for own in covariances
            ],
            variances=self._spread**2 * self._variances(list(means)),
            clarities=list(clarities),
            explained=explained,
        )

    def _shape_variances(self, draw: Draw, index: int) -> Array:
        deviations, smooth = self._priors[index]
        roughness = np.where(np.arange(len(deviations)) < smooth, 1, draw.settings.roughness)
        return np.asarray(draw.variances[index] * roughness * deviations**2)

    def _has(self, index: int) -> Mask:
        return np.asarray(~np.isnan(self._seen.scales[index].places[self._trial]))

    def _curve(self, index: int, surprises: Array) -> tuple[Array, Array, float]:
        """Averaged over the other parameters, but for those that must allow this one."""
        grid = self._on_grid[index]
        points = {index: grid}
        for parent in self._seen.parents[index]:
            allowing = np.unique(self._at_rows[parent][self._has(index)], axis=0)
            points[parent] = np.tile(allowing.mean(axis=0), (len(grid), 1))
        plain, cautious = (
            [self._under(draw, points) for draw in draws]
            for draws in (self._draws, self._cautious_draws)
        )
        influence = np.mean([own for own, _ in plain], axis=0)
        mean = influence @ self._values

        def covariance(predictions: list[tuple[Array, Array]]) -> Array:
            gaps = np.array([own @ self._values - mean for own, _ in predictions])
            return np.asarray(
                np.mean([own for _, own in predictions], axis=0) + gaps.T @ gaps / len(gaps)
            )

        spread = covariance(plain)
        errors = np.sqrt((np.add.outer(*[spread.diagonal()] * 2) - 2 * spread).clip(1e-12))
        clarity = float((np.subtract.outer(mean, mean) / errors).max())
        uneven = influence * surprises @ influence.T
        return (
            mean,
            covariance(cautious) + uneven + _misfit(self._seen.scales[index], mean),
            clarity,
        )

    def _under(self, draw: Draw, points: dict[int, Array]) -> tuple[Array, Array]:
        """For the final result at these points: each row's weight in it, and its covariance."""
        with_rows = self._kernel(draw, points, dict(enumerate(self._at_rows))) * draw.carry
        with_rows += LEVEL_VARIANCE
        influence, prior = with_rows @ draw.precision, self._kernel(draw, points, points)
        return influence, prior + LEVEL_VARIANCE - influence @ with_rows.T

    def _kernel(self, draw: Draw, points: dict[int, Array], others: dict[int, Array]) -> Array:
        parts = [own * self._shape_variances(draw, k) @ others[k].T for k, own in points.items()]
        pairs = sum(one * other for one, other in combinations(parts, 2))
        return np.asarray(sum(parts) + draw.pair_weight * pairs)

    def _variances(self, curves: list[Array]) -> Array:
        scales, count = self._seen.scales, len(curves)
        shapes, interactions = np.hstack(self._at_rows), np.zeros(())
        for draw in self._draws:
            scaled = shapes * np.concatenate([self._shape_variances(draw, k) for k in range(count)])
            weights = draw.pair_weight * draw.carry * (draw.precision @ self._values)
            interactions = interactions + scaled.T * weights @ scaled / len(self._draws)
        starts = np.cumsum([0, *(own.shape[1] for own in self._at_rows[:-1])])
        pairs = np.add.reduceat(np.add.reduceat(interactions**2, starts), starts, axis=1)
        for index, parents in enumerate(self._seen.parents):  # These are part of the curve.
            pairs[index, [index, *parents]] = pairs[[index, *parents], index] = 0
        present = np.array([self._share_present(index) for index in range(count)])
        alone = [
            scale.weights @ (curve - scale.weights @ curve) ** 2
            for scale, curve in zip(scales, curves, strict=True)
        ]
        return np.asarray(present * (alone + pairs @ present / 2))

    def _share_present(self, index: int) -> float:
        """Of the search space. An adaptive search's trials would overstate or understate it."""
        has, share = self._has(index), 1.0
        for parent in (self._seen.scales[k] for k in self._seen.parents[index]):
            allowing = parent.places[self._trial][has]
            allows = np.isin(parent.grid, allowing)
            if parent.is_range:
                allows = (parent.grid >= allowing.min()) & (parent.grid <= allowing.max())
            share *= float(parent.weights @ allows)
        return share if self._seen.parents[index] else float(has.mean())

    def _held_out(self) -> tuple[float, Array]:
        """Predicts each trial from the others: the share explained, and each row's excess variance.

        The share is measured against the mean of the other trials at about the same epoch.
        """
        errors, variances = np.zeros((2, len(self._draws), len(self._values)))
        sizes = np.bincount(self._trial)[self._trial]
        for size in np.unique(sizes):
            rows = np.flatnonzero(sizes == size).reshape(-1, size)
            for number, draw in enumerate(self._draws):
                covariance = np.linalg.pinv(draw.precision[rows[:, :, None], rows[:, None, :]])
                weights = (draw.precision @ self._values)[rows]
                errors[number, rows] = np.einsum("tij,tj->ti", covariance, weights)
                variances[number, rows] = np.einsum("tii->ti", covariance)
        error = errors.mean(axis=0)
        closeness = np.exp(-20 * np.abs(self._earliness[:, None] - self._earliness))
        closeness *= self._trial[:, None] != self._trial
        plain = self._values - closeness @ self._values / closeness.sum(axis=1)
        explained = 1 - (error**2 / sizes).sum() / max((plain**2 / sizes).sum(), 1e-12)
        return float(explained), (error**2 - variances.mean(axis=0)).clip(0)
