"""Whether results are so far from a bell curve that a few seeds give too narrow an interval."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from depthsweep.sweeps.analysis import scope
from depthsweep.sweeps.analysis.noise import Floats
from depthsweep.sweeps.domain.records import Sweep, Trial

_MOST_TRIALS = 50
_LEVEL = 0.002
"""It is strict, since trials that share their seeds are not wholly separate evidence."""
_LEAST_DISTINCT = 3
_TRIALS_TO_SEE_SHARED_LUCK = 6
_GAP_BETWEEN_HUMPS = 0.6
"""As a share of the range of a trial's results."""


def of_results(sweep: Sweep, trials: Sequence[Trial]) -> Iterator[str]:
    metric = scope.objective(sweep).metric
    ranked = scope.best_first(sweep, trials)[:_MOST_TRIALS]
    # Small counts of errors coincide, which any test takes for a shape.
    varied = [trial for trial in ranked if _are_distinct(trial.metrics[metric])]
    for samples in map(_scaled, _separate_samples(varied, metric)):
        if samples and _p_value(samples) < _LEVEL:
            gaps = [np.diff(one).max() for one in samples if len(one) > 3]
            has_humps = gaps and np.median(gaps) > _GAP_BETWEEN_HUMPS
            shape = "falls into two groups" if has_humps else "is skewed or has outliers"
            yield (
                f"From seed to seed, {metric} {shape}, so a mean of few seeds is less sure than "
                "its interval says."
            )
            return


def _are_distinct(values: Sequence[float]) -> bool:
    return len(set(values)) >= max(_LEAST_DISTINCT, 0.8 * len(values)) and np.ptp(values) < 1e100


def _separate_samples(trials: Sequence[Trial], metric: str) -> list[list[Floats]]:
    """Each trial's own luck, and then the luck that a seed brings to all, which counts once."""
    by_seeds = defaultdict(list)
    for trial in trials:
        by_seeds[tuple(trial.seeds)].append(np.array(trial.metrics[metric]))
    own, shared = [], []
    for rows in by_seeds.values():
        if len(rows) < _TRIALS_TO_SEE_SHARED_LUCK:
            own += rows
            continue
        shared.append(np.mean([row - row.mean() for row in rows], axis=0))
        own += [row - shared[-1] for row in rows]
    return [own, shared]


def _scaled(samples: Sequence[Floats]) -> list[Floats]:
    """Sorted, from 0 to 1, and without the copies that an idle parameter makes."""
    spread = [one for one in samples if np.ptp(one) > 1e-9 * np.abs(one).max()]
    scaled = (np.sort(one - one.min()) / np.ptp(one) for one in spread)
    return list({tuple(one.round(2)): one for one in scaled}.values())


def _p_value(samples: Sequence[Floats]) -> float:
    """Shapiro and Wilk's test of each trial, or their skew in one direction, over all trials."""
    from scipy import stats

    each = [max(stats.shapiro(one).pvalue, 1e-12) for one in samples]
    sizes = np.array(list(map(len, samples)))
    centred = [one - one.mean() for one in samples]
    skews = np.array([np.mean(one**3) / np.mean(one**2) ** 1.5 for one in centred])
    variances = 6 * (sizes - 2) / ((sizes + 1) * (sizes + 3))
    z = (skews * (sizes - 2) / variances**0.5).sum() / np.sqrt(np.square(sizes - 2).sum())
    return 2 * float(min(stats.combine_pvalues(each).pvalue, 2 * stats.norm.sf(abs(z))))
