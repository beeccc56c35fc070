"""A Gaussian process over the parameters and the epoch. Importing this module imports SciPy.

A value that a trial with parameters x reports at earliness t is modelled as

    level(t) + carry(t) * (final(x) + luck) + t ** power * (start(x, t) + early luck) + noise.

`final` is what the trial would end at, and is all that conclusions are drawn from. `start` is what
only speeds up or slows down the first epochs, and is gone at t = 0. Each is a sum of one curve for
each parameter and one interaction for each pair, which all average to 0 over the search space
(the ANOVA kernel of Durrande and others), so a parameter's curve needs no integration.

Forty trials leave the variances of these parts uncertain. They are therefore sampled, by
Hamiltonian Monte Carlo from their most probable values, and the predictions are averaged.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import block_diag, lapack
from scipy.optimize import minimize

from depthsweep.sweeps.analysis.model.scales import Array

LEVEL_VARIANCE = 10.0
"""All variances are in units of that of the values."""
_JITTER = 1e-6
_LASTING = 0.5
"""The share of the variance of `start` that the bands allow to last."""
_FITTING_STEPS = 20
_DRAWS, _LEAPS, _LEAP = 12, 4, 0.4
_SPREAD_OF_PARAMETERS, _SPREAD_OF_ALL = 2.0, 2.0
"""Prior deviations of the logarithms of the parameters' variances: each alone, and all together."""
_ALIKE = 0.6
"""A parameter that matters at the start tends to matter at the end: the prior correlation."""


class Settings(NamedTuple):
    """The hyperparameters that all parameters share. All but `carry` are fitted as logarithms."""

    roughness: float
    interaction: float
    early_interaction: float
    luck: float
    early_luck: float
    noise: float
    power: float
    forgetting: float
    """How soon `start` changes from one epoch to another."""
    carry: float
    """How much of `final` shows at the earliest epoch."""


_PRIOR_MEANS = Settings(-2.0, -0.5, -0.5, -4.0, -4.0, -5.0, 0.0, -1.0, 0.8)
_PRIOR_DEVIATIONS = Settings(2.0, 1.5, 1.5, 2.5, 2.5, 2.5, 0.6, 1.5, 0.5)


@dataclass(frozen=True)
class Inputs:
    """By row."""

    smooth: Sequence[Array]
    rough: Sequence[Array]
    """For each parameter, its shapes, scaled by their prior deviations."""
    trial: NDArray[np.intp]
    earliness: Array
    values: Array

    def head(self, rows: int) -> "Inputs":
        smooth, rough = ([own[:rows] for own in part] for part in (self.smooth, self.rough))
        return Inputs(smooth, rough, self.trial[:rows], self.earliness[:rows], self.values[:rows])


@dataclass(frozen=True)
class Draw:
    """The process under one draw of the hyperparameters."""

    variances: Array
    """Of each parameter's curve."""
    settings: Settings
    carry: Array
    precision: Array
    """The inverse of the rows' covariance."""

    @property
    def pair_weight(self) -> float:
        return self.settings.interaction / float(self.variances.sum())


def sample(inputs: Inputs, fitted_rows: int) -> tuple[list[Draw], list[Draw]]:
    """The hyperparameters are learnt from the first `fitted_rows`, and predictions from all.

    The second draws are for the bands. They allow that whatever moves the start moves the final
    result too, which nothing refutes at values where no trial ran to the end.
    """
    posterior = _Posterior(inputs.head(fitted_rows))
    whole = posterior if fitted_rows >= len(inputs.values) else _Posterior(inputs)
    options = {"maxfun": _FITTING_STEPS, "maxiter": _FITTING_STEPS, "ftol": 1e-4}
    point = posterior.centre
    for _ in range(2):  # Each round takes steps that suit the curvature at which it starts.
        steps = posterior.natural_steps(point)

        def loss(move: Array, start: Array = point, steps: Array = steps) -> tuple[float, Array]:
            value, gradient = posterior.loss(start + steps @ move)
            return value, steps.T @ gradient

        point = (
            point
            + steps @ minimize(loss, 0 * point, jac=True, method="L-BFGS-B", options=options).x
        )
    points = _hamiltonian_draws(posterior, point)
    cautious = (posterior.with_lasting_start(one) for one in points[1::2])
    return list(map(whole.draw, points)), list(map(whole.draw, cautious))


