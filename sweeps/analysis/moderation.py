"""The moderated t test: comparisons lend each other their variances, as far as those look alike.

Three seeds say so little about one comparison's noise that, once corrected, a plain t test tells
nothing apart. Pooling all trials would be wrong when some are far noisier than others.
"""

import numpy as np

from depthsweep.sweeps.analysis.noise import Floats, Noise

NONE = Noise(0.0, 0.0)
_MOST_COMPARISONS = 500


def typical_noise(errors: Floats, df: Floats, most_df: float) -> Noise:
    """The typical one of these standard errors, and the degrees of freedom that it is worth.

    It fits a scaled inverse chi-squared distribution to the variances, by maximum likelihood.
    A few seeds can make uneven noise look even, which is why there is `most_df`.
    """
    from scipy.special import gammaln

    errors, df = errors[:_MOST_COMPARISONS], df[:_MOST_COMPARISONS]
    if len(errors) < 2 or (unit := float(np.median(errors))) <= 1e-9 * errors.max():
        return NONE
    # It is never worth more than the other comparisons that it was estimated from.
    worth = np.geomspace(0.5, min(df.sum() - df.max(), most_df), 8)[:, None, None]
    # It is not far below the median, where pairs that tie exactly would drag it.
    variance = np.geomspace(1 / 2, 8, 21)[None, :, None]
    likelihood = (
        gammaln((worth + df) / 2)
        - gammaln(worth / 2)
        + worth / 2 * np.log(worth * variance)
        - (worth + df) / 2 * np.log(worth * variance + df * (errors / unit) ** 2)
    ).sum(axis=2)
    i, j = np.unravel_index(likelihood.argmax(), likelihood.shape)
    return Noise(unit * float(np.sqrt(variance[0, j, 0])), float(worth[i, 0, 0]))


def blended(errors: Floats, df: Floats, typical: Noise) -> tuple[Floats, Floats]:
    """Standard errors and their degrees of freedom. A noisy one is never taken for a quiet one."""
    total = df + typical.df
    blend = np.sqrt((df * errors**2 + typical.df * typical.error**2) / total)
    return np.maximum(errors, blend), total


def look_equally_noisy(errors: Floats, df: Floats) -> bool:
    """By Bartlett's test. SciPy's takes samples, and these are pooled variances."""
    if len(errors) < 2 or not errors.all():
        return False
    from scipy.special import chdtrc

    variances = np.square(errors / errors.max())
    statistic = df.sum() * np.log(np.average(variances, weights=df)) - df @ np.log(variances)
    correction = 1 + ((1 / df).sum() - 1 / df.sum()) / (3 * (len(df) - 1))
    return bool(chdtrc(len(df) - 1, max(0.0, statistic / correction)) > 0.01)
