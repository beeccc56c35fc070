"""Takes the values at which trials give no result out of the space that the model describes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from depthsweep.sweeps.analysis.model.scales import Array, Mask, Scale

_LEAST_EVIDENCE = 4.0
"""As a log-likelihood ratio. One lost trial of 20 or more, at the very end of a range, has this."""


@dataclass(frozen=True)
class Cut:
    parameter: str
    share: float
    """Of the search space."""
    diverged: float
    """The share of the trials there that diverged or exploded."""


def cut_out(
    scales: Sequence[Scale], lost: Mask, diverged: Mask
) -> tuple[list[Scale], Mask, list[Cut]]:
    """What is left of the scales, the trials that lie on them and have a result, and the cuts."""
    left, inside, cuts = list(scales), np.ones(len(lost), dtype=bool), []
    while 0 < (lost & inside).sum() < inside.sum():
        options = [
            (_evidence(lost[inside], trials[inside]), index, trials, values)
            for index, scale in enumerate(left)
            for trials, values in _regions(scale, lost & inside, inside)
        ]
        best = max(options, key=lambda option: option[0], default=None)
        if best is None or best[0] < _LEAST_EVIDENCE:
            break
        _, index, trials, values = best
        share = float(left[index].weights[values].sum() * np.isfinite(left[index].places).mean())
        cuts.append(Cut(left[index].name, share, float(diverged[trials & inside].mean())))
        left[index], inside = left[index].of_values(~values), inside & ~trials
        if len(left[index].values) < 2:
            del left[index]
    return left, inside & ~lost, cuts


def _regions(scale: Scale, lost: Mask, inside: Mask) -> Iterator[tuple[Mask, Mask]]:
    """Single choices, or the ends of a range, each as its trials and its part of the grid."""
    for place in np.unique(scale.places[lost & ~np.isnan(scale.places)]):
        if not scale.is_ordered:
            yield scale.places == place, scale.grid == place
            continue
        for sign in (1, -1):
            places, grid = sign * scale.places, sign * scale.grid
            # Nothing is known between the last trial that trained and the first that did not.
            if len(before := places[inside & (places < sign * place)]):
                yield places > before.max(), grid > before.max()


def _evidence(lost: Mask, region: Mask) -> float:
    """That trials are lost more often in the region than outside it."""
    if region.all() or not region.any() or lost[region].mean() <= lost[~region].mean():
        return 0.0
    return _log_likelihood(lost[region]) + _log_likelihood(lost[~region]) - _log_likelihood(lost)


def _log_likelihood(lost: Mask) -> float:
    counts: Array = np.array([lost.sum(), (~lost).sum()], dtype=float)
    return float(counts @ np.log(counts.clip(1) / len(lost)))
