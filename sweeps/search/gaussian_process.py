"""A Gaussian process that is fitted in milliseconds, so that each proposal can start afresh."""

import math

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import lapack
from scipy.optimize import minimize

Array = NDArray[np.float64]

_FITTING_STEPS = 12
_JITTER = 1e-5


def _distances(a: Array, b: Array) -> Array:
    squares = a @ (-10 * b.T)
    squares += 5 * (a * a).sum(axis=1)[:, None]
    squares += 5 * (b * b).sum(axis=1)
    return np.asarray(np.sqrt(np.abs(squares, out=squares), out=squares))


def _matern(r: Array) -> Array:
    return (1 + r * (1 + r / 3)) * np.exp(-r)


def _inverse_root(covariance: Array) -> Array:
    """The inverse of its Cholesky factor."""
    factor, _ = lapack.dpotrf(covariance, lower=True)
    return np.asarray(lapack.dtrtri(factor, lower=True)[0])


class GaussianProcess:
    """Matérn 5/2, with a length scale for each parameter. `groups` is the parameter of each column.

    Places in `pending` have no result yet. They lower the uncertainty, and leave the mean alone.
    Far from every result, the mean lies `caution` deviations above theirs.
    """

    def __init__(
        self, x: Array, y: Array, groups: NDArray[np.intp], pending: Array, caution: float = 0.0
    ) -> None:
        self._spread = float(y.std()) or 1.0
        self._centre = float(y.mean()) + caution * self._spread
        self._x, self._y, self._groups = x, (y - self._centre) / self._spread, groups
        count = int(groups.max()) + 1
        # Log-normal priors on the length scales, the signal and the noise. Few results fit nothing.
        self._prior = np.array([math.log(0.35 * math.sqrt(count))] * count + [0.0, -3.0])
        self._width = np.array([1.0] * count + [1.0, 2.0])
        bounds = [(centre - 5, centre + 5) for centre in self._prior]
        options = {"maxfun": _FITTING_STEPS, "maxiter": _FITTING_STEPS, "ftol": 1e-4}
        fitted = minimize(self._loss, self._prior, jac=True, bounds=bounds, options=options).x
        self._scales = np.exp(fitted[:-2])[groups]
        self._signal, noise = map(float, np.exp(fitted[-2:]))
        self._known = np.vstack([x, pending]) / self._scales
        covariance = self._signal * _matern(_distances(self._known, self._known))
        covariance.flat[:: len(covariance) + 1] += noise + _JITTER
        self._root = _inverse_root(covariance)
        scored = self._root[: len(x), : len(x)]
        self._weights = scored.T @ (scored @ self._y)

    def _loss(self, logs: Array) -> tuple[float, Array]:
        """The negative log-posterior, and its gradient."""
        sizes = np.exp(logs)
        scaled, signal, noise = self._x / sizes[self._groups], sizes[-2], sizes[-1]
        r = _distances(scaled, scaled)
        slope = (1 + r) * (decay := signal * np.exp(-r))
        kernel = slope + r * r / 3 * decay
        kernel.flat[:: len(r) + 1] += noise + _JITTER
        root = _inverse_root(kernel)
        precision = root.T @ root
        weights = precision @ self._y
        residual = precision - weights[:, None] * weights
        pull = residual * slope
        by_column = pull.sum(axis=1) @ scaled**2 - (scaled * (pull @ scaled)).sum(axis=0)
        fit, by_noise = self._y @ weights, noise * residual.trace() / 2
        rest = [(len(r) - fit) / 2 - by_noise, by_noise]
        gradient = np.concatenate([np.bincount(self._groups, by_column) * (5 / 3), rest])
        off = (logs - self._prior) / self._width
        loss = fit / 2 - np.log(root.diagonal()).sum() + off @ off / 2
        return float(loss), gradient + off / self._width

    def predict(self, x: Array) -> tuple[Array, Array]:
        """The mean, and the standard deviation without the noise."""
        near = self._signal * _matern(_distances(x / self._scales, self._known))
        mean = near[:, : len(self._weights)] @ self._weights
        explained = near @ self._root.T
        variance = self._signal - np.einsum("ij,ij->i", explained, explained)
        return self._centre + self._spread * mean, self._spread * np.sqrt(variance.clip(1e-12))