def _hamiltonian_draws(posterior: "_Posterior", point: Array) -> list[Array]:
    random, steps, leap = np.random.default_rng(0), posterior.natural_steps(point), _LEAP
    loss, gradient = posterior.loss(point)
    draws = []
    for _ in range(_DRAWS):
        momentum = random.standard_normal(len(point))
        energy, moved, moved_loss, slope = loss + momentum @ momentum / 2, point, loss, gradient
        for _ in range(_LEAPS):
            momentum = momentum - leap / 2 * steps.T @ slope
            moved = moved + leap * steps @ momentum
            moved_loss, slope = posterior.loss(moved)
            momentum = momentum - leap / 2 * steps.T @ slope
        if random.exponential() > moved_loss + momentum @ momentum / 2 - energy:
            point, loss, gradient = moved, moved_loss, slope
        else:
            leap *= 0.7
        draws.append(point)
    return draws


class _Posterior:
    """Of a point that holds the variances of `final`, then those of `start`, then `Settings`."""

    def __init__(self, inputs: Inputs) -> None:
        self._values, self._count = inputs.values, len(inputs.smooth)
        self._smooth = np.array([own @ own.T for own in inputs.smooth])
        self._rough = np.array([own @ own.T for own in inputs.rough])
        self._earliness = early = inputs.earliness
        self._same_trial = inputs.trial[:, None] == inputs.trial
        self._gaps = np.abs(early[:, None] - early)
        self._level = LEVEL_VARIANCE * (1 + np.minimum.outer(early, early))
        self._level += np.outer(early > 0, early > 0)
        typical = -2.0 - math.log(self._count)
        self.centre = np.array([typical] * 2 * self._count + list(_PRIOR_MEANS))
        alone = np.kron([[1, _ALIKE], [_ALIKE, 1]], np.eye(self._count))
        together = np.kron(np.eye(2), np.ones((self._count, self._count)))
        variances = _SPREAD_OF_PARAMETERS**2 * alone + _SPREAD_OF_ALL**2 * together
        prior = block_diag(variances, np.diag(_PRIOR_DEVIATIONS) ** 2)
        self._prior_precision = np.linalg.inv(prior)

    def loss(self, point: Array) -> tuple[float, Array]:
        """The negative log-posterior, and its gradient."""
        covariance, slopes = self._covariance(point)
        precision, half_log_determinant = _invert(covariance)
        weights = precision @ self._values
        residual = (precision - np.outer(weights, weights)).ravel()
        pull = self._prior_precision @ (point - self.centre)
        loss = (self._values @ weights + (point - self.centre) @ pull) / 2 + half_log_determinant
        return float(loss), slopes.reshape(len(point), -1) @ residual / 2 + pull

    def natural_steps(self, point: Array) -> Array:
        """Columns that are each one posterior deviation long, by the Fisher information."""
        covariance, slopes = self._covariance(point)
        scaled = _invert(covariance)[0] @ slopes
        flat, turned = (own.reshape(len(point), -1) for own in (scaled, scaled.swapaxes(1, 2)))
        sizes, directions = np.linalg.eigh(flat @ turned.T / 2 + self._prior_precision)
        return np.asarray(directions / np.sqrt(sizes.clip(1e-3)) @ directions.T)

    def with_lasting_start(self, point: Array) -> Array:
        of_final, of_start, _ = self._unpack(point)
        return np.concatenate([np.log(of_final + _LASTING * of_start), point[self._count :]])

    def draw(self, point: Array) -> Draw:
        variances, _, settings = self._unpack(point)
        precision = _invert(self._covariance(point, with_slopes=False)[0])[0]
        return Draw(variances, settings, self._carry(settings), precision)

    def _unpack(self, point: Array) -> tuple[Array, Array, Settings]:
        sizes, count = np.exp(point[:-1].clip(-25, 6)), self._count
        settings = Settings(*sizes[2 * count :], point[-1].clip(-30, 30))  # type: ignore[call-arg]
        return sizes[:count], sizes[count : 2 * count], settings

    def _carry(self, settings: Settings) -> Array:
        return 1 + (settings.carry - 1) * self._earliness

    def _covariance(self, point: Array, with_slopes: bool = True) -> tuple[Array, Array]:
        """With its derivative by each element of the point."""
        of_final, of_start, settings = self._unpack(point)
        carry, fading = self._carry(settings), self._earliness**settings.power
        late = np.outer(carry, carry)
        early = np.outer(fading, fading) * np.exp(-settings.forgetting * self._gaps)
        kernels = self._smooth + settings.roughness * self._rough
        final = _Sum(kernels, of_final, settings.interaction)
        start = _Sum(kernels, of_start, settings.early_interaction)
        luck, early_luck = (own * self._same_trial for own in (settings.luck, settings.early_luck))
        noise = np.eye(len(carry))
        of_early = early * (start.covariance + early_luck)
        covariance = self._level + late * (final.covariance + luck) + of_early
        covariance += (settings.noise + _JITTER) * noise
        if not with_slopes:
            return covariance, np.empty(0)
        logs = np.log(self._earliness.clip(1e-9))
        by_carry = np.outer(self._earliness, carry)
        by_roughness = late * final.slope_along(self._rough) + early * start.slope_along(
            self._rough
        )
        slopes = [
            settings.roughness * by_roughness,
            late * final.pairs,
            early * start.pairs,
            late * luck,
            early * early_luck,
            settings.noise * noise,
            settings.power * (logs[:, None] + logs) * of_early,
            -settings.forgetting * self._gaps * of_early,
            (by_carry + by_carry.T) * (final.covariance + luck),
        ]
        return covariance, np.concatenate([final.slopes(late), start.slopes(early), slopes])


