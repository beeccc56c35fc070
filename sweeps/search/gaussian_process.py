"""A Gaussian process that is fitted in milliseconds, so that each proposal can start afresh."""

import math

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import lapack
from scipy.optimize import minimize

Array = NDArray[np.float64]

_FITTING_STEPS = 12
_JITTER = 1e-6


def _distances(a: Array, b: Array) -> Array:
    squares = (a * a).sum(axis=1)[:, None] + (b * b).sum(axis=1) - 2 * a @ b.T
    return np.asarray(np.sqrt(5 * np.maximum(squares, 0)))


def _matern(r: Array) -> Array:
    return (1 + r + r * r / 3) * np.exp(-r)


def _inverse(covariance: Array) -> tuple[Array, float]:
    """With half its log-determinant."""
    factor, _ = lapack.dpotrf(covariance, lower=True)
    root, _ = lapack.dtrtri(factor, lower=True)
    return root.T @ root, float(np.log(factor.diagonal()).sum())


class GaussianProcess:
    """Matérn 5/2, with a length scale for each parameter. `groups` is the parameter of each column.

    Places in `pending` have no result yet. They lower the uncertainty, and leave the mean alone.
    """

    def __init__(self, x: Array, y: Array, groups: NDArray[np.intp], pending: Array) -> None:
        self._centre, self._spread = float(y.mean()), float(y.std()) or 1.0
        self._x, self._y, self._groups = x, (y - self._centre) / self._spread, groups
        count = int(groups.max()) + 1
        # Log-normal priors on the length scales, the signal and the noise. Few results fit nothing.
        self._prior = np.array([math.log(0.35 * math.sqrt(count))] * count + [0.0, -3.0])
        self._width = np.array([1.0] * count + [1.0, 2.0])
        bounds = [(centre - 5, centre + 5) for centre in self._prior]
        options = {"maxfun": _FITTING_STEPS, "maxiter": _FITTING_STEPS, "ftol": 1e-4}
        fitted = minimize(self._loss, self._prior, jac=True, bounds=bounds, options=options).x
        self._scales = np.exp(fitted[:-2])[groups]
        self._signal, noise = np.exp(fitted[-2:])
        self._known = np.vstack([x, pending]) / self._scales
        covariance = self._signal * _matern(_distances(self._known, self._known))
        covariance += (noise + _JITTER) * np.eye(len(covariance))
        self._weights = np.linalg.solve(covariance[: len(x), : len(x)], self._y)
        self._precision, _ = _inverse(covariance)

    def _loss(self, logs: Array) -> tuple[float, Array]:
        """The negative log-posterior, and its gradient."""
        scaled, (signal, noise) = self._x / np.exp(logs[:-2])[self._groups], np.exp(logs[-2:])
        r = _distances(scaled, scaled)
        slope = signal * (1 + r) * (decay := np.exp(-r))
        kernel = slope + signal * r * r / 3 * decay
        precision, half_log_det = _inverse(kernel + (noise + _JITTER) * np.eye(len(r)))
        weights = precision @ self._y
        residual = precision - np.outer(weights, weights)
        pull = residual * slope * (5 / 3)
        by_column = pull.sum(axis=1) @ scaled**2 - (scaled * (pull @ scaled)).sum(axis=0)
        rest = [(residual * kernel).sum() / 2, noise * residual.trace() / 2]
        gradient = np.concatenate([np.bincount(self._groups, by_column), rest])
        off = (logs - self._prior) / self._width
        loss = self._y @ weights / 2 + half_log_det + off @ off / 2
        return float(loss), gradient + off / self._width

    def predict(self, x: Array) -> tuple[Array, Array]:
        """The mean, and the standard deviation without the noise."""
        near = self._signal * _matern(_distances(x / self._scales, self._known))
        mean = near[:, : len(self._weights)] @ self._weights
        variance = self._signal - ((near @ self._precision) * near).sum(axis=1)
        return self._centre + self._spread * mean, self._spread * np.sqrt(variance.clip(1e-12))