class _Sum:
    """The covariance of a curve for each parameter, plus an interaction for each pair."""

    def __init__(self, kernels: Array, variances: Array, interaction: float) -> None:
        self._variances, self._weight = variances, interaction / variances.sum()
        self._parts = variances[:, None, None] * kernels
        self._curves = self._parts.sum(axis=0)
        squares = np.einsum("kij,kij->ij", self._parts, self._parts)
        self.pairs = self._weight * (self._curves**2 - squares) / 2
        self.covariance = self._curves + self.pairs

    def slope_along(self, change: Array) -> Array:
        """As the kernels move by this change."""
        moved = np.einsum("k,kij->ij", self._variances, change)
        own = np.einsum("k,kij,kij->ij", self._variances, change, self._parts)
        return np.asarray(moved + self._weight * (moved * self._curves - own))

    def slopes(self, factor: Array) -> Array:
        """Of the covariance times this factor, by the logarithm of each variance."""
        slopes = self._parts * (-self._weight * factor)
        slopes += factor * (1 + self._weight * self._curves)
        slopes *= self._parts
        slopes -= (self._variances / self._variances.sum())[:, None, None] * (factor * self.pairs)
        return np.asarray(slopes)


def _invert(covariance: Array) -> tuple[Array, float]:
    """With half its log-determinant, which is huge if rounding has made the matrix singular."""
    factor, failed = lapack.dpotrf(covariance, lower=True)
    if failed:
        return np.zeros_like(covariance), 1e10
    lower, _ = lapack.dpotri(factor, lower=True)
    return lower + np.tril(lower, -1).T, float(np.log(factor.diagonal()).sum())
